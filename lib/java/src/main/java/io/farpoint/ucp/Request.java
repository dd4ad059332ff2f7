package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;
import io.farpoint.internal.VirtualThreads;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

/**
 * The outcome of one operation at a time. Reusing a request avoids all allocation. The operation
 * advances only while its worker is progressed.
 */
public final class Request {
  // A wait counts the calls of progress that have found nothing to do.
  private static final int YIELD_AFTER = 500;
  private static final int PARK_AFTER = 2500;
  /** How long a virtual thread progresses a busy worker before it gives up its carrier. */
  private static final long TURN_NANOS = 1_000_000;
  private static final VarHandle PENDING;

  static {
    try {
      PENDING = MethodHandles.lookup().findVarHandle(Request.class, "pending", boolean.class);
    } catch (ReflectiveOperationException e) {
      throw new ExceptionInInitializerError(e);
    }
  }

  final Consumer<Request> callback;
  private Memory memory;
  private Worker worker;
  private int slot;
  private FarpointException error;
  private long tag;
  private long value;
  private boolean pending;

  /** Makes a request without a callback. It counts as done until an operation takes it. */
  public Request() {
    this(null);
  }

  /**
   * The callback runs after each operation, with no lock held: before the call returns if the
   * operation ends at once, and else from {@link Worker#progress}. It may post, wait and close.
   */
  public Request(Consumer<Request> callback) {
    this.callback = callback;
  }

  /**
   * Names the memory that contains the buffers of this request's later operations, which saves UCX
   * looking up their registration and type. Null, the default, names none. A buffer outside the
   * memory fails with {@code OUT_OF_BOUNDS}. The memory may be closed while an operation uses it.
   */
  public Request memory(Memory value) {
    memory = value;
    return this;
  }

  boolean namesMemory() {
    return memory != null;
  }

  /** Returns the request's memory or null, which the caller passes to {@link Memory#release}. */
  static Memory.Registration acquireMemory(Request request) {
    Memory named = request == null ? null : request.memory;
    return named == null ? null : named.acquire();
  }

  /** Throws unless the CPU can copy into the memory that the request names, if any. */
  static void requireHostMemory(Request request) {
    Memory named = request == null ? null : request.memory;
    if (named != null) named.requireHost();
  }

  void begin(Worker on, int inSlot) {
    worker = on;
    slot = inSlot;
    PENDING.setRelease(this, true);
  }

  void end(FarpointException failure, long senderTag, long result) {
    error = failure;
    tag = senderTag;
    value = result;
    PENDING.setRelease(this, false);
  }

  /** Does not progress the worker. */
  public boolean isDone() {
    return !(boolean) PENDING.getAcquire(this);
  }

  /** Returns the failure, or null if the operation is pending or has succeeded. */
  public FarpointException error() {
    return isDone() ? error : null;
  }

  /** The tag of a message that was received, as its sender gave it. */
  public long tag() {
    check();
    return tag;
  }

  /** The number of bytes that were received. */
  public long size() {
    return value();
  }

  /** What an atomic fetched. */
  public long value() {
    check();
    return value;
  }

  private void check() {
    if (!isDone()) throw Checks.invalid("this request is still pending");
    if (error != null) throw error;
  }

  /** Progresses the worker until the operation has ended, and throws its failure. */
  public Request await() {
    return await(null);
  }

  /** After a timeout or an interrupt ({@code CANCELLED}), the operation is still pending. */
  public Request await(Duration timeout) {
    long limit = Checks.nanos(timeout);
    long start = limit < 0 ? 0 : System.nanoTime();
    boolean virtual = VirtualThreads.isCurrent();
    long turnStart = virtual ? System.nanoTime() : 0;
    for (int round = 1, idle = 0; !isDone(); round++) {
      idle = worker.progressFor(this) == 0 ? Math.min(idle + 1, PARK_AFTER) : 0;
      if (isDone() || (idle < YIELD_AFTER && round % 64 != 0)) continue;
      if (Thread.currentThread().isInterrupted()) {
        throw new FarpointException(ErrorCode.CANCELLED, "the wait for a request was interrupted");
      }
      if (limit >= 0 && System.nanoTime() - start >= limit) {
        throw new FarpointException(ErrorCode.TIMED_OUT,
            "a request is still pending after " + timeout
                + ": is the peer progressing its worker?");
      }
      // Most waits are short; after that the core is better left to the peer. Nothing preempts a
      // virtual thread, and after a yield its carrier may pick it again, so it also parks in turns.
      if (idle == PARK_AFTER || (virtual && System.nanoTime() - turnStart > TURN_NANOS)) {
        LockSupport.parkNanos(50_000);
        turnStart = System.nanoTime();
      } else if (idle >= YIELD_AFTER) {
        Thread.yield();
      }
    }
    check();
    return this;
  }

  /** Ends a tag receive that has not matched, at the next progress. UCX cancels nothing else. */
  public void cancel() {
    if (!isDone()) worker.cancel(this, slot);
  }
}
