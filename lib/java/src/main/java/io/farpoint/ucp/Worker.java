package io.farpoint.ucp;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.VirtualThreads;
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

  private static final int NATIVE_SPINS = 16;

  /** The JDK's one way to learn of an interrupt during a native call. */
  private final class Sleep extends AbstractInterruptibleChannel {
    private boolean over;

    boolean sleep(int descriptor, long nanos) {
      try {
        if (nanos == 0) return block(descriptor, 0);
        return VirtualThreads.onPlatformThread(() -> block(descriptor, nanos));
      } finally {
        // No thread could be started.
        if (!over) state.sleeping = false;
      }
    }

    private boolean block(int descriptor, long nanos) {
      begin();
      try {
        return !Thread.currentThread().isInterrupted() && Jni.sleep(descriptor, nanos);
      } finally {
        // A close waits for this, perhaps on the carrier that a virtual sleeper needs to go on.
        over = true;
        state.sleeping = false;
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
    Reference.reachabilityFence(context);
  }

  /** Returns the object of {@link WorkerOptions#userData}, or null. */
  public Object userData() {
    return userData;
  }

  /** Returns the address with a checksum, for {@link #connect(ByteBuffer, EndpointOptions)}. */
  public ByteBuffer address() {
    state.lock();
    try {
      return Checksummed.ADDRESS.wrap(Jni.address(state.pointer()));
    } finally {
      state.unlock();
    }
  }

  /** UCX's bare address, for a peer in C, C++ or JUCX. */
  public ByteBuffer rawAddress() {
    state.lock();
    try {
      return Checksummed.direct(Jni.address(state.pointer()));
    } finally {
      state.unlock();
    }
  }

  /** Connects to the worker whose {@link #address} this is. */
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
    state.lock();
    try {
      if (state.handlers != 0) {
        if (awaited == null) return 0;
        throw Checks.invalid("cannot wait inside an active message handler; use a callback");
      }
      // Another thread is closing the worker, which will cancel the request.
      if (awaited != null && !state.open) return 0;
      // Spinning in native code holds the lock, so it is only for a thread that has it to itself.
      boolean spin = awaited != null && state.isBiased() && !awaited.isDone();
      work = poll(spin ? NATIVE_SPINS : 1);
      due = operations.dueCount();
    } finally {
      state.unlock();
    }
    if (due != 0) operations.runDue(due);
    return work + due;
  }

  /** Progresses UCX until it has done something, at most {@code rounds} times. */
  private int poll(int rounds) {
    long result = Jni.progress(state.pointer(), rounds);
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
      if (owner instanceof Endpoint endpoint) endpoint.failed(code);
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
    state.lock();
    try {
      if (state.handlers != 0) throw Checks.invalid("a fence may wait, so a handler cannot use it");
      Jni.fence(state.pointer());
      state.fenced = state.clock;
    } finally {
      state.unlock();
    }
  }

  /** If this returns true and the next progress returns 0, you may sleep on {@link #eventFd}. */
  public boolean arm() {
    state.lock();
    try {
      long pointer = state.pointer();
      return state.handlers == 0 && operations.dueCount() == 0 && Jni.arm(pointer);
    } finally {
      state.unlock();
    }
  }

  /**
   * Returns the descriptor for the caller's poll or epoll. The worker owns it; see {@link #arm}.
   */
  public int eventFd() {
    state.lock();
    try {
      return Jni.eventFd(state.pointer());
    } finally {
      state.unlock();
    }
  }

  /** Like {@link #awaitEvents(Duration)}, without a timeout. */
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
    Sleep sleep = new Sleep();
    int descriptor;
    state.lock();
    try {
      descriptor = eventFd();
      if (state.sleeping) throw Checks.invalid("another thread is already asleep on this worker");
      // Verbs signal only the completions that arrive after arming, so poll once more.
      if (!arm() || poll(1) != 0) return true;
      state.sleeping = true;
    } finally {
      state.unlock();
    }
    boolean woken = sleep.sleep(descriptor, nanos);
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

  /** Receives one message into the buffers, one after the other. */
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
    state.lock();
    try {
      return Jni.probe(state.pointer(), tag, mask) ? Optional.of(probed()) : Optional.empty();
    } finally {
      state.unlock();
    }
  }

  /** A probe that also reserves the message. */
  public Optional<TagMessage> claim(long tag, long mask) {
    state.lock();
    try {
      long message = Jni.claim(state.pointer(), tag, mask);
      return message == 0 ? Optional.empty() : Optional.of(new TagMessage(this, message, probed()));
    } finally {
      state.unlock();
    }
  }

  private TagInfo probed() {
    return new TagInfo(state.events.getLong(Jni.TAG), state.events.getLong(Jni.VALUE));
  }

  /** Returns how many bytes the header of an active message may have. */
  public long maxActiveHeader() {
    state.lock();
    try {
      return Jni.maxActiveHeader(state.pointer());
    } finally {
      state.unlock();
    }
  }

  /**
   * Sets the handler of the active messages with this id, at most 65535; null removes it. It runs
   * inside UCX with the worker's lock held, and may post and close but not wait.
   */
  public void onActiveMessage(int id, Consumer<ActiveMessage> handler) {
    state.lock();
    try {
      long pointer = state.pointer();
      if (!handlers.containsKey(id)) Jni.handleActive(pointer, id);
      handlers.put(id, handler);
    } finally {
      state.unlock();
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
    state.lock();
    try {
      if (!state.open || !operations.holds(slot, request)) return;
      Jni.cancel(state.pointer(), slot);
      if (state.sleeping) state.signal();
    } finally {
      state.unlock();
    }
  }

  /**
   * Closes its children too, and ends what is pending with {@code CANCELLED}. Inside an active
   * message handler it takes effect at the end of the progress.
   */
  @Override
  public void close() {
    int due;
    state.lock();
    try {
      if (state.handlers != 0) {
        operations.later(this::close);
        return;
      }
      if (!state.close()) return;
      operations.cancelAll();
      due = operations.dueCount();
    } finally {
      state.unlock();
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
