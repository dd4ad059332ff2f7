package io.farpoint;

/** How bytes reach a segment. */
public enum Path {
  /** As an option: the fastest that is safe. */
  AUTOMATIC,
  /** Plain copies into shared memory. */
  MAPPED,
  /** UCP's put and get. */
  DIRECT,
  /** In messages that the owner checks and applies. */
  CARRIED
}
