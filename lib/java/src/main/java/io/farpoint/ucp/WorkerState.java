package io.farpoint.ucp;

import io.farpoint.internal.Handle;
import io.farpoint.internal.Library;
import java.lang.ref.Cleaner;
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
final class WorkerState extends BiasedLock {
  static final int EVENT_COUNT = 129;

  /** Something of the worker that has a native object. */
  interface Native {
    /** Returns the object, or throws {@code CLOSED}. Call it with the lock held. */
    long pointer();
  }

  /** An endpoint, key, listener, client, or a message that was claimed or kept. */
  final class Child implements Native {
    private final long id;
    final WeakReference<Object> owner;
    /** Runs once the native object is gone. */
    Runnable afterwards;
    /** The worker's clock at a key's last use, or at the start of an endpoint's last good flush. */
    long clock;
    private final String kind;
    private final Cleaner.Cleanable cleanable;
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
      cleanable = Library.CLEANER.register(owner, this::close);
    }

    boolean isOpen() {
      return object != 0 && open;
    }

    @Override
    public long pointer() {
      if (!isOpen()) throw Handle.closed(object != 0 ? "Worker" : kind);
      return object;
    }

    void close() {
      lock();
      try {
        if (object == 0) return;
        long freed = object;
        object = 0;
        children.remove(id);
        cleanable.clean();
        closed.add(() -> {
          Library.free(freed);
          if (afterwards != null) afterwards.run();
          afterwards = null;
        });
        if (handlers == 0) freeClosed();
      } finally {
        unlock();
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
  /** It is set under the lock, and cleared without it. */
  volatile boolean sleeping;
  boolean open;
  /** Counts remote accesses, so that a key can tell whether a flush has covered its last one. */
  long clock;
  /** The clock at the last fence. */
  long fenced;
  /** The clock at the start of the last good flush of the whole worker. */
  private long flushed;

  private final Handle context;
  private final List<Runnable> closed = new ArrayList<>();
  /** Lets {@code signal} go without the worker's lock. */
  private final Object signalLock = new Object();
  private Cleaner.Cleanable cleanable;
  private long pointer;
  private long lastId;

  WorkerState(Handle context) {
    this.context = context;
  }

  void open(Worker owner, byte[] options) {
    long parent = context.acquire();
    lock();
    try {
      pointer = Jni.openWorker(parent, options, owner, events, EVENT_COUNT);
      open = true;
      cleanable = Library.CLEANER.register(owner, this::close);
    } finally {
      if (!open) context.release();
      unlock();
    }
  }

  long pointer() {
    if (!open) throw Handle.closed("Worker");
    return pointer;
  }

  /** Notes that a flush has succeeded, which began at {@code start}. Null means every endpoint. */
  void noteFlush(Child endpoint, long start) {
    if (endpoint == null) {
      flushed = Math.max(flushed, start);
    } else {
      endpoint.clock = Math.max(endpoint.clock, start);
    }
  }

  /** Whether a flush has covered the endpoint's accesses up to that time of the clock. */
  boolean isFlushed(Child endpoint, long time) {
    return time <= flushed || time <= endpoint.clock;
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
  boolean close() {
    lock();
    try {
      if (!open) return false;
      open = false;
      cleanable.clean();
      if (sleeping) trySignal();
      for (long round = 0; sleeping; round++) pause(round);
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
    } finally {
      unlock();
    }
  }
}
