package io.farpoint;

/** Who performs a segment's atomics. CPU and NIC atomics do not exclude each other. */
public enum AtomicAgent { CPU, NIC }
