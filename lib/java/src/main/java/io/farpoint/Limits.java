package io.farpoint;

/** Input that exceeds one of these limits is refused with {@code TOO_LARGE}. Sizes are in bytes. */
public final class Limits {
  public static final int NAME_SIZE = 255;
  public static final int METADATA_SIZE = 128 << 10;
  public static final int NOTIFICATION_SIZE = 4 << 20;
  /** The regions of a Segment or a Memory. */
  public static final int REGIONS = 4096;
  /** A page of {@link Batch#addPages} counts once, however many rows and regions it has. */
  public static final int BATCH_BLOCKS = 1 << 24;

  private Limits() {}
}
