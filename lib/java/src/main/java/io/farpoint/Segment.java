package io.farpoint;

import static io.farpoint.internal.Checks.nanos;

import io.farpoint.Operation.Kind;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;

/** Memory that peers may open. It is served until it or its node is closed. */
public final class Segment implements AutoCloseable {
  /** A second mapping of the segment for its buffers, which may outlive it. */
  private static final class Alias {
    private Handle handle;
    private boolean detached;

    synchronized ByteBuffer view(long address, long size, long offset, int length) {
      if (detached) throw Handle.closed("Segment");
      if (handle == null) handle = new Handle(Jni.alias(address, size), "Segment", null);
      return handle.view(Jni.aliasAddress(handle.pointer()) + offset, length);
    }

    /** Releases the segment's pages, and maps zeroed private pages under the old buffers. */
    synchronized void detach() {
      if (!detached && handle != null && Jni.detachAlias(handle.pointer())) handle.close();
      detached = true;
    }
  }

  private final Node node;
  private final String name;
  private final Handle handle;
  private final long address;
  private final long size;
  private final ByteBuffer exposed;
  private final boolean writable;
  private final Alias alias = new Alias();

  Segment(Node node, String name, byte[] fields, ByteBuffer exposed, boolean writable) {
    Fields.Reader in = new Fields.Reader(fields);
    this.node = node;
    this.name = name;
    this.exposed = exposed;
    this.writable = writable;
    handle = node.adopt(null, in.number(), "Segment", alias::detach);
    address = in.number();
    size = in.number();
  }

  public String name() {
    return name;
  }

  public long size() {
    return size;
  }

  /** Returns the whole segment, which must be smaller than 2 GiB. */
  public ByteBuffer buffer() {
    return buffer(0, Checks.bufferSize(size));
  }

  /** Returns part of the segment. After a close it is safe to touch, but may not show the data. */
  public ByteBuffer buffer(long offset, int length) {
    Checks.range(offset, length, size);
    return node.call(handle, segment -> {
      if (exposed != null) return exposed.slice((int) offset, length);
      ByteBuffer view =
          size == 0 ? ByteBuffer.allocateDirect(0) : alias.view(address, size, offset, length);
      return writable ? view : view.asReadOnlyBuffer();
    });
  }

  /** <b>Unsafe:</b> the address is valid only until the segment is closed. */
  public long unsafeAddress() {
    return node.call(handle, segment -> address);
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

  /** Starts to withdraw the segment, and releases its memory. */
  @Override
  public void close() {
    alias.detach();
    handle.close();
  }
}
