package io.farpoint;

import java.util.List;

/** What carries the transfers between one local location and one remote segment, and why. */
public record Route(Path path, String transport, String reason, List<RailPair> rails) {
  public record RailPair(String localDevice, String remoteDevice) {}
}
