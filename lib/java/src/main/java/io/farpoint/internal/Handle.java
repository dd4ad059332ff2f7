package io.farpoint.internal;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** A native object that is freed once it is closed and its last user has released it. */
public final class Handle {
  private static final long OPEN = 1;
  private static final long USER = 2;
  private static final long PAUSE_NANOS = 100_000;

  private final long pointer;
  private final String kind;
  private final AtomicLong state = new AtomicLong(OPEN);
  private Runnable afterwards;
  private volatile boolean freed;
  private volatile Cleaner.Cleanable cleanable;

  /** {@code afterwards} runs once the object is freed, and keeps its captures alive until then. */
  public Handle(long pointer, String kind, Runnable afterwards) {
    this.pointer = pointer;
    this.kind = kind;
    this.afterwards = afterwards;
  }

  public static FarpointException closed(String kind) {
    return new FarpointException(ErrorCode.CLOSED, "this " + kind + " is closed");
  }

  /**
   * Runs {@code action} when {@code owner} is collected, or else once the object has been freed.
   * From then on, the cleaner no longer keeps the class loader alive.
   */
  public void whenCollected(Object owner, Runnable action) {
    cleanable = Library.CLEANER.register(owner, action);
    if (freed) cleanable.clean();
  }

  /** The pointer is valid only between an acquire and its release. */
  public long pointer() {
    return pointer;
  }

  public boolean isOpen() {
    return (state.get() & OPEN) != 0;
  }

  public boolean isFreed() {
    return freed;
  }

  public boolean tryAcquire() {
    for (long seen = state.get(); (seen & OPEN) != 0; seen = state.get()) {
      if (state.weakCompareAndSetVolatile(seen, seen + USER)) return true;
    }
    return false;
  }

  public long acquire() {
    if (!tryAcquire()) throw closed(kind);
    return pointer;
  }

  public void release() {
    if (state.addAndGet(-USER) == 0) free();
  }

  /** Calls {@code body} with the pointer, and keeps {@code owner} reachable meanwhile. */
  public <T> T call(Object owner, LongFunction<T> body) {
    acquire();
    try {
      return body.apply(pointer);
    } finally {
      release();
      Reference.reachabilityFence(owner);
    }
  }

  public void close() {
    if (state.getAndUpdate(seen -> seen & ~OPEN) == OPEN) free();
  }

  /** Closes it, and calls {@code last} with the pointer unless it was closed already. */
  public void closeAfter(LongConsumer last) {
    if (!tryAcquire()) return;
    try {
      close();
      last.accept(pointer);
    } finally {
      release();
    }
  }

  /** Closes it, waits for the calls that use it, and frees it on this thread. */
  public void closeAndFree() {
    if ((state.getAndUpdate(seen -> (seen & OPEN) == 0 ? seen : seen - OPEN + USER) & OPEN) == 0) {
      return;
    }
    while (state.get() != USER) VirtualThreads.parkUninterruptibly(PAUSE_NANOS);
    release();
  }

  /** Waits for a moment at which no call uses it. */
  public void awaitIdle() {
    while (state.get() >= USER) VirtualThreads.parkUninterruptibly(PAUSE_NANOS);
  }

  /** Call this only after a close. */
  public void awaitFreed() {
    while (!freed) VirtualThreads.parkUninterruptibly(PAUSE_NANOS);
  }

  /** Returns a buffer over this object's memory, which keeps that memory until it is collected. */
  public ByteBuffer view(long address, int size) {
    return call(this, object -> {
      if (size == 0) return ByteBuffer.allocateDirect(0);
      ByteBuffer view = (ByteBuffer) Library.wrap(address, size);
      // Slices and duplicates refer to the buffer that they were made from.
      Library.freeWhenCollected(view, Library.share(object));
      return view;
    });
  }

  private void free() {
    Library.free(pointer);
    freed = true;
    Runnable task = afterwards;
    afterwards = null;
    if (task != null) task.run();
    if (cleanable != null) cleanable.clean();
  }
}
