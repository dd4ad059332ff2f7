package io.farpoint;

import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;

/** Local memory that is registered for transfers and not published. It keeps its buffer alive. */
public final class Memory implements AutoCloseable {
  final Handle handle;
  private final Node node;
  private final ByteBuffer buffer;
  private final long size;
  private final String location;

  Memory(Node node, byte[] fields, ByteBuffer buffer, long size) {
    Fields.Reader in = new Fields.Reader(fields);
    this.node = node;
    this.buffer = buffer;
    this.size = size;
    handle = node.adopt(this, in.number(), "Memory", () -> Reference.reachabilityFence(buffer));
    location = in.text();
  }

  /** Returns the registered bytes, or null if they were registered by address. */
  public ByteBuffer buffer() {
    return node.call(handle, memory -> buffer == null ? null : buffer.duplicate());
  }

  public long size() {
    return size;
  }

  public String location() {
    return location;
  }

  @Override
  public void close() {
    handle.close();
  }
}
