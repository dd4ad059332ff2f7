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
      port.trySignal();
    }
  }

  final Port port;
  final Operations operations;
  private final Object userData;
  private final Map<Integer, Consumer<ActiveMessage>> handlers = new HashMap<>();

  Worker(Context context, WorkerOptions options) {
    port = new Port(context.handle);
    operations = new Operations(this, port);
    userData = options.userData();
    port.open(this, options.fields());
    Library.CLEANER.register(this, port::close);
    Reference.reachabilityFence(context);
  }

  public Object userData() {
    return userData;
  }

  /** With a checksum, for a peer's {@link #connect(ByteBuffer, EndpointOptions)}. */
  public ByteBuffer address() {
    synchronized (port) {
      return Envelope.ADDRESS.seal(Jni.address(port.pointer()));
    }
  }

  /** UCX's bare address, for a peer in C, C++ or JUCX. */
  public ByteBuffer rawAddress() {
    synchronized (port) {
      return Envelope.direct(Jni.address(port.pointer()));
    }
  }

  public Endpoint connect(ByteBuffer address, EndpointOptions options) {
    return new Endpoint(this, options, Envelope.ADDRESS.open(address), null, null);
  }

  /** <b>Unsafe:</b> takes UCX's bare address, whose bytes UCX trusts. */
  public Endpoint unsafeConnect(ByteBuffer rawAddress, EndpointOptions options) {
    return new Endpoint(this, options, Envelope.remaining(rawAddress), null, null);
  }

  /** To a listener. A refusal comes later, as the endpoint's error. */
  public Endpoint connect(InetSocketAddress address, EndpointOptions options) {
    return new Endpoint(this, options, null, Objects.requireNonNull(address), null);
  }

  /** Port 0 picks a free one. {@code onRequest} runs where a request's callback would. */
  public Listener listen(InetSocketAddress address, Consumer<ConnectionRequest> onRequest) {
    return new Listener(this, address, Objects.requireNonNull(onRequest));
  }

  /**
   * Moves operations on and runs callbacks, and gives 0 if there was nothing to do. What a callback
   * or a handler throws comes out of this call, and the worker is unharmed.
   */
  public int progress() {
    return progressFor(null);
  }

  int progressFor(Request awaited) {
    int work;
    int due;
    synchronized (port) {
      if (port.handlers != 0) {
        if (awaited == null) return 0;
        throw Checks.invalid("cannot wait inside an active message handler; use a callback");
      }
      // A close on another thread is about to end it.
      if (awaited != null && !port.open) return 0;
      work = poll();
      due = operations.dueCount();
    }
    if (due != 0) operations.runDue(due);
    return work + due;
  }

  private int poll() {
    long result = Jni.progress(port.pointer());
    int events = (int) (result >>> 32);
    ByteBuffer mailbox = port.mailbox;
    for (int at = Jni.EVENT; at <= events * Jni.EVENT; at += Jni.EVENT) {
      long kind = mailbox.getLong(at + Jni.KIND);
      long id = mailbox.getLong(at + Jni.ID);
      int code = (int) mailbox.getLong(at + Jni.CODE);
      if (kind == Jni.ENDED) {
        operations.end(
            (int) id, code, mailbox.getLong(at + Jni.TAG), mailbox.getLong(at + Jni.VALUE));
      } else {
        happened(kind, port.children.get(id), code);
      }
    }
    port.catchUp();
    return (int) result + events;
  }

  private void happened(long kind, Port.Child child, int code) {
    Object owner = child == null ? null : child.owner.get();
    if (kind == Jni.FAILED) {
      if (owner instanceof Endpoint endpoint) operations.later(() -> endpoint.failed(code));
      return;
    }
    ConnectionRequest client =
        new ConnectionRequest(this, new Fields.Reader(Jni.nextClient(port.pointer())));
    operations.later(
        owner instanceof Listener listener ? () -> listener.offer(client) : client::reject);
  }

  public Request flush() {
    return flush(new Request());
  }

  /** Done when the earlier puts and atomics of all endpoints are complete at their targets. */
  public Request flush(Request request) {
    return operations.flush(null, clock -> port.flushed = Math.max(port.flushed, clock), request);
  }

  /** Orders each endpoint's earlier puts and atomics before its later ones. */
  public void fence() {
    synchronized (port) {
      if (port.handlers != 0) throw Checks.invalid("a fence may wait, so a handler cannot use it");
      Jni.fence(port.pointer());
    }
  }

  /** For your own poll: if true, and the next progress is idle too, sleep on {@link #eventFd}. */
  public boolean arm() {
    synchronized (port) {
      long pointer = port.pointer();
      return port.handlers == 0 && operations.dueCount() == 0 && Jni.arm(pointer);
    }
  }

  public int eventFd() {
    synchronized (port) {
      return Jni.eventFd(port.pointer());
    }
  }

  public void awaitEvents() throws InterruptedException {
    awaitEvents(null);
  }

  /**
   * Call after {@link #progress} gave 0. Sleeps, without the lock, until an event, a {@link
   * #signal} or a close. False if the time ran out. One thread at a time may sleep on a worker.
   */
  public boolean awaitEvents(Duration timeout) throws InterruptedException {
    long nanos = timeout == null ? Long.MAX_VALUE : Checks.nanos(timeout);
    if (Thread.interrupted()) throw new InterruptedException();
    int descriptor;
    synchronized (port) {
      descriptor = eventFd();
      if (port.sleeping) throw Checks.invalid("another thread is already asleep on this worker");
      // Verbs tell only of completions that come after the arming.
      if (!arm() || poll() != 0) return true;
      port.sleeping = true;
    }
    boolean woken;
    try {
      woken = new Sleep().sleep(descriptor, nanos);
    } finally {
      synchronized (port) {
        port.sleeping = false;
        port.notifyAll();
      }
    }
    if (Thread.interrupted()) throw new InterruptedException();
    return woken;
  }

  /** Wakes the sleeper, or the next one. */
  public void signal() {
    port.signal();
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
    synchronized (port) {
      return Jni.probe(port.pointer(), tag, mask, false) == 0 ? Optional.empty()
                                                              : Optional.of(probed());
    }
  }

  /** A probe that also reserves the message. */
  public Optional<TagMessage> claim(long tag, long mask) {
    synchronized (port) {
      long message = Jni.probe(port.pointer(), tag, mask, true);
      return message == 0 ? Optional.empty() : Optional.of(new TagMessage(this, message, probed()));
    }
  }

  private TagInfo probed() {
    return new TagInfo(port.mailbox.getLong(Jni.TAG), port.mailbox.getLong(Jni.VALUE));
  }

  public long maxActiveHeader() {
    synchronized (port) {
      return Jni.maxActiveHeader(port.pointer());
    }
  }

  /**
   * Sets the handler of the active messages with this id, at most 65535; null removes it. It runs
   * inside UCX with the worker's lock held, and may post and close but not wait.
   */
  public void onActiveMessage(int id, Consumer<ActiveMessage> handler) {
    synchronized (port) {
      long pointer = port.pointer();
      if (!handlers.containsKey(id)) Jni.handleActive(pointer, id);
      handlers.put(id, handler);
    }
  }

  /** Called from native code. */
  private void deliver(int id, long pointer, long size, boolean rendezvous) {
    Consumer<ActiveMessage> handler = handlers.get(id);
    if (handler == null || !port.open) return;
    ActiveMessage message = new ActiveMessage(this, pointer, size, rendezvous);
    port.handlers++;
    try {
      handler.accept(message);
    } catch (RuntimeException | Error thrown) {
      operations.later(() -> { throw thrown; });
    } finally {
      message.expire();
      port.handlers--;
    }
  }

  void cancel(Request request, int slot) {
    synchronized (port) {
      if (!port.open || !operations.holds(slot, request)) return;
      Jni.cancel(port.pointer(), slot);
      if (port.sleeping) port.signal();
    }
  }

  /**
   * Closes its children too, and ends what is pending with {@code CANCELLED}. Inside an active
   * message handler it takes effect at the end of the progress.
   */
  @Override
  public void close() {
    int due;
    synchronized (port) {
      if (port.handlers != 0) {
        operations.later(this::close);
        return;
      }
      if (!port.close()) return;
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
