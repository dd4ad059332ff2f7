package io.farpoint;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;

/** The future of an operation that succeeded inside its call, and so needs no native request. */
final class Succeeded<T> extends CompletableFuture<T> {
  private static final int BITS = 21;
  private static final long MASK = (1L << BITS) - 1;

  /** The report, as {@code pack} in jni/request.hpp made it. */
  private final long packed;

  Succeeded(long packed) {
    this.packed = packed;
    obtrudeValue(null);
  }

  Report report() {
    if (packed == 0) return Report.EMPTY;
    long fields = ~packed;
    return new Report(fields & MASK, fields >> BITS & MASK, Path.MAPPED, Duration.ZERO,
        Duration.ofNanos(fields >> 2 * BITS));
  }
}
