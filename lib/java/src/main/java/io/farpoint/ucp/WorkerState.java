package io.farpoint.ucp;

import io.farpoint.internal.Handle;
import io.farpoint.internal.Library;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.TreeMap;

/**
 * A worker's native objects, and their lock. It refers to no user object except buffers, so the
 * cleaner can close a leaked worker while its buffers are still alive.
 */
final class WorkerState {
  static final int EVENT_COUNT = 129;

  /** An endpoint, key, listener, client or claimed message. */
  final class Child {
    private final long id;
    final WeakReference<Object> owner;
    /** Runs once the native object is gone. */
    Runnable afterwards;
    /** The worker's clock at a key's last use, or at the start of an endpoint's last good flush. */
    long clock;
    private final String kind;
    private long object;

    Child(long object, Object owner) {
      this(nextId(), object, owner);
    }

    /** The native object is freed when {@code owner} is collected. */
    Child(long id, long object, Object owner) {
      this.id = id;
      this.object = object;
      this.owner = new WeakReference<>(owner);
      kind = owner.getClass().getSimpleName();
      children.put(id, this);
      Library.CLEANER.register(owner, this::close);
    }

    boolean isOpen() {
      return object != 0 && open;
    }

    long pointer() {
      if (!isOpen()) throw Handle.closed(object != 0 ? "Worker" : kind);
      return object;
    }

    void close() {
      synchronized (WorkerState.this) {
        if (object == 0) return;
        long freed = object;
        object = 0;
        children.remove(id);
        closed.add(() -> {
          Library.free(freed);
          if (afterwards != null) afterwards.run();
          afterwards = null;
        });
        if (handlers == 0) freeClosed();
      }
    }
  }

  final ByteBuffer events =
      ByteBuffer.allocateDirect(EVENT_COUNT * Jni.EVENT).order(ByteOrder.nativeOrder());
  final TreeMap<Long, Child> children = new TreeMap<>();
  /** What the pending operations borrow, by slot. */
  Object[] borrowed = new Object[0];
  /** The number of running active message handlers. Nothing is freed while one runs in UCX. */
  int handlers;
  boolean sleeping;
  boolean open;
  /** Counts remote accesses, so that a key can tell whether a flush has covered its last one. */
  long clock;
  long flushed;

  private final Handle context;
  private final List<Runnable> closed = new ArrayList<>();
  /** Lets {@code signal} go without the worker's lock. */
  private final Object signalLock = new Object();
  private long pointer;
  private long lastId;

  WorkerState(Handle context) {
    this.context = context;
  }

  synchronized void open(Worker owner, byte[] options) {
    long parent = context.acquire();
    try {
      pointer = Jni.openWorker(parent, options, owner, events, EVENT_COUNT);
      open = true;
    } finally {
      if (!open) context.release();
    }
  }

  long pointer() {
    if (!open) throw Handle.closed("Worker");
    return pointer;
  }

  long nextId() {
    return ++lastId;
  }

  void signal() {
    if (!trySignal()) throw Handle.closed("Worker");
  }

  boolean trySignal() {
    synchronized (signalLock) {
      if (pointer != 0) Jni.signal(pointer);
      return pointer != 0;
    }
  }

  /** Frees the children that have been closed. */
  void freeClosed() {
    while (!closed.isEmpty()) closed.remove(closed.size() - 1).run();
  }

  /** Returns false if the worker was closed already. Never call this inside a handler. */
  synchronized boolean close() {
    if (!open) return false;
    open = false;
    boolean interrupted = false;
    while (sleeping) {
      trySignal();
      try {
        wait();
      } catch (InterruptedException e) {
        interrupted = true;
      }
    }
    if (interrupted) Thread.currentThread().interrupt();
    freeClosed();
    while (!children.isEmpty()) children.lastEntry().getValue().close();
    long freed = pointer;
    synchronized (signalLock) {
      pointer = 0;
    }
    Library.free(freed);
    Arrays.fill(borrowed, null);
    context.release();
    return true;
  }
}
