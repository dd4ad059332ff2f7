package io.farpoint;

import java.nio.charset.StandardCharsets;

/** What a peer sent with {@link Endpoint#notify(byte[])} or a transfer. */
public record Notification(String sender, byte[] payload) {
  /** The payload, read as UTF-8. */
  public String text() {
    return new String(payload, StandardCharsets.UTF_8);
  }
}
