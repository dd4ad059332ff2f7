package io.farpoint;

import io.farpoint.internal.Fields;
import java.nio.ByteBuffer;

/** One run of a node; a restart changes the incarnation. The metadata is read-only. */
public record Peer(String name, long incarnation, String host, long pid, ByteBuffer metadata) {
  static Peer read(Fields.Reader in) {
    return new Peer(in.text(), in.number(), in.text(), in.number(), ByteBuffer.wrap(in.bytes()));
  }

  @Override
  public ByteBuffer metadata() {
    return metadata.asReadOnlyBuffer();
  }
}
