package io.farpoint;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import java.time.Duration;
import java.util.List;
import java.util.Optional;

/** A histogram of the time from the posting of an operation to its end. */
public record Latency(List<Bucket> buckets, Duration sum) {
  /**
   * The operations that took longer than the previous bound, and at most this one. The bounds
   * double from 125 ns, and the last is {@code Long.MAX_VALUE} ns.
   */
  public record Bucket(Duration bound, long count) {}

  public Latency {
    buckets = List.copyOf(buckets);
  }

  static Latency read(Fields.Reader in) {
    return new Latency(in.list(each -> new Bucket(Duration.ofNanos(in.number()), in.number())),
        Duration.ofNanos(in.number()));
  }

  public long count() {
    return buckets.stream().mapToLong(Bucket::count).sum();
  }

  /**
   * Returns the bound of the bucket within which that fraction of the operations, such as 0.99, has
   * ended, or empty if there are none. The true quantile may be as little as half of it.
   */
  public Optional<Duration> quantile(double fraction) {
    if (!(fraction >= 0 && fraction <= 1))
      throw Checks.invalid("a quantile lies between 0 and 1, unlike " + fraction);
    double wanted = fraction * count();
    long ended = 0;
    for (Bucket bucket : buckets) {
      ended += bucket.count;
      if (ended != 0 && ended >= wanted) return Optional.of(bucket.bound);
    }
    return Optional.empty();
  }
}
