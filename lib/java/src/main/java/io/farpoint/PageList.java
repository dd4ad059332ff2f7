package io.farpoint;

import io.farpoint.internal.Checks;
import java.util.Objects;

/**
 * The pages of one side of {@link Batch#addPages}. In each region, row {@code r} of page {@code i}
 * starts at byte {@code indices[i] * stride + offset + r * pitch}.
 */
public final class PageList {
  final long[] indices;
  long stride;
  long offset;
  long pitch;
  int firstRegion = -1;

  /** The indices are copied when the list is added to a batch, and not before. */
  public PageList(long... indices) {
    this.indices = Objects.requireNonNull(indices);
  }

  /** The default is the rows of a page times the pitch. */
  public PageList stride(long value) {
    stride = Checks.size(value);
    return this;
  }

  public PageList offset(long value) {
    offset = Checks.size(value);
    return this;
  }

  /** The default is the size of a row. */
  public PageList pitch(long value) {
    pitch = Checks.size(value);
    return this;
  }

  /** Overrides {@link PageShape#firstRegion} for this side. */
  public PageList firstRegion(int value) {
    firstRegion = (int) Checks.size(value);
    return this;
  }
}
