package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.ucp.Jni.Route;
import io.farpoint.ucp.Jni.Verb;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;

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
   * Returns a message that is valid until it is closed. The sender of a rendezvous waits until it
   * is received or closed. To answer later, take the {@link #replyEndpoint} of the original.
   */
  public ActiveMessage keep() {
    worker.state.lock();
    try {
      Fields.Reader in = new Fields.Reader(Jni.keepActive(pointer()));
      long owner = in.number();
      ActiveMessage copy = new ActiveMessage(worker, in.number(), size, rendezvous);
      copy.kept = worker.state.new Child(owner, copy);
      return copy;
    } finally {
      worker.state.unlock();
    }
  }

  /** Discards a kept message. */
  @Override
  public void close() {
    if (kept != null) kept.close();
  }

  /** Returns a copy of the header. */
  public byte[] header() {
    worker.state.lock();
    try {
      return Jni.activeHeader(pointer());
    } finally {
      worker.state.unlock();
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
    if (!rendezvous) Request.requireHostMemory(request);
    boolean ended;
    worker.state.lock();
    try {
      ended = worker.operations.post(
          Verb.RECV_ACTIVE, pointer(), null, into, offset, capacity, 0, 0, request);
    } finally {
      worker.state.unlock();
      Reference.reachabilityFence(this);
    }
    return Operations.finish(ended, request);
  }

  /** Answers, from the handler, a message that was sent with {@code allowReply}. */
  public Request reply(int id, byte[] header, ByteBuffer payload, Request request) {
    int position = payload.position();
    return worker.operations.sendActive(Route.MESSAGE, this::pointer, id, header, payload, position,
        Checks.length(payload, position, false), Protocol.AUTOMATIC, false, request);
  }

  /**
   * Returns an endpoint for answering later. Call it in the handler. It throws {@code
   * INVALID_ARGUMENT} if the message was sent without {@code allowReply}, or is a kept one.
   */
  public ReplyEndpoint replyEndpoint() {
    worker.state.lock();
    try {
      return ReplyEndpoint.of(worker, pointer());
    } finally {
      worker.state.unlock();
    }
  }
}
