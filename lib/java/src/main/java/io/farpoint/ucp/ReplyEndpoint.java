package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.internal.Checks;
import io.farpoint.ucp.Jni.Route;
import io.farpoint.ucp.Jni.Verb;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.Optional;

/**
 * The way back to the sender of an active message, for answering after the handler has returned.
 * All messages of one connection give the same object. It does not own the connection, so it need
 * not be closed. Once the connection has ended, every send fails with {@link #status}.
 */
public final class ReplyEndpoint {
  private final Worker worker;
  private final WorkerState.Child child;

  private ReplyEndpoint(Worker worker, long message) {
    WorkerState state = worker.state;
    long id = state.nextId();
    this.worker = worker;
    child = state.new Child(id, Jni.openReply(state.pointer(), message, id), this);
  }

  /** Call this with the worker's lock held. */
  static ReplyEndpoint of(Worker worker, long message) {
    WorkerState state = worker.state;
    WorkerState.Child known = state.children.get(Jni.findReply(state.pointer(), message));
    if (known != null && known.owner.get() instanceof ReplyEndpoint endpoint) return endpoint;
    return new ReplyEndpoint(worker, message);
  }

  /** Returns why the connection has ended, or empty if it is usable. */
  public Optional<ErrorCode> status() {
    worker.state.lock();
    try {
      if (!child.isOpen()) return Optional.of(ErrorCode.CLOSED);
      int code = Jni.replyStatus(child.pointer());
      return code == 0 ? Optional.empty() : Optional.of(ErrorCode.of(code));
    } finally {
      worker.state.unlock();
      Reference.reachabilityFence(this);
    }
  }

  /** Sends a tagged message, as {@link Endpoint#send(ByteBuffer, long, Request)} does. */
  public Request send(ByteBuffer from, long tag, Request request) {
    return keepAlive(worker.operations.transfer(Verb.SEND_REPLY, child, from, tag, 0, request));
  }

  /** <b>Unsafe:</b> the memory must stay valid until the operation has ended. */
  public Request unsafeSend(long address, long size, long tag, Request request) {
    return keepAlive(worker.operations.transfer(
        Verb.SEND_REPLY, child, null, address, Checks.size(size), tag, 0, request));
  }

  /** Sends an active message that cannot be answered, by the protocol that UCX chooses. */
  public Request sendActive(int id, byte[] header, ByteBuffer payload, Request request) {
    return sendActive(id, header, payload, Protocol.AUTOMATIC, false, request);
  }

  /** The header is copied. {@code allowReply} lets the peer's handler answer in turn. */
  public Request sendActive(int id, byte[] header, ByteBuffer payload, Protocol protocol,
      boolean allowReply, Request request) {
    int position = payload.position();
    return keepAlive(worker.operations.sendActive(Route.REPLY_ENDPOINT, child, id, header, payload,
        position, Checks.length(payload, position, false), protocol, allowReply, request));
  }

  /** <b>Unsafe:</b> the payload must stay valid until the operation has ended. */
  public Request unsafeSendActive(int id, byte[] header, long address, long size, Protocol protocol,
      boolean allowReply, Request request) {
    return keepAlive(worker.operations.sendActive(Route.REPLY_ENDPOINT, child, id, header, null,
        address, Checks.size(size), protocol, allowReply, request));
  }

  /** Keeps this from being collected, and so closed, in the middle of a call. */
  private Request keepAlive(Request request) {
    Reference.reachabilityFence(this);
    return request;
  }
}
