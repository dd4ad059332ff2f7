package io.farpoint.test;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Library;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.junit.jupiter.api.function.Executable;

final class Support {
  static final Duration PATIENCE = Duration.ofSeconds(30).multipliedBy(
      Long.parseLong(System.getenv().getOrDefault("FARPOINT_TEST_TIME_SCALE", "1")));

  private Support() {}

  /** Skips the test if the machine lacks something. In CI that is a failure. */
  static void require(boolean present, String absence) {
    if ("1".equals(System.getenv("FARPOINT_TEST_NO_SKIPS"))) assertTrue(present, absence);
    assumeTrue(present, absence);
  }

  static ByteBuffer zeros(int size) {
    return ByteBuffer.allocateDirect(size).order(ByteOrder.nativeOrder());
  }

  static ByteBuffer pattern(int size, int seed) {
    byte[] bytes = new byte[size];
    new Random(seed).nextBytes(bytes);
    return zeros(size).put(bytes).flip();
  }

  /** Expects the call itself to throw. */
  static FarpointException fails(ErrorCode code, Executable call) {
    FarpointException error = assertThrows(FarpointException.class, call);
    assertEquals(code, error.code(), error.getMessage());
    return error;
  }

  /** Expects the failure to arrive through the future. */
  static void futureFails(ErrorCode code, CompletableFuture<?> future) {
    Class<? extends Exception> wrapper =
        code == ErrorCode.CANCELLED ? CancellationException.class : CompletionException.class;
    Throwable cause = assertThrows(wrapper, future::join).getCause();
    // Newer JDKs wrap a cancellation in a second CancellationException.
    if (cause instanceof CancellationException) cause = cause.getCause();
    FarpointException error = assertInstanceOf(FarpointException.class, cause);
    assertEquals(code, error.code(), error.getMessage());
  }

  /** Waits for a future, and returns "ok" or the code of its failure. */
  static String outcome(CompletableFuture<?> future) {
    try {
      future.join();
      return "ok";
    } catch (CompletionException e) {
      return ((FarpointException) e.getCause()).code().toString();
    }
  }

  static void eventually(BooleanSupplier condition) {
    long start = System.nanoTime();
    for (int round = 0; !condition.getAsBoolean(); round++) {
      assertTrue(System.nanoTime() - start < PATIENCE.toNanos(), "the condition never held");
      if (round > 1000) LockSupport.parkNanos(100_000);
    }
  }

  static void collectUntil(BooleanSupplier condition) {
    eventually(() -> {
      System.gc();
      LockSupport.parkNanos(1_000_000);
      return condition.getAsBoolean();
    });
  }

  /** Collects, and lets the cleaners run. */
  static void collect() {
    AtomicBoolean cleaned = new AtomicBoolean();
    Library.CLEANER.register(new Object(), () -> cleaned.set(true));
    collectUntil(cleaned::get);
  }

  /** On a thread of its own, since the common pool may have only one. */
  static CompletableFuture<Void> inThread(Runnable body) {
    return CompletableFuture.runAsync(body, task -> new Thread(task).start());
  }

  static long residentBytes() throws IOException {
    String line = Files.readAllLines(Path.of("/proc/self/status"))
                      .stream()
                      .filter(each -> each.startsWith("RssAnon"))
                      .findFirst()
                      .orElseThrow();
    return Long.parseLong(line.replaceAll("\\D", "")) << 10;
  }
}
