package io.farpoint;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/**
 * What an operation was to move, and how long it took from its posting: {@code queued} until its
 * first byte left, and {@code total} until its end. Both times are zero for a copy of under 64 KiB
 * that ended inside the call.
 */
public record Report(long bytes, long blocks, Path path, Duration queued, Duration total) {
  static final Report EMPTY = new Report(0, 0, Path.AUTOMATIC, Duration.ZERO, Duration.ZERO);

  /**
   * Returns the report of a future that Farpoint returned, but not of a stage that depends on one.
   * It is empty until the operation has ended.
   */
  public static Report of(CompletableFuture<?> future) {
    if (Objects.requireNonNull(future) instanceof Operation<?> operation) return operation.report();
    if (future instanceof Succeeded<?> succeeded) return succeeded.report();
    throw Checks.invalid("only the futures that Farpoint's own calls return have a report");
  }

  static Report read(Fields.Reader in) {
    return new Report(in.number(), in.number(), in.oneOf(Path.values()),
        Duration.ofNanos(in.number()), Duration.ofNanos(in.number()));
  }
}
