package io.farpoint.internal;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Checks arguments before they reach native code, which trusts them. */
public final class Checks {
  private Checks() {}

  public static FarpointException invalid(String message) {
    return new FarpointException(ErrorCode.INVALID_ARGUMENT, message);
  }

  /**
   * Returns the length from {@code position} to the limit. The caller reads the position once, so
   * the range stays inside the buffer even if another thread moves it.
   */
  public static int length(ByteBuffer buffer, int position, boolean written) {
    if (!buffer.isDirect()) {
      throw invalid("a heap buffer can move while it is in use; use ByteBuffer.allocateDirect");
    }
    if (written && buffer.isReadOnly()) {
      throw invalid("this call writes to its buffer, which is read-only");
    }
    return Math.max(0, buffer.limit() - position);
  }

  public static long size(long size) {
    if (size < 0) throw invalid("a size cannot be negative: " + size);
    return size;
  }

  public static void range(long offset, long length, long size) {
    if (offset < 0 || length < 0 || length > size - offset) {
      throw new FarpointException(ErrorCode.OUT_OF_BOUNDS,
          length + " bytes at offset " + offset + " are outside memory of " + size + " bytes");
    }
  }

  public static int bufferSize(long size) {
    if (size > Integer.MAX_VALUE) {
      throw new FarpointException(ErrorCode.TOO_LARGE,
          "a ByteBuffer cannot hold " + size + " bytes; use buffer(offset, length)");
    }
    return (int) size;
  }

  /** Converts to nanoseconds without overflow, and null to -1. */
  public static long nanos(Duration timeout) {
    if (timeout == null) return -1;
    if (timeout.isNegative()) throw invalid("a time cannot be negative: " + timeout);
    return TimeUnit.NANOSECONDS.convert(timeout);
  }
}
