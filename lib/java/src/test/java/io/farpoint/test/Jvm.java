package io.farpoint.test;

import static io.farpoint.test.Support.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** Runs a class of the tests in a JVM of its own, with a private store in {@code directory}. */
final class Jvm {
  static final Path BUILD = Path.of(System.getProperty("farpoint.build")).toAbsolutePath();

  private final Path directory;
  private final Map<String, String> environment = new HashMap<>();
  private Path home = Path.of(System.getProperty("java.home"));
  private List<String> wrapper = List.of();

  Jvm(Path directory) {
    this.directory = directory;
  }

  Jvm with(String variable, String value) {
    environment.put(variable, value);
    return this;
  }

  Jvm home(Path jdk) {
    home = jdk;
    return this;
  }

  /** Starts it through a command that takes another as its last arguments. */
  Jvm through(String... command) {
    wrapper = List.of(command);
    return this;
  }

  /** Checks the exit status, and returns the output. */
  String run(int status, String... arguments) throws Exception {
    List<String> command = new ArrayList<>(wrapper);
    command.addAll(List.of(home.resolve("bin/java").toString(), "-Xcheck:jni",
        "--enable-native-access=ALL-UNNAMED", "-XX:+UseSerialGC",
        // This compiler never replaces a faulting null check with a test.
        "-XX:TieredStopAtLevel=1",
        // An installed Farpoint must not stand in for the one under test.
        "-Djava.library.path=", "-cp",
        System.getProperty("java.class.path") + ":" + BUILD.resolve("shuffle.jar")));
    command.addAll(List.of(arguments));
    File log = directory.resolve("log").toFile();
    ProcessBuilder builder =
        new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log);
    builder.environment().keySet().removeIf(name -> name.startsWith("UCX_"));
    builder.environment().put("FARPOINT_RENDEZVOUS", "file://" + directory.resolve("store"));
    builder.environment().put("FARPOINT_DEVICES", "lo");
    builder.environment().putAll(environment);
    Process process = builder.start();
    try {
      assertTrue(process.waitFor(2 * PATIENCE.toSeconds(), TimeUnit.SECONDS),
          Files.readString(log.toPath()));
    } finally {
      process.descendants().forEach(ProcessHandle::destroyForcibly);
      process.destroyForcibly();
    }
    String output = Files.readString(log.toPath());
    assertEquals(status, process.exitValue(), output);
    return output;
  }
}
