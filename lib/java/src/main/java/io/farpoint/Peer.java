package io.farpoint;

import io.farpoint.internal.Fields;
import java.nio.ByteBuffer;

/** One incarnation of a node. Its metadata is a read-only buffer. */
public record Peer(String name, long incarnation, String host, long pid, ByteBuffer metadata) {
  static Peer read(Fields.Reader in) {
    return new Peer(in.text(), in.number(), in.text(), in.number(), ByteBuffer.wrap(in.bytes()));
  }

  @Override
  public ByteBuffer metadata() {
    return metadata.asReadOnlyBuffer();
  }
}
