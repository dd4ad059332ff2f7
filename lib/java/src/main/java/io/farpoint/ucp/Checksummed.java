package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import java.nio.ByteBuffer;
import java.util.zip.CRC32C;

/** Adds a checksum to an address, a key or a memory handle, because UCX trusts their bytes. */
enum Checksummed {
  ADDRESS("a Worker.address()"),
  KEY("a Memory.pack()"),
  HANDLE("a Memory.exportHandle()");

  private final String expected;

  Checksummed(String expected) {
    this.expected = expected;
  }

  static byte[] remaining(ByteBuffer buffer) {
    ByteBuffer own = buffer.duplicate();
    byte[] bytes = new byte[own.remaining()];
    own.get(bytes);
    return bytes;
  }

  /** Copies the bytes into a direct buffer, which can be sent as it is. */
  static ByteBuffer direct(byte[] bytes) {
    return ByteBuffer.allocateDirect(bytes.length).put(bytes).flip();
  }

  ByteBuffer wrap(byte[] body) {
    ByteBuffer wrapped = ByteBuffer.allocateDirect(8 + body.length);
    return wrapped.putInt(body.length).putInt(checksum(body)).put(body).flip();
  }

  /** Trailing bytes are ignored, so the caller may pass a whole receive buffer. */
  byte[] unwrap(ByteBuffer wrapped) {
    ByteBuffer in = wrapped.slice();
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
