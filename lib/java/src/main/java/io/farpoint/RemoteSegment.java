package io.farpoint;

import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.List;

/** A peer's segment, for use with any endpoint on the link that opened it. */
public final class RemoteSegment implements AutoCloseable {
  final Handle handle;
  private final Node node;
  private final String name;
  private final long size;
  private final Access access;
  private final Path path;
  private final ByteBuffer metadata;
  private final long[] regionSizes;

  RemoteSegment(Node node, Fields.Reader in) {
    this.node = node;
    handle = node.adopt(this, in.number(), "RemoteSegment", null);
    name = in.text();
    size = in.number();
    access = in.oneOf(Access.values());
    path = in.oneOf(Path.values());
    metadata = ByteBuffer.wrap(in.bytes());
    regionSizes = in.numbers();
  }

  public String name() {
    return name;
  }

  /** The bytes of the owner's {@link SegmentOptions#metadata}, which are read-only. */
  public ByteBuffer metadata() {
    return metadata.asReadOnlyBuffer();
  }

  /** The size of all regions together. */
  public long size() {
    return size;
  }

  public long[] regionSizes() {
    return regionSizes.clone();
  }

  public Access access() {
    return access;
  }

  public Path path() {
    return path;
  }

  public Route route() {
    return route("*");
  }

  /** Returns the route from local memory at {@code location}, where {@code *} means anywhere. */
  public Route route(String location) {
    Fields.Reader in =
        new Fields.Reader(node.call(handle, segment -> Jni.route(segment, Fields.utf8(location))));
    Reference.reachabilityFence(this);
    return new Route(in.oneOf(Path.values()), in.text(), in.text(),
        List.copyOf(in.list(rail -> new Route.RailPair(rail.text(), rail.text()))), in.flag());
  }

  /** Closing does not stop the transfers that were already posted. */
  @Override
  public void close() {
    handle.close();
  }
}
