package io.farpoint;

/** A change in the job's members. */
public record PeerEvent(Kind kind, Peer peer) {
  public enum Kind { JOINED, LEFT, LOST }
}
