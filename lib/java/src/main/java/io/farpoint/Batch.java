package io.farpoint;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Handle;
import io.farpoint.internal.Library;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/**
 * The blocks of one put or get, in any segments of one peer. A batch may be changed or posted again
 * as soon as it has been posted. Its description crosses JNI only after a change.
 */
public final class Batch {
  // compile_batch in jni/endpoint.cpp reads these words. An entry has one of three layouts:
  //   BUFFER, segment, index of the buffer, position, size, remote offset
  //   BLOCKS, segment, memory, count, block size, the local offsets, the remote offsets
  //   PAGES, segment, memory, count, the PageShape, the local PageList, the remote PageList
  private static final int BUFFER = 0;
  private static final int BLOCKS = 1;
  private static final int PAGES = 2;

  private long[] words = new long[64];
  private int used;
  /** The blocks and pages that {@code words} lists. */
  private int listed;
  private long blocks;
  private long bytes;
  private boolean readOnly;
  private final List<ByteBuffer> buffers = new ArrayList<>();
  /** The RemoteSegment and Memory objects that {@code words} refers to. */
  private final Map<Handle, Object> owners = new IdentityHashMap<>();

  private long compiled;
  /** What the native batch uses. Both are null after a change. */
  private Handle[] handles;
  private Object[] borrowed;

  public Batch() {}

  /** Adds one block: the bytes between the buffer's current position and limit. */
  public synchronized Batch add(ByteBuffer local, RemoteSegment remote, long offset) {
    int position = local.position();
    int size = Checks.length(local, position, false);
    int at = append(BUFFER, remote, 1, 6);
    if (buffers.isEmpty() || buffers.get(buffers.size() - 1) != local) buffers.add(local);
    words[at] = buffers.size() - 1;
    words[at + 1] = position;
    words[at + 2] = size;
    words[at + 3] = offset;
    readOnly |= local.isReadOnly();
    return commit(at + 4, 1, 1, size);
  }

  /** Adds one block of {@code blockSize} bytes for each pair of offsets. */
  public synchronized Batch add(Memory local, RemoteSegment remote, long blockSize,
      long[] localOffsets, long[] remoteOffsets) {
    int count = pairs(localOffsets, remoteOffsets, "offsets");
    Checks.size(blockSize);
    int at = append(BLOCKS, local, remote, count, 1 + 2 * count);
    words[at++] = blockSize;
    return commit(write(write(at, localOffsets), remoteOffsets), count, count, blockSize);
  }

  /**
   * Adds the same pages of many regions: the i-th local page goes with the i-th remote one. The
   * call copies the indices, and its cost does not depend on the number of rows or regions.
   */
  public synchronized Batch addPages(Memory local, RemoteSegment remote, PageShape shape,
      PageList localPages, PageList remotePages) {
    int count = pairs(localPages.indices, remotePages.indices, "pages");
    int at = append(PAGES, local, remote, count, 12 + 2 * count);
    at = write(at, shape.size, shape.rows, shape.firstRegion, shape.regions);
    for (PageList side : List.of(localPages, remotePages))
      at = write(write(at, side.indices), side.stride, side.offset, side.pitch, side.firstRegion);
    int first = localPages.firstRegion >= 0 ? localPages.firstRegion : shape.firstRegion;
    long regions = shape.regions >= 0 ? shape.regions : Math.max(0, local.regions.count() - first);
    return commit(at, count, addProduct(0, regions * count, shape.rows), shape.size);
  }

  private static int pairs(long[] local, long[] remote, String what) {
    if (local.length != remote.length) {
      throw Checks.invalid("a batch was given " + local.length + " local " + what + " and "
          + remote.length + " remote ones");
    }
    return local.length;
  }

  /** Starts an entry of {@code length} words, and returns the place of its next word. */
  private int append(int kind, RemoteSegment remote, int count, int length) {
    if (count > Limits.BATCH_BLOCKS - listed) {
      throw new FarpointException(ErrorCode.TOO_LARGE,
          "a batch cannot list more than " + Limits.BATCH_BLOCKS + " blocks or pages; split it");
    }
    if (length > words.length - used) words = Arrays.copyOf(words, used + Math.max(used, length));
    handles = null;
    borrowed = null;
    owners.put(remote.handle, remote);
    words[used] = kind;
    words[used + 1] = remote.handle.pointer();
    return used + 2;
  }

  /** Starts an entry for a Memory, with room for {@code more} words after its count. */
  private int append(int kind, Memory local, RemoteSegment remote, int count, int more) {
    int at = append(kind, remote, count, 4 + more);
    owners.put(local.handle, local);
    return write(at, local.handle.pointer(), count);
  }

  private int write(int at, long... values) {
    System.arraycopy(values, 0, words, at, values.length);
    return at + values.length;
  }

  /** An entry counts only from here on, so an exception leaves no part of one behind. */
  private Batch commit(int end, int count, long itsBlocks, long blockSize) {
    used = end;
    listed += count;
    blocks = addProduct(blocks, itsBlocks, 1);
    bytes = addProduct(bytes, itsBlocks, blockSize);
    return this;
  }

  /** Returns {@code sum + a * b} for numbers that are not negative, or the largest long. */
  private static long addProduct(long sum, long a, long b) {
    long product = a * b;
    boolean overflows = Math.multiplyHigh(a, b) != 0 || product < 0 || sum + product < 0;
    return overflows ? Long.MAX_VALUE : sum + product;
  }

  public synchronized void clear() {
    handles = null;
    borrowed = null;
    used = 0;
    listed = 0;
    blocks = 0;
    bytes = 0;
    readOnly = false;
    buffers.clear();
    owners.clear();
  }

  /** The number of blocks that were added, up to the largest int. Each row of a page is one. */
  public synchronized int size() {
    return (int) Math.min(blocks, Integer.MAX_VALUE);
  }

  public synchronized long bytes() {
    return bytes;
  }

  synchronized CompletableFuture<Void> post(
      Endpoint endpoint, boolean get, TransferOptions options) {
    if (get && readOnly)
      throw Checks.invalid("a get writes to its batch, which has a read-only buffer");
    long timeout = Checks.nanos(options.timeout);
    TransferOptions.GpuWork after = options.after;
    if (compiled == 0) {
      compiled = Jni.newBatch();
      Library.freeWhenCollected(this, compiled);
    }
    boolean fresh = handles == null;
    Handle[] needed = fresh ? owners.keySet().toArray(new Handle[0]) : handles;
    Object[] local = fresh ? buffers.toArray() : null;
    Object[] kept = fresh ? new Object[] {local, owners.values().toArray()} : borrowed;
    int acquired = 0;
    try {
      for (; acquired < needed.length; acquired++) needed[acquired].acquire();
      CompletableFuture<Void> posted = endpoint.work(kept, options.notification, through -> {
        long[] changed = fresh ? words : null;
        return Jni.copyBatch(through, get, compiled, changed, used, local, options.notification,
            timeout, options.grant, after.kind(), after.handle());
      });
      handles = needed;
      borrowed = kept;
      return posted;
    } finally {
      while (acquired > 0) needed[--acquired].release();
      Reference.reachabilityFence(this);
    }
  }
}
