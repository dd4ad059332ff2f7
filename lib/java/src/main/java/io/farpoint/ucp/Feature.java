package io.farpoint.ucp;

/** What a context can do. */
public enum Feature { TAG, RMA, ATOMIC32, ATOMIC64, STREAM, ACTIVE_MESSAGES, WAKEUP }
