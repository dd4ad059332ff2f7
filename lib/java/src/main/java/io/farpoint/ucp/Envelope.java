package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import java.nio.ByteBuffer;
import java.util.zip.CRC32C;

/** A checksum around an address or a key, since UCX trusts their bytes. */
enum Envelope {
  ADDRESS("a Worker.address()"),
  KEY("a Memory.pack()");

  private final String expected;

  Envelope(String expected) {
    this.expected = expected;
  }

  static byte[] remaining(ByteBuffer buffer) {
    ByteBuffer own = buffer.duplicate();
    byte[] bytes = new byte[own.remaining()];
    own.get(bytes);
    return bytes;
  }

  /** Direct, so that it can be sent as it is. */
  static ByteBuffer direct(byte[] bytes) {
    return ByteBuffer.allocateDirect(bytes.length).put(bytes).flip();
  }

  ByteBuffer seal(byte[] body) {
    ByteBuffer sealed = ByteBuffer.allocateDirect(8 + body.length);
    return sealed.putInt(body.length).putInt(checksum(body)).put(body).flip();
  }

  /** Bytes after the envelope are passed over, so a roomy receive buffer will do. */
  byte[] open(ByteBuffer sealed) {
    ByteBuffer in = sealed.slice();
    int size = in.remaining() < 8 ? -1 : in.getInt(0);
    if (size >= 0 && size <= in.remaining() - 8) {
      byte[] body = remaining(in.slice(8, size));
      if (size > 0 && checksum(body) == in.getInt(4)) return body;
    }
    throw new FarpointException(ErrorCode.BAD_RECORD,
        "these bytes are damaged, or are not " + expected
            + "; check the buffer's position and limit");
  }

  private int checksum(byte[] body) {
    CRC32C sum = new CRC32C();
    sum.update(ordinal());
    sum.update(body);
    return (int) sum.getValue();
  }
}
