package io.farpoint;

import io.farpoint.internal.Fields;
import java.time.Duration;
import java.util.Objects;

/** The options of a put or get. They may be changed and reused, by one thread at a time. */
public final class TransferOptions {
  static final TransferOptions NONE = new TransferOptions();

  byte[] notification;
  Duration timeout;

  public TransferOptions() {}

  /** Notifies the owner once this transfer and the endpoint's earlier ones are complete. */
  public TransferOptions notify(byte[] payload) {
    notification = payload.clone();
    return this;
  }

  /** Notifies the owner with text in UTF-8. */
  public TransferOptions notify(String payload) {
    return notify(Fields.utf8(payload));
  }

  /** Overrides the node's timeout. */
  public TransferOptions timeout(Duration value) {
    timeout = Objects.requireNonNull(value);
    return this;
  }
}
