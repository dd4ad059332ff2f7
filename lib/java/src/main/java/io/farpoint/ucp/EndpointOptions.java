package io.farpoint.ucp;

import io.farpoint.FarpointException;
import io.farpoint.internal.Fields;
import java.net.InetSocketAddress;
import java.util.Objects;
import java.util.function.BiConsumer;

/** How an endpoint is made. It may be used again. */
public final class EndpointOptions {
  private boolean peerErrorHandling = true;
  private BiConsumer<Endpoint, FarpointException> onError = (endpoint, error) -> {};
  private String name = "";
  private boolean allowLoopback = true;
  private InetSocketAddress localAddress;
  private boolean sendClientId;

  public EndpointOptions() {}

  /** On unless turned off: a dead peer fails operations, and UCX avoids shared memory. */
  public EndpointOptions peerErrorHandling(boolean value) {
    peerErrorHandling = value;
    return this;
  }

  /** Called at most once, from {@link Worker#progress}, and never after a close. */
  public EndpointOptions onError(BiConsumer<Endpoint, FarpointException> value) {
    onError = Objects.requireNonNull(value);
    return this;
  }

  public EndpointOptions name(String value) {
    name = Objects.requireNonNull(value);
    return this;
  }

  /** To its own worker, false joins it to the next such endpoint in place of to itself. */
  public EndpointOptions allowLoopback(boolean value) {
    allowLoopback = value;
    return this;
  }

  /** Where to connect to a listener from. */
  public EndpointOptions localAddress(InetSocketAddress value) {
    localAddress = Objects.requireNonNull(value);
    return this;
  }

  /** Whether a listener learns the worker's {@link WorkerOptions#clientId}. */
  public EndpointOptions sendClientId(boolean value) {
    sendClientId = value;
    return this;
  }

  boolean peerErrorHandling() {
    return peerErrorHandling;
  }

  BiConsumer<Endpoint, FarpointException> onError() {
    return onError;
  }

  /** All but the error handling. */
  Fields.Writer write(Fields.Writer out) {
    InetSocketAddress local = localAddress;
    out.text(name).flag(allowLoopback).flag(local != null);
    return (local == null ? out : Listener.write(out, local)).flag(sendClientId);
  }
}
