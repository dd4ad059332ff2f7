package io.farpoint;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;

/** The regions of a Segment or Memory, through which its offsets run in order. It never changes. */
final class Regions {
  /** Gives part of one region. */
  interface Views {
    ByteBuffer view(int region, long offset, int length);
  }

  /** Private slices of the program's buffers, or null if the memory is not Java's. */
  final ByteBuffer[] buffers;
  private final long[] sizes;
  /** Where each region starts among the offsets, and then where the last one ends. */
  private final long[] starts;

  Regions(ByteBuffer[] buffers, long[] sizes) {
    this.buffers = buffers;
    this.sizes = sizes.clone();
    starts = new long[sizes.length + 1];
    for (int i = 0; i < sizes.length; i++) starts[i + 1] = starts[i] + Checks.size(this.sizes[i]);
  }

  static Regions of(List<ByteBuffer> list, boolean written) {
    ByteBuffer[] slices = list.stream().map(ByteBuffer::slice).toArray(ByteBuffer[] ::new);
    return new Regions(
        slices, Arrays.stream(slices).mapToLong(each -> Checks.length(each, 0, written)).toArray());
  }

  /** Encodes the sizes, for regions that are buffers or have yet to be allocated. */
  byte[] fields() {
    return new Fields.Writer().numbers(sizes).numbers(new long[0]).finish();
  }

  byte[] fields(long[] addresses) {
    if (addresses.length != sizes.length) {
      throw Checks.invalid(
          "there are " + addresses.length + " addresses for " + sizes.length + " sizes");
    }
    return new Fields.Writer().numbers(sizes).numbers(addresses).finish();
  }

  int count() {
    return sizes.length;
  }

  long[] sizes() {
    return sizes.clone();
  }

  long size() {
    return starts[sizes.length];
  }

  long size(int region) {
    if (region < 0 || region >= sizes.length) {
      throw new FarpointException(
          ErrorCode.OUT_OF_BOUNDS, "there is no region " + region + " among " + sizes.length);
    }
    return sizes[region];
  }

  /** Returns the index of the only region. */
  int only() {
    if (sizes.length != 1)
      throw Checks.invalid("this memory has " + sizes.length + " regions; name one of them");
    return 0;
  }

  ByteBuffer view(long offset, int length, Views views) {
    Checks.range(offset, length, size());
    int region = sizes.length - 1;
    // Find the last region that starts at or before the offset, which skips the empty ones.
    for (int low = 0; low < region;) {
      int middle = (low + region + 1) >>> 1;
      if (starts[middle] <= offset) {
        low = middle;
      } else {
        region = middle - 1;
      }
    }
    Checks.range(offset - starts[region], length, sizes[region]);
    return views.view(region, offset - starts[region], length);
  }
}
