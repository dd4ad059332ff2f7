package io.farpoint.ucp;

/** What a context can do. */
public enum Feature {
  TAG,
  /** Put and get. */
  RMA,
  ATOMIC32,
  ATOMIC64,
  STREAM,
  ACTIVE_MESSAGES,
  /** Sleeping until a worker has events. */
  WAKEUP,
  /**
   * {@link Memory#exportHandle} and {@link Context#importHandle}. It is off by default, because it
   * restricts UCX's choice of transports.
   */
  EXPORTED_MEMORY
}
