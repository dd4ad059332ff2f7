package io.farpoint.ucp;

/** What wakes a sleeping worker. */
public enum WakeEvent { RMA, ATOMIC, TAG_SEND, TAG_RECV, TX, RX, EDGE_TRIGGERED }
