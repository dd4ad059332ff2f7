package io.farpoint;

import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import io.farpoint.internal.VirtualThreads;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;

/**
 * A native request as a future. It completes in two steps: {@code resolve} frees the request
 * without running user code, and {@code deliver} completes the future.
 */
final class Operation<T> extends CompletableFuture<T> {
  enum Kind {
    /** It may never complete, so closing the node cancels it. */
    WAIT,
    /** Closing the node lets it finish. */
    WORK,
    /** Like WORK, but it also reports earlier failures that the program ignored. */
    FLUSH
  }

  /** A thread that is blocked in the library checks for interrupts this often. */
  static final long SLICE = TimeUnit.MILLISECONDS.toNanos(20);
  private static final AtomicLong IDS = new AtomicLong();

  final long id = IDS.incrementAndGet();
  final Kind kind;
  /** Null for an operation of the node or a segment. */
  final Endpoint endpoint;
  final int notificationBytes;
  private final Node node;
  private final Handle request;
  private final Function<Fields.Reader, T> decoder;
  private final Object lock = new Object();
  private Object borrowed;
  /** Who is woken when this is resolved, or null if nobody is. */
  private List<Waiters> toWake;
  private T value;
  private Report report = Report.EMPTY;
  private FarpointException failure;
  private volatile boolean resolved;
  private volatile boolean seen;

  Operation(Node node, Endpoint endpoint, Kind kind, long request, Object borrowed,
      int notificationBytes, Function<Fields.Reader, T> decoder) {
    this.node = node;
    this.endpoint = endpoint;
    this.kind = kind;
    this.request = new Handle(request, "request", null);
    this.borrowed = borrowed;
    this.notificationBytes = notificationBytes;
    this.decoder = decoder;
  }

  /** The caller still holds the handle that it posted on, so a closing node finds this. */
  void start() {
    if (request.pointer() == 0) {
      finish();
      return;
    }
    long pointer = request.acquire();
    boolean watched;
    try {
      node.operations.add(this);
      // The library keeps this, and so its buffers and its node, reachable until it has ended.
      watched = Jni.watch(pointer, (Runnable) this::ended);
    } catch (FarpointException noCallbackThread) {
      Jni.cancel(pointer);
      Jni.await(pointer, Long.MAX_VALUE);
      watched = false;
    } finally {
      request.release();
    }
    // Nothing depends on it yet, so this runs none of the user's code.
    if (!watched) finish();
  }

  /** Called from native code, on a node's callback thread. */
  private void ended() {
    resolve();
    if (isDone()) return;
    try {
      node.executor.execute(this::deliver);
    } catch (RejectedExecutionException e) {
      deliver();
    }
  }

  /** Progresses the node for at most {@code nanos}, and returns true if the request is done. */
  boolean await(long nanos) {
    if (resolved || !request.tryAcquire()) return true;
    try {
      return Jni.await(request.pointer(), nanos);
    } finally {
      request.release();
    }
  }

  void requestCancel() {
    if (resolved || !request.tryAcquire()) return;
    try {
      Jni.cancel(request.pointer());
    } finally {
      request.release();
    }
  }

  /** Has a native queue yield {@code serial} once this has ended. */
  void addTo(long queue, long serial) {
    if (resolved || !request.tryAcquire()) {
      Jni.enqueue(queue, 0, serial);
      return;
    }
    try {
      Jni.enqueue(queue, request.pointer(), serial);
    } finally {
      request.release();
    }
  }

  /** Call this only after the request has completed. It runs none of the user's code. */
  Completion completion(long givenId) {
    seen = true;
    resolve();
    return new Completion(givenId, report, value, failure);
  }

  /** Call this only after the request has completed. */
  void resolve() {
    synchronized (lock) {
      if (resolved) return;
      try {
        if (request.pointer() != 0)
          report = Report.read(new Fields.Reader(Jni.report(request.pointer())));
        byte[] result = request.pointer() == 0 ? null : Jni.result(request.pointer());
        if (decoder != null) value = decoder.apply(new Fields.Reader(result));
      } catch (FarpointException e) {
        failure = e;
      }
      if (kind == Kind.FLUSH) {
        FarpointException earlier = node.operations.unseenFailure(this);
        if (failure == null) failure = earlier;
      }
      if (request.pointer() != 0) request.closeAndFree();
      borrowed = null;
      resolved = true;
      node.operations.remove(this);
      if (toWake != null) toWake.forEach(Waiters::wake);
      toWake = null;
    }
  }

  void wakeOnEnd(Waiters waiters) {
    synchronized (lock) {
      if (resolved) {
        waiters.wake();
        return;
      }
      if (toWake == null) toWake = new ArrayList<>(1);
      toWake.add(waiters);
    }
  }

  private void stopWaking(Waiters waiters) {
    synchronized (lock) {
      if (toWake != null) toWake.remove(waiters);
    }
  }

  Report report() {
    if (!await(0)) return Report.EMPTY;
    resolve();
    return report;
  }

  /** Returns the failure, unless the program has waited for this future or added a stage to it. */
  FarpointException unseenFailure() {
    return seen ? null : failure;
  }

  void deliver() {
    if (failure == null) {
      super.complete(value);
    } else if (failure.code() == ErrorCode.CANCELLED) {
      super.completeExceptionally(
          new CancellationException(failure.getMessage()).initCause(failure));
    } else {
      super.completeExceptionally(failure);
    }
  }

  private void finish() {
    resolve();
    deliver();
  }

  /**
   * Completes the future on this thread, unless {@code nanos} pass first or the thread is
   * interrupted. A platform thread progresses the node meanwhile, which saves waking two others.
   */
  private void finishWithin(long nanos) {
    if (isDone()) return;
    if (VirtualThreads.isCurrent()) {
      Waiters waiters = new Waiters();
      wakeOnEnd(waiters);
      try {
        if (waiters.await(() -> isDone() || await(0), nanos) && !isDone()) finish();
      } finally {
        stopWaking(waiters);
      }
      return;
    }
    long start = System.nanoTime();
    for (long left = nanos; !await(Math.min(left, SLICE));) {
      left = nanos - (System.nanoTime() - start);
      if (left <= 0 || isDone() || Thread.currentThread().isInterrupted()) return;
    }
    finish();
  }

  private void finishUninterruptibly() {
    seen = true;
    boolean interrupted = false;
    while (!isDone()) {
      finishWithin(Long.MAX_VALUE);
      if (!isDone()) interrupted |= Thread.interrupted();
    }
    if (interrupted) Thread.currentThread().interrupt();
  }

  @Override
  public T join() {
    finishUninterruptibly();
    return super.join();
  }

  @Override
  public T get() throws InterruptedException, ExecutionException {
    while (!isDone()) {
      if (Thread.interrupted()) throw new InterruptedException();
      seen = true;
      finishWithin(Long.MAX_VALUE);
    }
    seen = true;
    return super.get();
  }

  @Override
  public T get(long timeout, TimeUnit unit)
      throws InterruptedException, ExecutionException, TimeoutException {
    if (!isDone() && Thread.interrupted()) throw new InterruptedException();
    finishWithin(Math.max(0, unit.toNanos(timeout)));
    if (!isDone()) {
      if (Thread.interrupted()) throw new InterruptedException();
      throw new TimeoutException();
    }
    seen = true;
    return super.get();
  }

  /** Returns when the request has ended, so that its buffer is free. It may have succeeded. */
  @Override
  public boolean cancel(boolean mayInterruptIfRunning) {
    requestCancel();
    finishUninterruptibly();
    return isCancelled();
  }

  /** {@code orTimeout} calls this, and a receive must not stay posted afterwards. */
  @Override
  public boolean completeExceptionally(Throwable reason) {
    requestCancel();
    return super.completeExceptionally(reason);
  }

  /** CompletableFuture calls this for every dependent stage. */
  @Override
  public <U> CompletableFuture<U> newIncompleteFuture() {
    seen = true;
    return new CompletableFuture<>();
  }
}
