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
  private static final int MOST_BLOCKS = 1 << 24;

  // make_batch in jni/node.cpp reads these words. An entry has one of two layouts:
  //   segment, 0, index of the buffer, position, size, remote offset
  //   segment, memory, block size, count, the local offsets, the remote offsets
  private long[] words = new long[64];
  private int used;
  private int blocks;
  private long bytes;
  private boolean readOnly;
  private final List<ByteBuffer> buffers = new ArrayList<>();
  /** The RemoteSegment and Memory objects that {@code words} refers to. */
  private final Map<Handle, Object> owners = new IdentityHashMap<>();

  private Handle compiled;
  /** What the native batch uses. Both are null after a change. */
  private Handle[] handles;
  private Object[] borrowed;

  public Batch() {}

  /** Adds one block: the bytes between the buffer's current position and limit. */
  public synchronized Batch add(ByteBuffer local, RemoteSegment remote, long offset) {
    int position = local.position();
    int size = Checks.length(local, position, false);
    int at = append(remote, 1, 6);
    if (buffers.isEmpty() || buffers.get(buffers.size() - 1) != local) buffers.add(local);
    words[at + 1] = 0;
    words[at + 2] = buffers.size() - 1;
    words[at + 3] = position;
    words[at + 4] = size;
    words[at + 5] = offset;
    readOnly |= local.isReadOnly();
    used += 6;
    blocks++;
    bytes += size;
    return this;
  }

  /** Adds one block of {@code blockSize} bytes for each pair of offsets. */
  public synchronized Batch add(Memory local, RemoteSegment remote, long blockSize,
      long[] localOffsets, long[] remoteOffsets) {
    int count = localOffsets.length;
    if (count != remoteOffsets.length) {
      throw Checks.invalid("a batch was given " + count + " local offsets and "
          + remoteOffsets.length + " remote ones");
    }
    Checks.size(blockSize);
    int at = append(remote, count, 4 + 2 * count);
    owners.put(local.handle, local);
    words[at + 1] = local.handle.pointer();
    words[at + 2] = blockSize;
    words[at + 3] = count;
    System.arraycopy(localOffsets, 0, words, at + 4, count);
    System.arraycopy(remoteOffsets, 0, words, at + 4 + count, count);
    used += 4 + 2 * count;
    blocks += count;
    bytes += blockSize * count;
    return this;
  }

  /** Makes room for an entry, which counts only once the caller has advanced {@code used}. */
  private int append(RemoteSegment remote, int count, int length) {
    if (count > MOST_BLOCKS - blocks) {
      throw new FarpointException(ErrorCode.TOO_LARGE,
          "a batch cannot hold more than " + MOST_BLOCKS + " blocks; split it");
    }
    if (length > words.length - used) words = Arrays.copyOf(words, used + Math.max(used, length));
    handles = null;
    borrowed = null;
    owners.put(remote.handle, remote);
    words[used] = remote.handle.pointer();
    return used;
  }

  public synchronized void clear() {
    handles = null;
    borrowed = null;
    used = 0;
    blocks = 0;
    bytes = 0;
    readOnly = false;
    buffers.clear();
    owners.clear();
  }

  /** The number of blocks that were added. */
  public synchronized int size() {
    return blocks;
  }

  public synchronized long bytes() {
    return bytes;
  }

  synchronized CompletableFuture<Void> post(
      Endpoint endpoint, boolean get, TransferOptions options) {
    if (get && readOnly)
      throw Checks.invalid("a get writes to its batch, which has a read-only buffer");
    long timeout = Checks.nanos(options.timeout);
    if (compiled == null) {
      compiled = new Handle(Jni.newBatch(), "Batch", null);
      Library.CLEANER.register(this, compiled::close);
    }
    boolean fresh = handles == null;
    Handle[] needed = fresh ? owners.keySet().toArray(new Handle[0]) : handles;
    Object[] local = fresh ? buffers.toArray() : null;
    Object[] kept = fresh ? new Object[] {local, owners.values().toArray()} : borrowed;
    int acquired = 0;
    try {
      for (; acquired < needed.length; acquired++) needed[acquired].acquire();
      CompletableFuture<Void> posted = endpoint.work(kept, through -> {
        long[] changed = fresh ? words : null;
        byte[] note = options.notification;
        return Jni.copyBatch(through, get, compiled.pointer(), changed, used, local, note, timeout);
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
