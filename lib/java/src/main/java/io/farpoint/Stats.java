package io.farpoint;

import io.farpoint.internal.Fields;
import java.util.ArrayList;
import java.util.List;

/** A node at one moment. */
public final class Stats {
  public record Rail(String transport, String device, boolean up) {}

  /** Who posted the operations. An owner sees only what is carried. */
  public enum Direction { OUTGOING, INCOMING }

  /** What has moved to and from one peer, on one pair of rails and one path. */
  public record Traffic(String peer, Direction direction, String transport, String localDevice,
      String remoteDevice, Path path, String reason, long bytesSent, long bytesReceived,
      long operations, long inFlight, long errors, String lastError) {}

  private final List<Rail> rails = new ArrayList<>();
  private final List<Traffic> traffic = new ArrayList<>();
  private final String json;
  private final String prometheus;

  Stats(Fields.Reader in) {
    for (long left = in.number(); left > 0; left--) {
      rails.add(new Rail(in.text(), in.text(), in.number() != 0));
    }
    for (long left = in.number(); left > 0; left--) {
      traffic.add(new Traffic(in.text(), in.oneOf(Direction.values()), in.text(), in.text(),
          in.text(), in.oneOf(Path.values()), in.text(), in.number(), in.number(), in.number(),
          in.number(), in.number(), in.text()));
    }
    json = in.text();
    prometheus = in.text();
  }

  public List<Rail> rails() {
    return List.copyOf(rails);
  }

  /** Sorted by peer. */
  public List<Traffic> traffic() {
    return List.copyOf(traffic);
  }

  public String toJson() {
    return json;
  }

  /** Prometheus's text format, for the program's own metrics endpoint. */
  public String toPrometheus() {
    return prometheus;
  }
}
