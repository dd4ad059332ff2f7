package io.farpoint;

/** Why something failed. The constants are those of {@code farpoint::errc}, in the same order. */
public enum ErrorCode {
  NOT_FOUND,
  NAME_TAKEN,
  OUT_OF_BOUNDS,
  MISALIGNED,
  READ_ONLY,
  WITHDRAWN,
  PEER_LOST,
  TIMED_OUT,
  CANCELLED,
  INCOMPATIBLE_PEER,
  BAD_RECORD,
  UNAUTHORIZED,
  UNREACHABLE,
  TOO_LARGE,
  INVALID_ARGUMENT,
  UNSUPPORTED,
  RESOURCE_LIMIT,
  CLOSED,
  TRUNCATED,
  IO_ERROR;

  /** Converts a C++ error number. An unknown number becomes {@link #IO_ERROR}. */
  public static ErrorCode of(int value) {
    ErrorCode[] all = values();
    return value >= 1 && value <= all.length ? all[value - 1] : IO_ERROR;
  }
}
