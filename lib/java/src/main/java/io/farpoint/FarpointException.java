package io.farpoint;

/** A failure of the Node API or of the thin layer. */
public final class FarpointException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final ErrorCode code;

  public FarpointException(ErrorCode code, String message) {
    this(code, message, null);
  }

  public FarpointException(ErrorCode code, String message, Throwable cause) {
    super(message, cause);
    this.code = code;
  }

  public ErrorCode code() {
    return code;
  }
}
