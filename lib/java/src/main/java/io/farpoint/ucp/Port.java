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
 * All that a worker owns natively, and the lock for it. It refers to none of the user's objects
 * but buffers, so it can end a worker that was leaked, and the buffers outlive that.
 */
final class Port {
  static final int MAILBOX_ENTRIES = 129;

  /** An endpoint, key, listener, client or claimed message. */
  final class Child {
    final long id;
    final WeakReference<Object> owner;
    /** Runs once the native object is gone. */
    Runnable afterwards;
    private final String kind;
    private long object;

    /** It is freed when {@code owner} is collected. */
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
      synchronized (Port.this) {
        if (object == 0) return;
        long freed = object;
        object = 0;
        children.remove(id);
        Runnable task = () -> {
          Library.free(freed);
          if (afterwards != null) afterwards.run();
          afterwards = null;
        };
        if (handlers == 0) {
          task.run();
        } else {
          postponed.add(task);
        }
      }
    }
  }

  final ByteBuffer mailbox =
      ByteBuffer.allocateDirect(MAILBOX_ENTRIES * Jni.EVENT).order(ByteOrder.nativeOrder());
  final TreeMap<Long, Child> children = new TreeMap<>();
  /** What the pending operations borrow, by slot. */
  Object[] borrowed = new Object[0];
  /** The depth of active message handlers. They run inside a native call, so nothing is freed. */
  int handlers;
  boolean sleeping;
  boolean open;
  /** Counts remote accesses, so that a key can tell whether a flush has covered its last one. */
  long clock;
  long flushed;

  private final Handle context;
  private final List<Runnable> postponed = new ArrayList<>();
  /** Lets {@code signal} go without the worker's lock. */
  private final Object signalLock = new Object();
  private long pointer;
  private long lastId;

  Port(Handle context) {
    this.context = context;
  }

  synchronized void open(Worker owner, byte[] options) {
    long parent = context.acquire();
    try {
      pointer = Jni.openWorker(parent, options, owner, mailbox, MAILBOX_ENTRIES);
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

  /** Frees what handlers have closed. */
  void catchUp() {
    while (!postponed.isEmpty()) postponed.remove(postponed.size() - 1).run();
  }

  /** Never inside a handler. False if it was closed already. */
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
    catchUp();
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
