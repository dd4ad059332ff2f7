package io.farpoint.ucp;

import io.farpoint.internal.Fields;
import java.net.InetSocketAddress;
import java.util.function.Consumer;

/** Takes connections on a port. Keep a reference to it: one that is collected is closed. */
public final class Listener implements AutoCloseable {
  private final Worker worker;
  private final WorkerState.Child child;
  private final InetSocketAddress address;
  private final Consumer<ConnectionRequest> onRequest;

  Listener(Worker worker, InetSocketAddress wanted, Consumer<ConnectionRequest> onRequest) {
    this.worker = worker;
    this.onRequest = onRequest;
    WorkerState state = worker.state;
    byte[] fields = write(new Fields.Writer(), wanted).finish();
    state.lock();
    try {
      long id = state.nextId();
      Fields.Reader in = new Fields.Reader(Jni.listen(state.pointer(), id, fields));
      child = state.new Child(id, in.number(), this);
      address = read(in);
    } finally {
      state.unlock();
    }
  }

  static Fields.Writer write(Fields.Writer out, InetSocketAddress address) {
    String host =
        address.isUnresolved() ? address.getHostString() : address.getAddress().getHostAddress();
    return out.text(host).number(address.getPort());
  }

  static InetSocketAddress read(Fields.Reader in) {
    return new InetSocketAddress(in.text(), (int) in.number());
  }

  /** Returns the address with the port that was actually bound. */
  public InetSocketAddress address() {
    return address;
  }

  void offer(ConnectionRequest client) {
    worker.state.lock();
    try {
      if (!child.isOpen()) {
        client.reject();
        return;
      }
    } finally {
      worker.state.unlock();
    }
    try {
      onRequest.accept(client);
    } catch (RuntimeException | Error thrown) {
      client.reject();
      throw thrown;
    }
  }

  /** Frees the port and rejects unanswered clients. Accepted endpoints live on. */
  @Override
  public void close() {
    worker.state.lock();
    try {
      if (!child.isOpen()) return;
      Jni.closeListener(child.pointer());
      child.close();
    } finally {
      worker.state.unlock();
    }
  }
}
