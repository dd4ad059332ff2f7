package io.farpoint;

import io.farpoint.internal.Checks;
import java.time.Duration;
import java.util.Objects;

/** The options of {@link Node#withFailover}. */
public final class FailoverOptions {
  int attempts = 3;
  Duration timeout;

  public FailoverOptions() {}

  /** The default is 3. */
  public FailoverOptions attempts(int count) {
    if (count < 1) throw Checks.invalid("failover needs at least one attempt");
    attempts = count;
    return this;
  }

  /** The timeout of each connect, open and flush. The default is the node's timeout. */
  public FailoverOptions timeout(Duration value) {
    timeout = Objects.requireNonNull(value);
    return this;
  }
}
