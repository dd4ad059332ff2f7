package io.farpoint;

import io.farpoint.internal.Fields;
import java.nio.charset.StandardCharsets;

/** What a peer sent with {@link Endpoint#notify(byte[])} or a transfer. */
public record Notification(String sender, byte[] payload) {
  static Notification read(Fields.Reader in) {
    return new Notification(in.text(), in.bytes());
  }

  /** The payload, read as UTF-8. */
  public String text() {
    return new String(payload, StandardCharsets.UTF_8);
  }
}
