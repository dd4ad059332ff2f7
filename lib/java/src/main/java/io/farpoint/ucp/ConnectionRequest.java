package io.farpoint.ucp;

import io.farpoint.internal.Fields;
import java.net.InetSocketAddress;

/** A client that waits for an answer. One that is collected is rejected. */
public final class ConnectionRequest {
  private final Worker worker;
  private final Port.Child child;
  private final InetSocketAddress client;
  private final long clientId;

  ConnectionRequest(Worker worker, Fields.Reader in) {
    this.worker = worker;
    child = worker.port.new Child(worker.port.nextId(), in.number(), this);
    client = Listener.read(in);
    clientId = in.number();
  }

  public InetSocketAddress client() {
    return client;
  }

  /** Its worker's, or 0 unless it asked to send that. */
  public long clientId() {
    return clientId;
  }

  /** On the listener's worker. Both sides must choose the same error handling. */
  public Endpoint accept(EndpointOptions options) {
    synchronized (worker.port) {
      try {
        return new Endpoint(worker, options, null, null, child);
      } finally {
        child.close();
      }
    }
  }

  /** The client's endpoint fails with {@code UNREACHABLE}. After an answer it does nothing. */
  public void reject() {
    child.close();
  }
}
