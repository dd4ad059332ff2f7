package io.farpoint;

import static io.farpoint.internal.Checks.nanos;

import io.farpoint.Operation.Kind;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import io.farpoint.internal.VirtualThreads;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/**
 * Memory of one or more regions that peers may open. It is served until it or its node is closed.
 */
public final class Segment implements AutoCloseable {
  /** Second mappings of the regions for their buffers, which may outlive the segment. */
  private static final class Aliases {
    private final Map<Integer, Handle> byRegion = new HashMap<>();
    private boolean detached;

    synchronized ByteBuffer view(int region, long address, long size, long offset, int length) {
      if (detached) throw Handle.closed("Segment");
      Handle alias = byRegion.computeIfAbsent(
          region, key -> new Handle(Jni.alias(address, size), "Segment", null));
      return alias.view(Jni.aliasAddress(alias.pointer()) + offset, length);
    }

    /** Releases the segment's pages, and maps zeroed private pages under the old buffers. */
    synchronized void detach() {
      for (Handle alias : byRegion.values()) {
        if (Jni.detachAlias(alias.pointer())) alias.close();
      }
      byRegion.clear();
      detached = true;
    }
  }

  private final Node node;
  private final String name;
  private final Handle handle;
  private final ByteBuffer metadata;
  private final Regions regions;
  private final long[] addresses;
  private final boolean writable;
  private final Aliases aliases = new Aliases();
  /** Its grants and Memory objects, which would otherwise keep its pages after a close. */
  private final Children children = new Children();

  /** {@code exposed} is null unless the regions are the program's buffers. */
  Segment(Node node, String name, byte[] fields, ByteBuffer[] exposed, boolean writable) {
    Fields.Reader in = new Fields.Reader(fields);
    this.node = node;
    this.name = name;
    this.writable = writable;
    // The task must not refer to this object, or the node could never be collected.
    Aliases ownAliases = aliases;
    Children ownChildren = children;
    handle = node.adopt(null, in.number(), "Segment", () -> {
      ownAliases.detach();
      ownChildren.close();
    });
    metadata = ByteBuffer.wrap(in.bytes());
    regions = new Regions(exposed, in.numbers());
    addresses = in.numbers();
  }

  public String name() {
    return name;
  }

  /** The bytes of {@link SegmentOptions#metadata}, which are read-only. */
  public ByteBuffer metadata() {
    return metadata.asReadOnlyBuffer();
  }

  /** The size of all regions together. */
  public long size() {
    return regions.size();
  }

  public long[] regionSizes() {
    return regions.sizes();
  }

  /** Returns the whole segment, which must be one region of less than 2 GiB. */
  public ByteBuffer buffer() {
    return region(regions.only());
  }

  /** Returns one region, which must be smaller than 2 GiB. */
  public ByteBuffer region(int index) {
    return view(index, 0, Checks.bufferSize(regions.size(index)));
  }

  /**
   * Returns part of the segment, which must lie in one region. After a close it is safe to touch,
   * but may not show the data.
   */
  public ByteBuffer buffer(long offset, int length) {
    return regions.view(offset, length, this::view);
  }

  private ByteBuffer view(int region, long offset, int length) {
    return node.call(handle, segment -> {
      if (regions.buffers != null) return regions.buffers[region].slice((int) offset, length);
      long size = regions.size(region);
      ByteBuffer view = size == 0 ? ByteBuffer.allocateDirect(0)
                                  : aliases.view(region, addresses[region], size, offset, length);
      return writable ? view : view.asReadOnlyBuffer();
    });
  }

  /** <b>Unsafe:</b> the address of the only region is valid only until the segment is closed. */
  public long unsafeAddress() {
    return unsafeAddress(regions.only());
  }

  /** <b>Unsafe:</b> the address is valid only until the segment is closed. */
  public long unsafeAddress(int region) {
    regions.size(region);
    return node.call(handle, segment -> addresses[region]);
  }

  /**
   * Makes a Memory with which this segment is the local side of transfers. It closes with the
   * segment. A get into a read-only segment is refused.
   */
  public Memory memory() {
    return node.call(handle, segment -> new Memory(node, Jni.memoryOf(segment), regions, this));
  }

  /** Makes a grant, which closes with the segment. Throws {@code WITHDRAWN} after a withdrawal. */
  public Grant grant() {
    return node.call(handle, segment -> new Grant(node, this, Jni.grant(segment)));
  }

  /** Frees a native object when this segment closes, or when {@code owner} is collected. */
  Handle adopt(Object owner, long pointer, String kind) {
    return children.add(remove -> node.adopt(owner, pointer, kind, remove));
  }

  public CompletableFuture<Void> publish() {
    return publish(null);
  }

  /** Lets peers open a hidden segment. */
  public CompletableFuture<Void> publish(Duration timeout) {
    return node.post(
        handle, null, Kind.WORK, segment -> Jni.publish(segment, nanos(timeout)), this, null);
  }

  public CompletableFuture<Void> withdraw() {
    return withdraw(null);
  }

  /** Frees the name, and succeeds when no peer touches the memory any more. Buffers stay valid. */
  public CompletableFuture<Void> withdraw(Duration timeout) {
    return node.post(
        handle, null, Kind.WORK, segment -> Jni.withdraw(segment, nanos(timeout)), this, null);
  }

  /** Starts to withdraw the segment, and releases its memory once no transfer uses that. */
  @Override
  public void close() {
    aliases.detach();
    // A pending request may keep the native segment alive, so freeing it is not enough.
    // Freeing it waits for its importers if the memory was exposed by address.
    VirtualThreads.runOnPlatformThread(() -> handle.closeAfter(Jni::startWithdrawing));
  }
}
