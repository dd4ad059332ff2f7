package io.farpoint.ucp;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Library;
import io.farpoint.ucp.Jni.Verb;
import java.lang.ref.Reference;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.spi.AbstractInterruptibleChannel;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Consumer;

/** A UCP worker. Any thread may use it and its children: each call takes the worker's lock. */
public final class Worker implements AutoCloseable {
  /** The mask under which a tag matches only itself. */
  public static final long EXACT_TAG = -1;

  /** The JDK's one way to learn of an interrupt during a native call. */
  private final class Sleep extends AbstractInterruptibleChannel {
    boolean sleep(int descriptor, long nanos) {
      begin();
      try {
        return !Thread.currentThread().isInterrupted() && Jni.sleep(descriptor, nanos);
      } finally {
        try {
          end(true);
        } catch (AsynchronousCloseException interrupted) {
          // The thread's flag is still set, and the caller looks at it.
        }
      }
    }

    @Override
    protected void implCloseChannel() {
      state.trySignal();
    }
  }

  final WorkerState state;
  final Operations operations;
  private final Object userData;
  private final Map<Integer, Consumer<ActiveMessage>> handlers = new HashMap<>();

  Worker(Context context, WorkerOptions options) {
    state = new WorkerState(context.handle);
    operations = new Operations(this, state);
    userData = options.userData;
    state.open(this, options.fields());
    Library.CLEANER.register(this, state::close);
    Reference.reachabilityFence(context);
  }

  public Object userData() {
    return userData;
  }

  /** Returns the address with a checksum, for {@link #connect(ByteBuffer, EndpointOptions)}. */
  public ByteBuffer address() {
    synchronized (state) {
      return Checksummed.ADDRESS.wrap(Jni.address(state.pointer()));
    }
  }

  /** UCX's bare address, for a peer in C, C++ or JUCX. */
  public ByteBuffer rawAddress() {
    synchronized (state) {
      return Checksummed.direct(Jni.address(state.pointer()));
    }
  }

  public Endpoint connect(ByteBuffer address, EndpointOptions options) {
    return new Endpoint(this, options, Checksummed.ADDRESS.unwrap(address), null, null);
  }

  /** <b>Unsafe:</b> takes UCX's bare address, whose bytes UCX trusts. */
  public Endpoint unsafeConnect(ByteBuffer rawAddress, EndpointOptions options) {
    return new Endpoint(this, options, Checksummed.remaining(rawAddress), null, null);
  }

  /** Connects to a listener. A rejection arrives later, as the endpoint's error. */
  public Endpoint connect(InetSocketAddress address, EndpointOptions options) {
    return new Endpoint(this, options, null, Objects.requireNonNull(address), null);
  }

  /** Port 0 picks a free one. {@code onRequest} runs where a request's callback would. */
  public Listener listen(InetSocketAddress address, Consumer<ConnectionRequest> onRequest) {
    return new Listener(this, address, Objects.requireNonNull(onRequest));
  }

  /**
   * Advances operations, runs callbacks, and returns 0 if there was nothing to do. An exception
   * from a callback or handler is thrown from here, and the worker stays usable.
   */
  public int progress() {
    return progressFor(null);
  }

  int progressFor(Request awaited) {
    int work;
    int due;
    synchronized (state) {
      if (state.handlers != 0) {
        if (awaited == null) return 0;
        throw Checks.invalid("cannot wait inside an active message handler; use a callback");
      }
      // Another thread is closing the worker, which will cancel the request.
      if (awaited != null && !state.open) return 0;
      work = poll();
      due = operations.dueCount();
    }
    if (due != 0) operations.runDue(due);
    return work + due;
  }

  private int poll() {
    long result = Jni.progress(state.pointer());
    int count = (int) (result >>> 32);
    ByteBuffer events = state.events;
    for (int at = Jni.EVENT; at <= count * Jni.EVENT; at += Jni.EVENT) {
      long kind = events.getLong(at + Jni.KIND);
      long id = events.getLong(at + Jni.ID);
      int code = (int) events.getLong(at + Jni.CODE);
      if (kind == Jni.COMPLETED) {
        operations.end(
            (int) id, code, events.getLong(at + Jni.TAG), events.getLong(at + Jni.VALUE));
      } else {
        onConnectionEvent(kind, state.children.get(id), code);
      }
    }
    state.freeClosed();
    return (int) result + count;
  }

  private void onConnectionEvent(long kind, WorkerState.Child child, int code) {
    Object owner = child == null ? null : child.owner.get();
    if (kind == Jni.ENDPOINT_FAILED) {
      if (owner instanceof Endpoint endpoint) operations.later(() -> endpoint.failed(code));
      return;
    }
    ConnectionRequest client =
        new ConnectionRequest(this, new Fields.Reader(Jni.nextClient(state.pointer())));
    operations.later(
        owner instanceof Listener listener ? () -> listener.offer(client) : client::reject);
  }

  public Request flush() {
    return flush(new Request());
  }

  /** Completes when the earlier puts and atomics of all endpoints are complete remotely. */
  public Request flush(Request request) {
    return operations.flush(null, request);
  }

  /** Orders each endpoint's earlier puts and atomics before its later ones. */
  public void fence() {
    synchronized (state) {
      if (state.handlers != 0) throw Checks.invalid("a fence may wait, so a handler cannot use it");
      Jni.fence(state.pointer());
    }
  }

  /** If this returns true and the next progress returns 0, you may sleep on {@link #eventFd}. */
  public boolean arm() {
    synchronized (state) {
      long pointer = state.pointer();
      return state.handlers == 0 && operations.dueCount() == 0 && Jni.arm(pointer);
    }
  }

  public int eventFd() {
    synchronized (state) {
      return Jni.eventFd(state.pointer());
    }
  }

  public void awaitEvents() throws InterruptedException {
    awaitEvents(null);
  }

  /**
   * Sleeps until an event, a {@link #signal} or a close, and returns false on a timeout. Call it
   * after {@link #progress} has returned 0. Only one thread at a time may sleep on a worker.
   */
  public boolean awaitEvents(Duration timeout) throws InterruptedException {
    long nanos = timeout == null ? Long.MAX_VALUE : Checks.nanos(timeout);
    if (Thread.interrupted()) throw new InterruptedException();
    int descriptor;
    synchronized (state) {
      descriptor = eventFd();
      if (state.sleeping) throw Checks.invalid("another thread is already asleep on this worker");
      // Verbs signal only the completions that arrive after arming, so poll once more.
      if (!arm() || poll() != 0) return true;
      state.sleeping = true;
    }
    boolean woken;
    try {
      woken = new Sleep().sleep(descriptor, nanos);
    } finally {
      synchronized (state) {
        state.sleeping = false;
        state.notifyAll();
      }
    }
    if (Thread.interrupted()) throw new InterruptedException();
    return woken;
  }

  /** Wakes the thread in {@link #awaitEvents}, or else the next one that calls it. */
  public void signal() {
    state.signal();
  }

  public Request recv(ByteBuffer into, long tag, long mask) {
    return recv(into, tag, mask, new Request());
  }

  /** Takes the first message whose tag equals {@code tag} in the bits of {@code mask}. */
  public Request recv(ByteBuffer into, long tag, long mask, Request request) {
    return operations.transfer(Verb.RECV, null, into, tag, mask, request);
  }

  public Request recv(ByteBuffer[] into, long tag, long mask, Request request) {
    return operations.transfer(Verb.RECV, null, into, tag, mask, request);
  }

  /** <b>Unsafe:</b> the memory must stay valid until the request has ended. */
  public Request unsafeRecv(long address, long size, long tag, long mask, Request request) {
    return operations.transfer(
        Verb.RECV, null, null, address, Checks.size(size), tag, mask, request);
  }

  /** Looks at the messages that have arrived, without progressing. */
  public Optional<TagInfo> probe(long tag, long mask) {
    synchronized (state) {
      return Jni.probe(state.pointer(), tag, mask) ? Optional.of(probed()) : Optional.empty();
    }
  }

  /** A probe that also reserves the message. */
  public Optional<TagMessage> claim(long tag, long mask) {
    synchronized (state) {
      long message = Jni.claim(state.pointer(), tag, mask);
      return message == 0 ? Optional.empty() : Optional.of(new TagMessage(this, message, probed()));
    }
  }

  private TagInfo probed() {
    return new TagInfo(state.events.getLong(Jni.TAG), state.events.getLong(Jni.VALUE));
  }

  public long maxActiveHeader() {
    synchronized (state) {
      return Jni.maxActiveHeader(state.pointer());
    }
  }

  /**
   * Sets the handler of the active messages with this id, at most 65535; null removes it. It runs
   * inside UCX with the worker's lock held, and may post and close but not wait.
   */
  public void onActiveMessage(int id, Consumer<ActiveMessage> handler) {
    synchronized (state) {
      long pointer = state.pointer();
      if (!handlers.containsKey(id)) Jni.handleActive(pointer, id);
      handlers.put(id, handler);
    }
  }

  /** Called from native code. */
  private void deliver(int id, long pointer, long size, boolean rendezvous) {
    Consumer<ActiveMessage> handler = handlers.get(id);
    if (handler == null || !state.open) return;
    ActiveMessage message = new ActiveMessage(this, pointer, size, rendezvous);
    state.handlers++;
    try {
      handler.accept(message);
    } catch (RuntimeException | Error thrown) {
      operations.later(() -> { throw thrown; });
    } finally {
      message.expire();
      state.handlers--;
    }
  }

  void cancel(Request request, int slot) {
    synchronized (state) {
      if (!state.open || !operations.holds(slot, request)) return;
      Jni.cancel(state.pointer(), slot);
      if (state.sleeping) state.signal();
    }
  }

  /**
   * Closes its children too, and ends what is pending with {@code CANCELLED}. Inside an active
   * message handler it takes effect at the end of the progress.
   */
  @Override
  public void close() {
    int due;
    synchronized (state) {
      if (state.handlers != 0) {
        operations.later(this::close);
        return;
      }
      if (!state.close()) return;
      operations.cancelAll();
      due = operations.dueCount();
    }
    RuntimeException first = null;
    for (int i = 0; i < due; i++) {
      try {
        operations.runDue(1);
      } catch (RuntimeException thrown) {
        if (first == null) first = thrown;
      }
    }
    if (first != null) throw first;
  }
}
