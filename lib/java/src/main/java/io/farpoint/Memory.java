package io.farpoint;

import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;

/**
 * Local memory of one or more regions that is registered for transfers, and is not published. It
 * keeps its buffers alive.
 */
public final class Memory implements AutoCloseable {
  final Handle handle;
  final Regions regions;
  private final Node node;
  private final Segment segment;
  private final String location;

  /** {@code segment} is null unless this is the memory of one. */
  Memory(Node node, byte[] fields, Regions regions, Segment segment) {
    Fields.Reader in = new Fields.Reader(fields);
    this.node = node;
    this.regions = regions;
    this.segment = segment;
    handle = segment != null
        ? segment.adopt(this, in.number(), "Memory")
        : node.adopt(this, in.number(), "Memory", () -> Reference.reachabilityFence(regions));
    location = in.text();
  }

  /** Returns the only region, as {@link #region} does. */
  public ByteBuffer buffer() {
    return region(regions.only());
  }

  /** Returns the bytes of one region, or null if they were registered by address. */
  public ByteBuffer region(int index) {
    regions.size(index);
    return node.call(handle, memory -> {
      if (segment != null) return segment.region(index);
      return regions.buffers == null ? null : regions.buffers[index].duplicate();
    });
  }

  public long[] regionSizes() {
    return regions.sizes();
  }

  /** The size of all regions together. */
  public long size() {
    return regions.size();
  }

  /** The location of its first region. */
  public String location() {
    return location;
  }

  /** Closing does not stop the transfers that were already posted. */
  @Override
  public void close() {
    handle.close();
  }
}
