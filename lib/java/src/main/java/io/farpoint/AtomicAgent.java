package io.farpoint;

/** Who performs every atomic on a segment. A CPU and a NIC are not atomic against each other. */
public enum AtomicAgent { CPU, NIC }
