package io.farpoint.bench;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.profile.GCProfiler;
import org.openjdk.jmh.results.RunResult;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;

/** Runs every benchmark and its baseline, and prints a table. JMH's logs go to a folder. */
public final class Comparison {
  static final String BUILD = System.getProperty("farpoint.build");
  private static final int TURNS = 5;

  /** A result from Java, and the baseline's time in microseconds. */
  private record Pair(RunResult java, double baseline) {
    double ratio() {
      return time(java) / baseline;
    }
  }

  private Comparison() {}

  public static void main(String[] arguments) throws Exception {
    String logs = arguments[0];
    System.out.println("| Mean time | Java, us | Garbage, B | Against | us | Java takes |");
    System.out.println("|---|---|---|---|---|---|");
    double jucxPut = time(thin("putImplicit", "jucx", logs));
    row("8 B implicit put", "JUCX", new Pair(thin("putImplicit", "farpoint", logs), jucxPut));
    row("8 B implicit put from an address", "JUCX",
        new Pair(thin("putFromAddress", "farpoint", logs), jucxPut));
    row("8 B put with a callback", "JUCX",
        new Pair(thin("putWithCallback", "farpoint", logs),
            time(thin("putWithCallback", "jucx", logs))));

    // A round trip depends on where the host has put two virtual CPUs, which changes with time.
    List<Pair> turns = new ArrayList<>();
    for (int turn = 0; turn < TURNS; turn++) {
      turns.add(new Pair(
          thin("tagRoundTrip", "farpoint", logs), figure("(.+)", BUILD + "/lib/java/tag_peer")));
    }
    turns.sort(Comparator.comparingDouble(Pair::ratio));
    Pair median = turns.get(TURNS / 2);
    row("Tag round trip", "JUCX", new Pair(median.java, time(thin("tagRoundTrip", "jucx", logs))));
    row("Tag round trip", "C++", median);

    for (String transport : new String[] {"shm", "tcp"}) {
      RunResult java = run("Batches.put", "transport", transport, logs);
      double cpp = figure("\"mean\":([^,}]+)", BUILD + "/tools/farpoint", "perf", "--pair",
          "--json", "-t", "put", "-s", "4k", "--blocks", "256", "--transports", transport);
      row("256 x 4 KiB put and flush, " + transport, "C++", new Pair(java, cpp));
    }
  }

  private static RunResult thin(String benchmark, String library, String logs) throws Exception {
    return run("Thin." + benchmark, "library", library, logs);
  }

  private static RunResult run(String benchmark, String parameter, String value, String logs)
      throws Exception {
    OptionsBuilder options = new OptionsBuilder();
    options.include(benchmark + "$").param(parameter, value).forks(1).shouldFailOnError(true);
    options.mode(Mode.AverageTime).timeUnit(TimeUnit.MICROSECONDS).addProfiler(GCProfiler.class);
    // The JIT compiler shares the benchmark's CPU, and takes seconds to finish.
    options.warmupIterations(6).warmupTime(TimeValue.seconds(1));
    options.measurementIterations(4).measurementTime(TimeValue.milliseconds(500));
    options.output(logs + "/" + benchmark + "-" + value + ".log");
    return new Runner(options.build()).runSingle();
  }

  /** Pins this JVM and its peer to a CPU each, as {@code farpoint perf --pair} does. */
  static void pinWith(Process peer) throws Exception {
    long[] processes = {ProcessHandle.current().pid(), peer.pid()};
    for (int cpu = 0; cpu < processes.length; cpu++) {
      figure("(\\d+)$", "taskset", "-a", "-p", "-c", "" + cpu, "" + processes[cpu]);
    }
  }

  private static double time(RunResult result) {
    return result.getPrimaryResult().getScore();
  }

  private static void row(String title, String baseline, Pair pair) {
    double garbage = pair.java.getSecondaryResults().get("gc.alloc.rate.norm").getScore();
    System.out.printf("| %s | %.3f | %.0f | %s | %.3f | %.2fx |%n", title, time(pair.java), garbage,
        baseline, pair.baseline, pair.ratio());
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
