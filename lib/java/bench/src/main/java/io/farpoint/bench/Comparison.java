package io.farpoint.bench;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.profile.GCProfiler;
import org.openjdk.jmh.results.RunResult;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;

/** Runs every benchmark and its C++ counterpart, and prints a table. JMH's log goes to a file. */
public final class Comparison {
  static final String BUILD = System.getProperty("farpoint.build");

  private final Map<String, RunResult> results = new HashMap<>();

  private Comparison() {}

  public static void main(String[] log) throws Exception {
    Comparison all = new Comparison();
    OptionsBuilder options = new OptionsBuilder();
    options.mode(Mode.AverageTime)
        .timeUnit(TimeUnit.MICROSECONDS)
        .forks(1)
        .addProfiler(GCProfiler.class);
    // The JIT compiler shares the benchmark's CPU, and takes seconds to finish.
    options.warmupIterations(6).warmupTime(TimeValue.seconds(1)).shouldFailOnError(true);
    options.measurementIterations(6).measurementTime(TimeValue.milliseconds(500)).output(log[0]);
    for (RunResult result : new Runner(options.build()).run()) {
      var parameters = result.getParams();
      String variant = parameters.getParam(parameters.getParamsKeys().iterator().next());
      all.results.put(result.getPrimaryResult().getLabel() + " " + variant, result);
    }

    System.out.println("| Mean time | Java, us | Garbage, B | Against | us | Java takes |");
    System.out.println("|---|---|---|---|---|---|");
    all.row("8 B implicit put", "putImplicit farpoint", "JUCX", all.time("putImplicit jucx"));
    all.row("8 B put with a callback", "putWithCallback farpoint", "JUCX",
        all.time("putWithCallback jucx"));
    all.row("Tag round trip", "tagRoundTrip farpoint", "JUCX", all.time("tagRoundTrip jucx"));
    all.row("Tag round trip", "tagRoundTrip farpoint", "C++",
        figure("(.+)", BUILD + "/lib/java/tag_peer"));
    for (String transport : new String[] {"shm", "tcp"}) {
      double cpp = figure("\"mean\":([^,}]+)", BUILD + "/tools/farpoint", "perf", "--pair",
          "--json", "-t", "put", "-s", "4k", "--blocks", "256", "--transports", transport);
      all.row("256 x 4 KiB put and flush, " + transport, "put " + transport, "C++", cpp);
    }
  }

  /** Pins this JVM and its peer to a CPU each, as {@code farpoint perf --pair} does. */
  static void pinWith(Process peer) throws Exception {
    long[] processes = {ProcessHandle.current().pid(), peer.pid()};
    for (int cpu = 0; cpu < processes.length; cpu++) {
      figure("(\\d+)$", "taskset", "-a", "-p", "-c", "" + cpu, "" + processes[cpu]);
    }
  }

  private double time(String benchmark) {
    return results.get(benchmark).getPrimaryResult().getScore();
  }

  private void row(String title, String benchmark, String rival, double rivalTime) {
    double garbage =
        results.get(benchmark).getSecondaryResults().get("gc.alloc.rate.norm").getScore();
    System.out.printf("| %s | %.3f | %.0f | %s | %.3f | %.2fx |%n", title, time(benchmark), garbage,
        rival, rivalTime, time(benchmark) / rivalTime);
  }

  private static double figure(String pattern, String... command) throws Exception {
    Process process =
        new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    Matcher found =
        Pattern.compile(pattern).matcher(new String(process.getInputStream().readAllBytes()));
    if (process.waitFor() != 0 || !found.find()) {
      throw new IllegalStateException(command[0] + " failed");
    }
    return Double.parseDouble(found.group(1));
  }
}
