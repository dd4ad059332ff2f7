package io.farpoint.ucp;

import io.farpoint.FarpointException;
import java.util.Objects;
import java.util.function.BiConsumer;

/** How an endpoint is made. It may be used again. */
public final class EndpointOptions {
  private boolean peerErrorHandling = true;
  private BiConsumer<Endpoint, FarpointException> onError = (endpoint, error) -> {};
  private String name = "";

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

  boolean peerErrorHandling() {
    return peerErrorHandling;
  }

  BiConsumer<Endpoint, FarpointException> onError() {
    return onError;
  }

  String name() {
    return name;
  }
}
