package io.farpoint;

import io.farpoint.internal.Fields;
import java.time.Duration;

/**
 * For one put or get. Either part may be null.
 *
 * @param notification sent to the owner once this transfer and the endpoint's earlier ones are done
 * @param timeout in place of the node's
 */
public record TransferOptions(byte[] notification, Duration timeout) {
  public static final TransferOptions NONE = new TransferOptions(null, null);

  public static TransferOptions notifying(String text) {
    return new TransferOptions(Fields.utf8(text), null);
  }

  public static TransferOptions within(Duration timeout) {
    return new TransferOptions(null, timeout);
  }
}
