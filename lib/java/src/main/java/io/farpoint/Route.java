package io.farpoint;

import java.util.List;

/**
 * The path and rails between one local location and one remote segment, with the reason. It is
 * {@code staged} if GPU memory passes through host memory, on one side or both.
 */
public record Route(
    Path path, String transport, String reason, List<RailPair> rails, boolean staged) {
  public record RailPair(String localDevice, String remoteDevice) {}
}
