package io.farpoint.ucp;

import io.farpoint.internal.Fields;
import java.lang.ref.Reference;
import java.net.InetSocketAddress;

/** A client that waits to be accepted. It is rejected if this object is collected. */
public final class ConnectionRequest {
  private final Worker worker;
  private final WorkerState.Child child;
  private final InetSocketAddress client;
  private final long clientId;

  ConnectionRequest(Worker worker, Fields.Reader in) {
    this.worker = worker;
    child = worker.state.new Child(in.number(), this);
    client = Listener.read(in);
    clientId = in.number();
  }

  /** Returns the address from which the client connects. */
  public InetSocketAddress client() {
    return client;
  }

  /** Returns the id of the client's worker, or 0 if the client did not send it. */
  public long clientId() {
    return clientId;
  }

  /** Accepts on the listener's worker. Both sides must choose the same error handling. */
  public Endpoint accept(EndpointOptions options) {
    return acceptOn(worker, options);
  }

  /**
   * Accepts on any worker of the listener's context, which another thread may be using. If that
   * worker is closed or of another context, this throws and the client goes on waiting.
   */
  public Endpoint acceptOn(Worker target, EndpointOptions options) {
    BiasedLock.lockBoth(worker.state, target.state);
    try {
      Endpoint endpoint = new Endpoint(target, options, null, null, child);
      child.close();
      return endpoint;
    } finally {
      target.state.unlock();
      worker.state.unlock();
      Reference.reachabilityFence(this);
    }
  }

  /** Fails the client's endpoint with {@code UNREACHABLE}, unless it was accepted already. */
  public void reject() {
    child.close();
  }
}
