package io.farpoint;

import java.util.List;

/** The path and rails between one local location and one remote segment, with the reason. */
public record Route(Path path, String transport, String reason, List<RailPair> rails) {
  public record RailPair(String localDevice, String remoteDevice) {}
}
