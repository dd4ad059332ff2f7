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
import java.util.function.LongConsumer;

/**
 * A worker's pending operations, each in a numbered slot that native code knows too, and the
 * callbacks that are due. It allocates only to grow.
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
  private final Port port;
  /** Requests with a callback, and Runnables. */
  private final ArrayDeque<Object> due = new ArrayDeque<>();
  private Slot[] slots = new Slot[0];
  private int[] free = new int[0];
  private int freeCount;

  Operations(Worker worker, Port port) {
    this.worker = worker;
    this.port = port;
  }

  static FarpointException failure(String what, int value) {
    ErrorCode code = ErrorCode.of(value);
    return new FarpointException(
        code, what + " failed: " + code.name().toLowerCase(Locale.ROOT).replace('_', ' '));
  }

  /** Takes the lock. {@code target} is null for a receive on the worker itself. */
  Request transfer(
      Verb verb, Port.Child target, ByteBuffer buffer, long tag, long mask, Request request) {
    int position = buffer.position();
    return transfer(verb, target, buffer, position, Checks.length(buffer, position, verb.writes()),
        tag, mask, request);
  }

  /** Takes the lock. Without a buffer, {@code offset} is an address. */
  Request transfer(Verb verb, Port.Child target, ByteBuffer buffer, long offset, long size,
      long tag, long mask, Request request) {
    boolean ended;
    synchronized (port) {
      long pointer = port.pointer();
      long object = target == null ? 0 : target.pointer();
      int slot = reserve(request);
      int status =
          Jni.transfer(pointer, slot, verb.ordinal(), object, buffer, offset, size, tag, mask);
      ended = posted(slot, status, request, buffer, target);
    }
    return finish(ended, request);
  }

  /** Takes the lock. */
  Request transfer(
      Verb verb, Port.Child target, ByteBuffer[] list, long tag, long mask, Request request) {
    if (list.length == 0) return transfer(verb, target, null, 0, 0, tag, mask, request);
    ByteBuffer[] pieces = new ByteBuffer[list.length];
    for (int i = 0; i < pieces.length; i++) {
      pieces[i] = list[i].slice();
      Checks.length(pieces[i], 0, verb.writes());
    }
    boolean ended;
    synchronized (port) {
      long pointer = port.pointer();
      long object = target == null ? 0 : target.pointer();
      int slot = reserve(request);
      for (int i = 0; i < pieces.length; i++) {
        Jni.gather(pointer, slot, i, pieces[i], 0, pieces[i].capacity());
      }
      int status = Jni.transfer(pointer, slot, verb.ordinal(), object, null, 0, -1, tag, mask);
      ended = posted(slot, status, request, pieces, target);
    }
    return finish(ended, request);
  }

  /** Takes the lock. Without an endpoint it flushes the worker. */
  Request flush(Port.Child endpoint, LongConsumer onFlushed, Request request) {
    boolean ended;
    synchronized (port) {
      long pointer = port.pointer();
      long object = endpoint == null ? 0 : endpoint.pointer();
      int slot = reserve(request);
      long clock = port.clock;
      slots[slot].onSuccess = () -> onFlushed.accept(clock);
      ended = posted(slot, Jni.flush(pointer, slot, object), request, null, endpoint);
    }
    return finish(ended, request);
  }

  /** Comes before the native call, in which a handler may post too. */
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
    port.borrowed = Arrays.copyOf(port.borrowed, size);
    free = new int[size];
    slots = more;
    for (int slot = size - 1; slot >= before; slot--) free[freeCount++] = slot;
  }

  /** Takes a native call's status, and tells whether the operation has ended. */
  boolean posted(int index, int status, Request request, Object borrowed, Port.Child subject) {
    if (status == Jni.PENDING) {
      Slot slot = slots[index];
      port.borrowed[index] = borrowed;
      slot.request = request;
      slot.subject = subject == null ? null : subject.owner.get();
      slot.taken = true;
      if (request != null) request.begin(worker, index);
      if (port.sleeping) port.signal();
      return false;
    }
    Reference.reachabilityFence(borrowed);
    release(index, status);
    FarpointException error = status == 0
        ? null
        : new FarpointException(
            ErrorCode.of(status), new Fields.Reader(Jni.refusal(port.pointer())).text());
    if (request != null) {
      request.end(error, port.mailbox.getLong(Jni.TAG), port.mailbox.getLong(Jni.VALUE));
    } else if (error != null) {
      throw error;
    }
    return true;
  }

  /** After the lock is dropped. */
  static Request finish(boolean ended, Request request) {
    if (ended && request != null && request.callback != null) request.callback.accept(request);
    return request;
  }

  private void release(int index, int status) {
    Slot slot = slots[index];
    if (slot.onSuccess != null) {
      if (status == 0) slot.onSuccess.run();
      slot.onSuccess = null;
    }
    free[freeCount++] = index;
  }

  void end(int index, int status, long tag, long value) {
    Slot slot = slots[index];
    Request request = slot.request;
    port.borrowed[index] = null;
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

  /** Without the lock. If a callback throws, the others wait for the next call. */
  void runDue(int most) {
    for (int i = 0; i < most; i++) {
      Object next;
      synchronized (port) {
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
