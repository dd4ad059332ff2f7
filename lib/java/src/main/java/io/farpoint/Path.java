package io.farpoint;

/** How bytes reach a segment. */
public enum Path {
  /** In options only: choose the fastest path that is safe. */
  AUTOMATIC,
  /** Plain copies into shared memory. */
  MAPPED,
  /** UCP's put and get. */
  DIRECT,
  /** Messages that the owner checks and applies. */
  CARRIED
}
