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

/**
 * A worker's pending operations, and the callbacks that are due. Each operation has a numbered
 * slot, which native code also uses. Nothing is allocated except to add slots.
 */
final class Operations {
  private static final class Slot {
    Request request;
    /** Keeps an endpoint from being collected, and so closed, under its operation. */
    Object subject;
    Runnable onSuccess;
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
    synchronized (state) {
      long object = target == null ? 0 : target.pointer();
      ended = post(verb, object, target, buffer, offset, size, tag, mask, request);
    }
    return finish(ended, request);
  }

  /** Call this with the lock held. It returns true if the operation has completed. */
  boolean post(Verb verb, long object, WorkerState.Child subject, ByteBuffer buffer, long offset,
      long size, long first, long second, Request request) {
    long pointer = state.pointer();
    int slot = reserve(request);
    int status =
        Jni.transfer(pointer, slot, verb.ordinal(), object, buffer, offset, size, first, second);
    return posted(slot, status, request, buffer, subject);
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
    synchronized (state) {
      long pointer = state.pointer();
      long object = target == null ? 0 : target.pointer();
      int slot = reserve(request);
      for (int i = 0; i < pieces.length; i++) {
        Jni.gather(pointer, slot, i, pieces[i], pieces[i].capacity());
      }
      int status = Jni.transfer(pointer, slot, verb.ordinal(), object, null, 0, -1, tag, mask);
      ended = posted(slot, status, request, pieces, target);
    }
    return finish(ended, request);
  }

  /** If {@code endpoint} is null, this flushes the worker. */
  Request flush(WorkerState.Child endpoint, Request request) {
    boolean ended;
    synchronized (state) {
      long pointer = state.pointer();
      long object = endpoint == null ? 0 : endpoint.pointer();
      int slot = reserve(request);
      long clock = state.clock;
      slots[slot].onSuccess = endpoint == null ? ()
          -> state.flushed = Math.max(state.flushed, clock)
          : () -> endpoint.clock = Math.max(endpoint.clock, clock);
      ended = posted(slot, Jni.flush(pointer, slot, object), request, null, endpoint);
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
      Slot slot = slots[index];
      state.borrowed[index] = borrowed;
      slot.request = request;
      slot.subject = subject == null ? null : subject.owner.get();
      slot.taken = true;
      if (request != null) request.begin(worker, index);
      if (state.sleeping) state.signal();
      return false;
    }
    Reference.reachabilityFence(borrowed);
    release(index, status);
    FarpointException error = status == 0
        ? null
        : new FarpointException(
            ErrorCode.of(status), new Fields.Reader(Jni.lastError(state.pointer())).text());
    if (request != null) {
      request.end(error, state.events.getLong(Jni.TAG), state.events.getLong(Jni.VALUE));
    } else if (error != null) {
      throw error;
    }
    return true;
  }

  /** Runs the callback of a completed request. Call this after releasing the lock. */
  static Request finish(boolean ended, Request request) {
    if (ended && request != null && request.callback != null) request.callback.accept(request);
    return request;
  }

  private void release(int index, int status) {
    Slot slot = slots[index];
    if (slot.onSuccess != null && status == 0) slot.onSuccess.run();
    slot.onSuccess = null;
    free[freeCount++] = index;
  }

  void end(int index, int status, long tag, long value) {
    Slot slot = slots[index];
    Request request = slot.request;
    state.borrowed[index] = null;
    slot.request = null;
    slot.subject = null;
    slot.taken = false;
    release(index, status);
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
      synchronized (state) {
        next = due.poll();
      }
      if (next instanceof Request request) {
        request.callback.accept(request);
      } else if (next != null) {
        ((Runnable) next).run();
      }
    }
  }
}
