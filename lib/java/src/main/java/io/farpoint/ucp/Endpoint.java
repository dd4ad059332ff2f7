package io.farpoint.ucp;

import io.farpoint.Atomic;
import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.ucp.Jni.Route;
import io.farpoint.ucp.Jni.Verb;
import java.lang.ref.Reference;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.BiConsumer;

/**
 * A connection to one peer. A buffer is kept reachable until its operation completes. A null
 * request makes an operation implicit: it throws if it fails at once, and is complete after the
 * next flush.
 */
public final class Endpoint implements AutoCloseable {
  private static final boolean PUT = true;
  private static final boolean GET = false;

  final Worker worker;
  final WorkerState.Child child;
  private final WorkerState state;
  private final Operations operations;

  private final boolean handlesErrors;
  private final BiConsumer<Endpoint, FarpointException> onError;
  private boolean hasFailed;

  /** Exactly one of {@code address}, {@code socket} and {@code client} is not null. */
  Endpoint(Worker worker, EndpointOptions options, byte[] address, InetSocketAddress socket,
      WorkerState.Child client) {
    this.worker = worker;
    state = worker.state;
    operations = worker.operations;
    handlesErrors = options.peerErrorHandling;
    onError = options.onError;
    Fields.Writer fields = options.write(new Fields.Writer().flag(handlesErrors));
    if (socket != null) Listener.write(fields, socket);
    state.lock();
    try {
      long id = state.nextId();
      long made = Jni.connect(
          state.pointer(), id, fields.finish(), address, client == null ? 0 : client.pointer());
      child = state.new Child(id, made, this);
      if (state.sleeping) state.signal();
    } finally {
      state.unlock();
    }
  }

  /** Call this with the lock held. */
  void failed(int code) {
    hasFailed = true;
    operations.later(() -> reportFailure(code));
  }

  private void reportFailure(int code) {
    state.lock();
    try {
      if (!child.isOpen()) return;
    } finally {
      state.unlock();
    }
    onError.accept(this, Operations.failure("the connection", code));
  }

  /** Returns why the endpoint is unusable, such as {@code CLOSED}, or empty if it is usable. */
  public Optional<ErrorCode> status() {
    state.lock();
    try {
      if (!child.isOpen()) return Optional.of(ErrorCode.CLOSED);
      int code = Jni.status(child.pointer());
      return code == 0 ? Optional.empty() : Optional.of(ErrorCode.of(code));
    } finally {
      state.unlock();
    }
  }

  /** Lists the transports that carry data. The list is final once a flush has completed. */
  public List<String> transports() {
    state.lock();
    try {
      return new Fields.Reader(Jni.transports(child.pointer())).list(Fields.Reader::text);
    } finally {
      state.unlock();
    }
  }

  /** The two ends of a connection that was made through a {@link Listener}. */
  public record SocketAddresses(InetSocketAddress local, InetSocketAddress remote) {}

  /** The result is empty unless the endpoint was made through a listener and is connected. */
  public Optional<SocketAddresses> socketAddresses() {
    state.lock();
    try {
      Fields.Reader in = new Fields.Reader(Jni.socketAddresses(child.pointer()));
      if (!in.flag()) return Optional.empty();
      return Optional.of(new SocketAddresses(Listener.read(in), Listener.read(in)));
    } finally {
      state.unlock();
    }
  }

  /** Unpacks the result of {@link Memory#pack}. The key refuses accesses outside that memory. */
  public RemoteKey unpack(ByteBuffer packed) {
    Fields.Reader in = new Fields.Reader(Checksummed.KEY.unwrap(packed));
    byte[] key = in.bytes();
    long address = in.number();
    long size = in.number();
    boolean readOnly = in.flag();
    Memory.Registration local =
        in.number() == Memory.PROCESS ? Memory.acquirePacked(in.number()) : null;
    try {
      return unpack(key, address, size, readOnly, local);
    } catch (FarpointException e) {
      Memory.release(local);
      throw e;
    }
  }

  /** <b>Unsafe:</b> takes UCX's bare key, whose bytes UCX trusts, and the range that it covers. */
  public RemoteKey unsafeUnpack(ByteBuffer rawKey, long address, long size) {
    return unpack(Checksummed.remaining(rawKey), address, size, false, null);
  }

  private RemoteKey unpack(
      byte[] key, long address, long size, boolean readOnly, Memory.Registration local) {
    state.lock();
    try {
      return new RemoteKey(
          this, Jni.unpack(child.pointer(), key, address, size), address, size, readOnly, local);
    } finally {
      state.unlock();
    }
  }

  public Request put(ByteBuffer from, long address, RemoteKey key) {
    return put(from, address, key, new Request());
  }

  /** Completes when the source may be reused. A flush makes the data visible at the target. */
  public Request put(ByteBuffer from, long address, RemoteKey key, Request request) {
    int position = from.position();
    return copy(PUT, from, position, Checks.length(from, position, false), address, key, request);
  }

  /** A put without a request. The source stays in use until the next flush has completed. */
  public void putImplicit(ByteBuffer from, long address, RemoteKey key) {
    put(from, address, key, null);
  }

  public Request get(ByteBuffer into, long address, RemoteKey key) {
    return get(into, address, key, new Request());
  }

  /** Completes when the data is in the buffer. */
  public Request get(ByteBuffer into, long address, RemoteKey key, Request request) {
    int position = into.position();
    return copy(GET, into, position, Checks.length(into, position, true), address, key, request);
  }

  /** A get without a request. The data is in the buffer when the next flush has completed. */
  public void getImplicit(ByteBuffer into, long address, RemoteKey key) {
    get(into, address, key, null);
  }

  /** <b>Unsafe:</b> the local memory must stay valid until the operation has ended. */
  public Request unsafePut(long local, long size, long address, RemoteKey key, Request request) {
    return copy(PUT, null, local, Checks.size(size), address, key, request);
  }

  /** <b>Unsafe:</b> the local memory must stay valid until the operation has ended. */
  public Request unsafeGet(long local, long size, long address, RemoteKey key, Request request) {
    return copy(GET, null, local, Checks.size(size), address, key, request);
  }

  /** If {@code buffer} is null, {@code offset} is an address. */
  private Request copy(boolean put, ByteBuffer buffer, long offset, long size, long address,
      RemoteKey key, Request request) {
    boolean ended = true;
    state.lock();
    try {
      child.pointer();
      long remote = key.use(this, put);
      if (buffer != null && mayBypassUcx(request)
          && key.tryCopy(put, buffer, (int) offset, (int) size, address)) {
        if (request != null) request.end(null, 0, 0);
      } else {
        int status =
            operations.putOrGet(put, child, buffer, offset, size, address, remote, request);
        if (status == 0) key.completedAtOnce();
        ended = status != Jni.PENDING;
      }
    } finally {
      state.unlock();
    }
    Reference.reachabilityFence(key);
    return Operations.finish(ended, request);
  }

  /** Only UCX can keep an access behind a fence, and report a failure or a wrong request. */
  private boolean mayBypassUcx(Request request) {
    return !hasFailed && state.isFlushed(child, state.fenced)
        && (request == null || (request.isDone() && !request.namesMemory()));
  }

  /** With error handling, UCX avoids shared memory so that it notices a dead peer. */
  boolean isPlainSharedMemory() {
    return !handlesErrors && !Collections.disjoint(transports(), Set.of("posix", "sysv", "xpmem"));
  }

  /** Performs an atomic without fetching. Like a put, it is visible after a flush. */
  public Request apply(Atomic atomic, long address, RemoteKey key, Request request) {
    return atomic(false, atomic, address, key, request);
  }

  public Request fetch(Atomic atomic, long address, RemoteKey key) {
    return fetch(atomic, address, key, new Request());
  }

  /** {@link Request#value} gives the word's earlier value. */
  public Request fetch(Atomic atomic, long address, RemoteKey key, Request request) {
    return atomic(true, atomic, address, key, request);
  }

  private Request atomic(
      boolean fetch, Atomic atomic, long address, RemoteKey key, Request request) {
    int op = atomic.op().ordinal();
    boolean ended;
    state.lock();
    try {
      long self = child.pointer();
      long remote = key.use(this, true);
      int slot = operations.reserve(request);
      int status = Jni.atomic(state.pointer(), slot, self, fetch, op, atomic.size(),
          atomic.operand(), atomic.expected(), address, remote);
      ended = operations.posted(slot, status, request, null, child);
    } finally {
      state.unlock();
    }
    Reference.reachabilityFence(key);
    return Operations.finish(ended, request);
  }

  public Request flush() {
    return flush(new Request());
  }

  /** Completes when the earlier puts and atomics are complete at the target. */
  public Request flush(Request request) {
    return keepAlive(operations.flush(child, request));
  }

  public Request send(ByteBuffer from, long tag) {
    return send(from, tag, new Request());
  }

  /** Sends a tagged message. It completes when the buffer may be reused, received or not. */
  public Request send(ByteBuffer from, long tag, Request request) {
    return keepAlive(operations.transfer(Verb.SEND, child, from, tag, 0, request));
  }

  /** Sends the buffers, one after the other, as one tagged message. */
  public Request send(ByteBuffer[] from, long tag, Request request) {
    return keepAlive(operations.transfer(Verb.SEND, child, from, tag, 0, request));
  }

  /** Completes only when a receive has matched the message. */
  public Request sendSync(ByteBuffer from, long tag, Request request) {
    return keepAlive(operations.transfer(Verb.SEND_SYNC, child, from, tag, 0, request));
  }

  /** <b>Unsafe:</b> the memory must stay valid until the operation has ended. */
  public Request unsafeSend(long address, long size, long tag, Request request) {
    return unsafe(Verb.SEND, address, size, tag, request);
  }

  /** Appends bytes to the endpoint's stream, and completes when the buffer may be reused. */
  public Request sendStream(ByteBuffer from, Request request) {
    return keepAlive(operations.transfer(Verb.SEND_STREAM, child, from, 0, 0, request));
  }

  public Request sendStream(ByteBuffer[] from, Request request) {
    return keepAlive(operations.transfer(Verb.SEND_STREAM, child, from, 0, 0, request));
  }

  /** <b>Unsafe:</b> the memory must stay valid until the operation has ended. */
  public Request unsafeSendStream(long address, long size, Request request) {
    return unsafe(Verb.SEND_STREAM, address, size, 0, request);
  }

  /** Reads from the endpoint's stream. {@link Request#size} gives the number of bytes. */
  public Request recvStream(ByteBuffer into, Fill fill, Request request) {
    return keepAlive(operations.transfer(fill.verb, child, into, 0, 0, request));
  }

  public Request recvStream(ByteBuffer[] into, Fill fill, Request request) {
    return keepAlive(operations.transfer(fill.verb, child, into, 0, 0, request));
  }

  /** <b>Unsafe:</b> the memory must stay valid until the operation has ended. */
  public Request unsafeRecvStream(long address, long size, Fill fill, Request request) {
    return unsafe(fill.verb, address, size, 0, request);
  }

  private Request unsafe(Verb verb, long address, long size, long tag, Request request) {
    return keepAlive(
        operations.transfer(verb, child, null, address, Checks.size(size), tag, 0, request));
  }

  /** Sends a message to the handler that the peer has set with {@link Worker#onActiveMessage}. */
  public Request sendActive(int id, byte[] header, ByteBuffer payload, Request request) {
    return sendActive(id, header, payload, Protocol.AUTOMATIC, false, request);
  }

  /**
   * The header is copied. {@code allowReply} lets the handler use {@link ActiveMessage#reply} and
   * {@link ActiveMessage#replyEndpoint}.
   */
  public Request sendActive(int id, byte[] header, ByteBuffer payload, Protocol protocol,
      boolean allowReply, Request request) {
    int position = payload.position();
    return keepAlive(operations.sendActive(Route.ENDPOINT, child, id, header, payload, position,
        Checks.length(payload, position, false), protocol, allowReply, request));
  }

  /** <b>Unsafe:</b> the payload must stay valid until the operation has ended. */
  public Request unsafeSendActive(int id, byte[] header, long address, long size, Protocol protocol,
      boolean allowReply, Request request) {
    return keepAlive(operations.sendActive(Route.ENDPOINT, child, id, header, null, address,
        Checks.size(size), protocol, allowReply, request));
  }

  /** Keeps this from being collected, and so closed, in the middle of a call. */
  private Request keepAlive(Request request) {
    Reference.reachabilityFence(this);
    return request;
  }

  /** Delivers what was posted first, so the request waits for a stopped peer. */
  public Request closeGracefully(Request request) {
    return close(false, request);
  }

  /** Ends pending operations with an error. It needs peer error handling. */
  public Request closeByForce(Request request) {
    return close(true, request);
  }

  private Request close(boolean force, Request request) {
    boolean ended;
    state.lock();
    try {
      if (force && !handlesErrors) {
        throw new FarpointException(
            ErrorCode.UNSUPPORTED, "UCX forces a close only with peer error handling");
      }
      long self = child.pointer();
      int slot = operations.reserve(request);
      int status = Jni.close(state.pointer(), slot, self, force);
      child.close();
      ended = operations.posted(slot, status, request, null, null);
    } finally {
      state.unlock();
    }
    return keepAlive(Operations.finish(ended, request));
  }

  /** Closes without blocking: by force with peer error handling, and otherwise gracefully. */
  @Override
  public void close() {
    state.lock();
    try {
      if (child.isOpen()) close(handlesErrors, new Request());
    } finally {
      state.unlock();
    }
  }
}
