package io.farpoint;

import io.farpoint.internal.Fields;
import java.util.Objects;

/** How a segment is made. */
public final class SegmentOptions {
  private Access access = Access.READ_WRITE;
  private String location = "";
  private AtomicAgent atomics = AtomicAgent.CPU;
  private boolean hidden;
  private boolean unlisted;
  private byte[] metadata = {};

  public SegmentOptions() {}

  public SegmentOptions access(Access value) {
    access = Objects.requireNonNull(value);
    return this;
  }

  /** {@code cpu:N}, {@code cuda:N} or {@code rocm:N}. By default it is detected. */
  public SegmentOptions location(String value) {
    location = Objects.requireNonNull(value);
    return this;
  }

  public SegmentOptions atomics(AtomicAgent value) {
    atomics = Objects.requireNonNull(value);
    return this;
  }

  /** Nobody can open it until {@link Segment#publish()}. */
  public SegmentOptions hidden(boolean value) {
    hidden = value;
    return this;
  }

  /** Keeps the segment out of the store. Peers that know its name get it from the owner. */
  public SegmentOptions unlisted(boolean value) {
    unlisted = value;
    return this;
  }

  /** Opaque bytes that peers read as {@link RemoteSegment#metadata}, such as a tensor's shape. */
  public SegmentOptions metadata(byte[] value) {
    metadata = value.clone();
    return this;
  }

  /** A copy that no other thread can change between a check and its use. */
  SegmentOptions copy() {
    SegmentOptions copy = new SegmentOptions().access(access).location(location);
    return copy.atomics(atomics).hidden(hidden).unlisted(unlisted).metadata(metadata);
  }

  boolean writable() {
    return access == Access.READ_WRITE;
  }

  byte[] fields() {
    Fields.Writer out = new Fields.Writer().number(access.ordinal()).text(location);
    return out.number(atomics.ordinal()).flag(hidden).flag(unlisted).bytes(metadata).finish();
  }
}
