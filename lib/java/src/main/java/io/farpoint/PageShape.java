package io.farpoint;

import io.farpoint.internal.Checks;

/** What {@link Batch#addPages} moves of each page, and in which regions. */
public final class PageShape {
  final long size;
  long rows = 1;
  int firstRegion;
  int regions = -1;

  /** {@code size} is the bytes of one row. */
  public PageShape(long size) {
    this.size = Checks.size(size);
  }

  /** The rows of each page. The default is 1. */
  public PageShape rows(long value) {
    rows = Checks.size(value);
    return this;
  }

  public PageShape firstRegion(int value) {
    firstRegion = (int) Checks.size(value);
    return this;
  }

  /** The default is all from the first region on, and both sides must then have equally many. */
  public PageShape regions(int value) {
    regions = (int) Checks.size(value);
    return this;
  }
}
