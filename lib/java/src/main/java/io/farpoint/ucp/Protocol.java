package io.farpoint.ucp;

/** How an active message's payload travels. */
public enum Protocol { AUTOMATIC, EAGER, RENDEZVOUS }
