package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.ucp.Jni.Verb;
import java.nio.ByteBuffer;
import java.util.Objects;

/** An incoming active message. It is valid until its handler returns, unless it is kept. */
public final class ActiveMessage implements AutoCloseable {
  private final Worker worker;
  private final long size;
  private final boolean rendezvous;
  private long pointer;
  private WorkerState.Child kept;

  ActiveMessage(Worker worker, long pointer, long size, boolean rendezvous) {
    this.worker = worker;
    this.pointer = pointer;
    this.size = size;
    this.rendezvous = rendezvous;
  }

  void expire() {
    pointer = 0;
  }

  private long pointer() {
    if (kept != null) kept.pointer();
    if (pointer != 0) return pointer;
    throw new FarpointException(
        ErrorCode.CLOSED, "an active message is valid only until its handler returns");
  }

  /**
   * Returns a message that is valid until it is closed, but cannot be replied to. The sender of a
   * rendezvous waits until it is received or closed.
   */
  public ActiveMessage keep() {
    synchronized (worker.state) {
      Fields.Reader in = new Fields.Reader(Jni.keepActive(pointer()));
      long owner = in.number();
      ActiveMessage copy = new ActiveMessage(worker, in.number(), size, rendezvous);
      copy.kept = worker.state.new Child(owner, copy);
      return copy;
    }
  }

  /** Discards a kept message. */
  @Override
  public void close() {
    if (kept != null) kept.close();
  }

  /** Returns a copy of the header. */
  public byte[] header() {
    synchronized (worker.state) {
      return Jni.activeHeader(pointer());
    }
  }

  /** Returns the size of the payload. */
  public long size() {
    return size;
  }

  /** Whether the payload is still at the sender. If not, {@link #recv} ends at once. */
  public boolean isRendezvous() {
    return rendezvous;
  }

  /** Receives the payload. A payload that nobody receives is discarded. */
  public Request recv(ByteBuffer into, Request request) {
    int position = into.position();
    return recv(into, position, Checks.length(into, position, true), request);
  }

  /** <b>Unsafe:</b> the memory must outlive the request. An eager payload needs host memory. */
  public Request unsafeRecv(long address, long capacity, Request request) {
    return recv(null, address, Checks.size(capacity), request);
  }

  private Request recv(ByteBuffer into, long offset, long capacity, Request request) {
    synchronized (worker.state) {
      boolean ended = worker.operations.post(
          Verb.RECV_ACTIVE, pointer(), null, into, offset, capacity, 0, 0, request);
      return Operations.finish(ended, request);
    }
  }

  /** Answers a message that was sent with {@code allowReply}. */
  public Request reply(int id, byte[] header, ByteBuffer payload, Request request) {
    Objects.requireNonNull(header);
    int position = payload.position();
    int length = Checks.length(payload, position, false);
    synchronized (worker.state) {
      long message = pointer();
      int slot = worker.operations.reserve(request);
      int status = Jni.sendActive(worker.state.pointer(), slot, 0, message, id, header, payload,
          position, length, Protocol.AUTOMATIC.ordinal(), false);
      return Operations.finish(
          worker.operations.posted(slot, status, request, payload, null), request);
    }
  }
}
