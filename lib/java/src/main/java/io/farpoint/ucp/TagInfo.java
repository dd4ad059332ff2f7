package io.farpoint.ucp;

/** A message's tag, as its sender gave it, and its length. */
public record TagInfo(long tag, long size) {}
