package io.farpoint.ucp;

import io.farpoint.FarpointException;
import io.farpoint.internal.Fields;
import java.net.InetSocketAddress;
import java.util.Objects;
import java.util.function.BiConsumer;

/** How an endpoint is made. It may be used again. */
public final class EndpointOptions {
  boolean peerErrorHandling = true;
  BiConsumer<Endpoint, FarpointException> onError = (endpoint, error) -> {};
  private String name = "";
  private boolean allowLoopback = true;
  private InetSocketAddress localAddress;
  private boolean sendClientId;

  public EndpointOptions() {}

  /** With this, the default, a dead peer fails operations, but UCX avoids shared memory. */
  public EndpointOptions peerErrorHandling(boolean value) {
    peerErrorHandling = value;
    return this;
  }

  /** Called at most once, from {@link Worker#progress}, and never after a close. */
  public EndpointOptions onError(BiConsumer<Endpoint, FarpointException> value) {
    onError = Objects.requireNonNull(value);
    return this;
  }

  /** The name that UCX's log gives the endpoint. */
  public EndpointOptions name(String value) {
    name = Objects.requireNonNull(value);
    return this;
  }

  /** If false, two endpoints from a worker to itself connect to each other. */
  public EndpointOptions allowLoopback(boolean value) {
    allowLoopback = value;
    return this;
  }

  /** Sets the local address for a connection to a listener. */
  public EndpointOptions localAddress(InetSocketAddress value) {
    localAddress = Objects.requireNonNull(value);
    return this;
  }

  /** Whether a listener learns the worker's {@link WorkerOptions#clientId}. */
  public EndpointOptions sendClientId(boolean value) {
    sendClientId = value;
    return this;
  }

  /** Writes every option except the error handling. */
  Fields.Writer write(Fields.Writer out) {
    InetSocketAddress local = localAddress;
    out.text(name).flag(allowLoopback).flag(local != null);
    return (local == null ? out : Listener.write(out, local)).flag(sendClientId);
  }
}
