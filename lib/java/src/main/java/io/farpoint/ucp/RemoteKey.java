package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;

/** An unpacked rkey for one endpoint. It may be closed while operations use it. */
public final class RemoteKey implements AutoCloseable {
  /** Looking for a mapping takes microseconds, which a key that is seldom used should not pay. */
  private static final int ACCESSES_BEFORE_MAPPING = 1000;
  /** A copy in Java delays the collector, and a longer one saves next to nothing. */
  private static final int LONGEST_COPY = 4096;

  private final Endpoint endpoint;
  private final WorkerState.Child child;
  private final long address;
  private final long size;
  private final boolean readOnly;
  /** The peer's memory, if UCX has mapped it here. It is valid only while the key is open. */
  private ByteBuffer mapping;
  private int accessesLeft = ACCESSES_BEFORE_MAPPING;

  RemoteKey(Endpoint endpoint, long pointer, long address, long size, boolean readOnly,
      Memory.Registration local) {
    WorkerState state = endpoint.worker.state;
    this.endpoint = endpoint;
    this.address = address;
    this.size = size;
    this.readOnly = readOnly;
    child = state.new Child(pointer, this);
    if (local != null) child.afterwards = releaser(state, endpoint.child, child, local);
  }

  /** Memory of this process is held for as long as an unflushed access may still reach it. */
  private static Runnable releaser(WorkerState state, WorkerState.Child endpoint,
      WorkerState.Child key, Memory.Registration memory) {
    return () -> {
      if (state.isFlushed(endpoint, key.clock)) {
        memory.handle().release();
      } else {
        memory.contextFreed().thenRun(memory.handle()::release);
      }
    };
  }

  /** Returns the address of the first byte of the peer's memory. */
  public long address() {
    return address;
  }

  /** Returns the size of the peer's memory. */
  public long size() {
    return size;
  }

  /** Call this with the worker's lock held. */
  long use(Endpoint user, boolean writes) {
    if (user != endpoint) throw Checks.invalid("the key was unpacked on another endpoint");
    if (writes && readOnly) {
      throw new FarpointException(ErrorCode.READ_ONLY, "the peer registered a read-only buffer");
    }
    child.clock = ++endpoint.worker.state.clock;
    return child.pointer();
  }

  /** Notes a put or get that UCX has completed in its call. Call this with the lock held. */
  void completedAtOnce() {
    if (accessesLeft == 0 || --accessesLeft != 0) return;
    if (size > 0 && size <= Integer.MAX_VALUE && endpoint.isPlainSharedMemory())
      mapping = (ByteBuffer) Jni.mapping(endpoint.worker.state.pointer(), child.pointer());
  }

  /**
   * Makes the copy that UCX would make on shared memory, which takes less time than a call through
   * JNI. It returns false if the access is one for UCX. Call this after {@link #use}.
   */
  boolean tryCopy(boolean put, ByteBuffer buffer, int position, int length, long remote) {
    long offset = remote - address;
    if (mapping == null || length > LONGEST_COPY || offset < 0 || offset > size - length)
      return false;
    if (put) {
      mapping.put((int) offset, buffer, position, length);
    } else {
      buffer.put(position, mapping, (int) offset, length);
    }
    // UCX does not know of this access, so its fence or flush may leave out the CPU's barrier.
    VarHandle.releaseFence();
    return true;
  }

  @Override
  public void close() {
    child.close();
  }
}
