package io.farpoint;

import io.farpoint.internal.Fields;
import java.time.Duration;
import java.util.Objects;

/** For one put or get. It may be changed and used again, by one thread at a time. */
public final class TransferOptions {
  static final TransferOptions NONE = new TransferOptions();

  private byte[] notification;
  private Duration timeout;

  public TransferOptions() {}

  /** Sent to the owner once this transfer and the endpoint's earlier ones are complete. */
  public TransferOptions notify(byte[] payload) {
    notification = payload.clone();
    return this;
  }

  /** The same, in UTF-8. */
  public TransferOptions notify(String payload) {
    return notify(Fields.utf8(payload));
  }

  /** In place of the node's. */
  public TransferOptions timeout(Duration value) {
    timeout = Objects.requireNonNull(value);
    return this;
  }

  byte[] notification() {
    return notification;
  }

  Duration timeout() {
    return timeout;
  }
}
