package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.ucp.Jni.Verb;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Locale;
import java.util.Objects;

/**
 * A worker's pending operations, and the callbacks that are due. Each operation has a numbered
 * slot, which native code also uses. Nothing is allocated except to add slots.
 */
final class Operations {
  private static final class Slot {
    Request request;
    /** Keeps an endpoint from being collected, and so closed, under its operation. */
    Object subject;
    /** For a flush, the arguments of {@link WorkerState#noteFlush}. Otherwise null and 0. */
    WorkerState.Child flushedEndpoint;
    long flushClock;
    boolean taken;
  }

  private final Worker worker;
  private final WorkerState state;
  /** Requests with a callback, and Runnables. */
  private final ArrayDeque<Object> due = new ArrayDeque<>();
  private Slot[] slots = new Slot[0];
  private int[] free = new int[0];
  private int freeCount;

  Operations(Worker worker, WorkerState state) {
    this.worker = worker;
    this.state = state;
  }

  static FarpointException failure(String what, int value) {
    ErrorCode code = ErrorCode.of(value);
    return new FarpointException(
        code, what + " failed: " + code.name().toLowerCase(Locale.ROOT).replace('_', ' '));
  }

  /** {@code target} is null for a receive on the worker itself. */
  Request transfer(Verb verb, WorkerState.Child target, ByteBuffer buffer, long tag, long mask,
      Request request) {
    int position = buffer.position();
    return transfer(verb, target, buffer, position, Checks.length(buffer, position, verb.writes()),
        tag, mask, request);
  }

  /** If {@code buffer} is null, {@code offset} is an address. */
  Request transfer(Verb verb, WorkerState.Child target, ByteBuffer buffer, long offset, long size,
      long tag, long mask, Request request) {
    boolean ended;
    state.lock();
    try {
      long object = target == null ? 0 : target.pointer();
      ended = post(verb, object, target, buffer, offset, size, tag, mask, request);
    } finally {
      state.unlock();
    }
    return finish(ended, request);
  }

  /** Call this with the lock held. It returns true if the operation has completed. */
  boolean post(Verb verb, long object, WorkerState.Child subject, ByteBuffer buffer, long offset,
      long size, long tag, long mask, Request request) {
    long pointer = state.pointer();
    Memory.Registration memory = Request.acquireMemory(request);
    try {
      int slot = reserve(request);
      int status = Jni.transfer(pointer, slot, verb.ordinal(), object, buffer, offset, size,
          Memory.pointer(memory), tag, mask);
      return posted(slot, status, request, buffer, subject);
    } finally {
      Memory.release(memory);
    }
  }

  Request transfer(Verb verb, WorkerState.Child target, ByteBuffer[] list, long tag, long mask,
      Request request) {
    if (list.length == 0) return transfer(verb, target, null, 0, 0, tag, mask, request);
    ByteBuffer[] pieces = new ByteBuffer[list.length];
    for (int i = 0; i < pieces.length; i++) {
      pieces[i] = list[i].slice();
      Checks.length(pieces[i], 0, verb.writes());
    }
    boolean ended;
    Memory.Registration memory = null;
    state.lock();
    try {
      memory = Request.acquireMemory(request);
      long pointer = state.pointer();
      long object = target == null ? 0 : target.pointer();
      int slot = reserve(request);
      for (int i = 0; i < pieces.length; i++) {
        Jni.gather(pointer, slot, i, pieces[i], pieces[i].capacity());
      }
      int status = Jni.transfer(
          pointer, slot, verb.ordinal(), object, null, 0, -1, Memory.pointer(memory), tag, mask);
      ended = posted(slot, status, request, pieces, target);
    } finally {
      state.unlock();
      Memory.release(memory);
    }
    return finish(ended, request);
  }

  /** Call this with the lock held. It returns the status of the native call. */
  int putOrGet(boolean put, WorkerState.Child endpoint, ByteBuffer buffer, long offset, long size,
      long address, long key, Request request) {
    long pointer = state.pointer();
    long object = endpoint.pointer();
    Memory.Registration memory = Request.acquireMemory(request);
    try {
      long local = Memory.pointer(memory);
      int slot = reserve(request);
      int status = put ? Jni.put(pointer, slot, object, buffer, offset, size, local, address, key)
                       : Jni.get(pointer, slot, object, buffer, offset, size, local, address, key);
      posted(slot, status, request, buffer, endpoint);
      return status;
    } finally {
      Memory.release(memory);
    }
  }

  /** {@code sender} gives the native object of that route. It is asked with the lock held. */
  Request sendActive(Jni.Route route, WorkerState.Native sender, int id, byte[] header,
      ByteBuffer payload, long offset, long size, Protocol protocol, boolean allowReply,
      Request request) {
    Objects.requireNonNull(header);
    int how = protocol.ordinal();
    boolean ended;
    Memory.Registration memory = null;
    state.lock();
    try {
      memory = Request.acquireMemory(request);
      long object = sender.pointer();
      long pointer = state.pointer();
      int slot = reserve(request);
      int status = Jni.sendActive(pointer, slot, route.ordinal(), object, id, header, payload,
          offset, size, Memory.pointer(memory), how, allowReply);
      ended = posted(
          slot, status, request, payload, sender instanceof WorkerState.Child child ? child : null);
    } finally {
      state.unlock();
      Memory.release(memory);
    }
    return finish(ended, request);
  }

  /** If {@code endpoint} is null, this flushes the worker. */
  Request flush(WorkerState.Child endpoint, Request request) {
    boolean ended;
    state.lock();
    try {
      long pointer = state.pointer();
      long object = endpoint == null ? 0 : endpoint.pointer();
      int slot = reserve(request);
      int status = Jni.flush(pointer, slot, object);
      if (status == 0) state.noteFlush(endpoint, state.clock);
      if (status == Jni.PENDING) {
        slots[slot].flushedEndpoint = endpoint;
        slots[slot].flushClock = state.clock;
      }
      ended = posted(slot, status, request, null, endpoint);
    } finally {
      state.unlock();
    }
    return finish(ended, request);
  }

  /** Reserves a slot before the native call, because a handler may post during that call. */
  int reserve(Request request) {
    if (request != null && !request.isDone()) {
      throw Checks.invalid("this request is still pending; use another");
    }
    if (freeCount == 0) grow();
    return free[--freeCount];
  }

  private void grow() {
    int before = slots.length;
    int size = Math.max(64, 2 * before);
    Slot[] more = Arrays.copyOf(slots, size);
    for (int slot = before; slot < size; slot++) more[slot] = new Slot();
    state.borrowed = Arrays.copyOf(state.borrowed, size);
    free = new int[size];
    slots = more;
    for (int slot = size - 1; slot >= before; slot--) free[freeCount++] = slot;
  }

  /** Records a native call's status, and returns true if the operation has completed. */
  boolean posted(
      int index, int status, Request request, Object borrowed, WorkerState.Child subject) {
    if (status == Jni.PENDING) {
      begin(index, request, borrowed, subject);
      return false;
    }
    Reference.reachabilityFence(borrowed);
    free[freeCount++] = index;
    if (status != 0) {
      failAtOnce(status, request);
    } else if (request != null) {
      request.end(null, state.events.getLong(Jni.TAG), state.events.getLong(Jni.VALUE));
    }
    return true;
  }

  private void begin(int index, Request request, Object borrowed, WorkerState.Child subject) {
    Slot slot = slots[index];
    state.borrowed[index] = borrowed;
    slot.request = request;
    slot.subject = subject == null ? null : subject.owner.get();
    slot.taken = true;
    if (request != null) request.begin(worker, index);
    if (state.sleeping) state.signal();
  }

  private void failAtOnce(int status, Request request) {
    FarpointException error = new FarpointException(
        ErrorCode.of(status), new Fields.Reader(Jni.lastError(state.pointer())).text());
    if (request == null) throw error;
    request.end(error, 0, 0);
  }

  /** Runs the callback of a completed request. Call this after releasing the lock. */
  static Request finish(boolean ended, Request request) {
    if (ended && request != null && request.callback != null) request.callback.accept(request);
    return request;
  }

  void end(int index, int status, long tag, long value) {
    Slot slot = slots[index];
    Request request = slot.request;
    state.borrowed[index] = null;
    slot.request = null;
    slot.subject = null;
    slot.taken = false;
    if (slot.flushClock != 0 && status == 0) state.noteFlush(slot.flushedEndpoint, slot.flushClock);
    slot.flushedEndpoint = null;
    slot.flushClock = 0;
    free[freeCount++] = index;
    if (request == null) return;
    request.end(status == 0 ? null : failure("an operation", status), tag, value);
    if (request.callback != null) due.add(request);
  }

  void cancelAll() {
    for (int index = 0; index < slots.length; index++) {
      if (slots[index].taken) end(index, ErrorCode.CANCELLED.ordinal() + 1, 0, 0);
    }
  }

  boolean holds(int slot, Request request) {
    return slot < slots.length && slots[slot].request == request;
  }

  void later(Runnable task) {
    due.add(task);
  }

  int dueCount() {
    return due.size();
  }

  /** Call this without the lock. If a callback throws, the others wait for the next call. */
  void runDue(int most) {
    for (int i = 0; i < most; i++) {
      Object next;
      state.lock();
      try {
        next = due.poll();
      } finally {
        state.unlock();
      }
      if (next instanceof Request request) {
        request.callback.accept(request);
      } else if (next != null) {
        ((Runnable) next).run();
      }
    }
  }
}
