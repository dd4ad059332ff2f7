package io.farpoint;

import io.farpoint.internal.Fields;
import java.util.List;

/** A snapshot of a node's rails, traffic and inbox. */
public final class Stats {
  public record Rail(String transport, String device, boolean up) {}

  /** Which side posted the operations. An owner counts only those on the carried path. */
  public enum Direction { OUTGOING, INCOMING }

  /** What has moved to and from one peer, on one pair of rails and one path. */
  public record Traffic(String peer, Direction direction, String transport, String localDevice,
      String remoteDevice, Path path, String reason, long bytesSent, long bytesReceived,
      long operations, long inFlight, long errors, String lastError, Latency latency) {}

  /** What has arrived and has not been read. The bytes are those of notifications and messages. */
  public record Inbox(long notifications, long messages, long peerEvents, long bytes) {}

  private final List<Rail> rails;
  private final List<Traffic> traffic;
  private final Inbox inbox;
  private final String json;
  private final String prometheus;

  Stats(Fields.Reader in) {
    rails = in.list(each -> new Rail(in.text(), in.text(), in.flag()));
    traffic = in.list(Stats::readTraffic);
    inbox = new Inbox(in.number(), in.number(), in.number(), in.number());
    json = in.text();
    prometheus = in.text();
  }

  private static Traffic readTraffic(Fields.Reader in) {
    return new Traffic(in.text(), in.oneOf(Direction.values()), in.text(), in.text(), in.text(),
        in.oneOf(Path.values()), in.text(), in.number(), in.number(), in.number(), in.number(),
        in.number(), in.text(), Latency.read(in));
  }

  public List<Rail> rails() {
    return List.copyOf(rails);
  }

  /** The list is sorted by peer. */
  public List<Traffic> traffic() {
    return List.copyOf(traffic);
  }

  public Inbox inbox() {
    return inbox;
  }

  public String toJson() {
    return json;
  }

  /** Prometheus's text format, for the program's own metrics endpoint. */
  public String toPrometheus() {
    return prometheus;
  }
}
