package io.farpoint.test;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.ClassNameFilter;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.TagFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Runs the tests, and records them as test/support/results.cpp does. */
public final class Runner implements TestExecutionListener {
  private int failed;
  private int passed;
  private long started;

  private Runner() {}

  public static void main(String[] tags) {
    var request = LauncherDiscoveryRequestBuilder.request()
                      .selectors(DiscoverySelectors.selectPackage("io.farpoint.test"))
                      .filters(ClassNameFilter.includeClassNamePatterns(".*Test"));
    if (tags.length != 0) request.filters(TagFilter.includeTags(tags));
    Runner runner = new Runner();
    LauncherFactory.create().execute(request.build(), runner);
    System.exit(runner.failed == 0 && runner.passed != 0 ? 0 : 1);
  }

  @Override
  public void executionStarted(TestIdentifier test) {
    started = System.nanoTime();
    if (test.isTest()) record("started", test, "");
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    String reason = result.getThrowable().map(Throwable::toString).orElse("");
    if (result.getStatus() == TestExecutionResult.Status.FAILED) {
      failed++;
      record("failed", test, reason);
      result.getThrowable().ifPresent(Throwable::printStackTrace);
    } else if (result.getStatus() == TestExecutionResult.Status.ABORTED) {
      record("skipped", test, reason.replaceFirst(".*Assumption failed: ", ""));
    } else if (test.isTest()) {
      passed++;
      record("passed", test, "");
    }
  }

  private void record(String outcome, TestIdentifier test, String reason) {
    String name = test.getDisplayName();
    String cell = "\t\t";
    if (test.getSource().orElse(null) instanceof MethodSource source) {
      Matrix matrix = source.getJavaMethod().getAnnotation(Matrix.class);
      if (matrix != null && test.isTest()) cell = "java\t" + matrix.value() + "\t" + name;
      name = source.getJavaClass().getSimpleName() + "." + source.getMethodName();
    }
    String line = String.join("\t", outcome, name, cell, reason.replaceAll("\\s", " "));
    if (outcome.equals("passed") || outcome.equals("failed")) {
      System.out.println(line + (System.nanoTime() - started) / 1_000_000 + " ms");
    }
    String file = System.getenv("FARPOINT_TEST_RESULTS");
    if (file == null) return;
    try {
      Files.writeString(
          Path.of(file), line + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
