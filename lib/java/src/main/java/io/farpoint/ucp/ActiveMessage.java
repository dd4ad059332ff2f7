package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.ucp.Jni.Verb;
import java.nio.ByteBuffer;
import java.util.Objects;

/** Valid until its handler returns, unless it is kept. The requests that it starts go on. */
public final class ActiveMessage implements AutoCloseable {
  private final Worker worker;
  private final long size;
  private final boolean rendezvous;
  private long pointer;
  private Port.Child kept;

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
   * A message that outlives the handler, until it is closed, and cannot be replied to. The sender
   * of a rendezvous waits until then, or until it is received.
   */
  public ActiveMessage keep() {
    synchronized (worker.port) {
      Fields.Reader in = new Fields.Reader(Jni.keepActive(pointer()));
      long owner = in.number();
      ActiveMessage copy = new ActiveMessage(worker, in.number(), size, rendezvous);
      copy.kept = worker.port.new Child(worker.port.nextId(), owner, copy);
      return copy;
    }
  }

  /** Discards a kept message. */
  @Override
  public void close() {
    if (kept != null) kept.close();
  }

  /** A copy. */
  public byte[] header() {
    synchronized (worker.port) {
      return Jni.activeHeader(pointer());
    }
  }

  /** Of the payload. */
  public long size() {
    return size;
  }

  /** Whether the payload is still at the sender. If not, {@link #recv} ends at once. */
  public boolean isRendezvous() {
    return rendezvous;
  }

  /** Takes the payload, which is otherwise discarded. */
  public Request recv(ByteBuffer into, Request request) {
    int position = into.position();
    return recv(into, position, Checks.length(into, position, true), request);
  }

  /** <b>Unsafe:</b> the memory, the host's unless it is a rendezvous, must outlive the request. */
  public Request unsafeRecv(long address, long capacity, Request request) {
    return recv(null, address, Checks.size(capacity), request);
  }

  private Request recv(ByteBuffer into, long offset, long capacity, Request request) {
    synchronized (worker.port) {
      long message = pointer();
      int slot = worker.operations.reserve(request);
      int status = Jni.transfer(worker.port.pointer(), slot, Verb.RECV_ACTIVE.ordinal(), message,
          into, offset, capacity, 0, 0);
      return Operations.finish(
          worker.operations.posted(slot, status, request, into, null), request);
    }
  }

  /** Answers a message that was sent with {@code allowReply}. */
  public Request reply(int id, byte[] header, ByteBuffer payload, Request request) {
    Objects.requireNonNull(header);
    int position = payload.position();
    int length = Checks.length(payload, position, false);
    synchronized (worker.port) {
      long message = pointer();
      int slot = worker.operations.reserve(request);
      int status = Jni.sendActive(worker.port.pointer(), slot, 0, message, id, header, payload,
          position, length, Protocol.AUTOMATIC.ordinal(), false);
      return Operations.finish(
          worker.operations.posted(slot, status, request, payload, null), request);
    }
  }
}
