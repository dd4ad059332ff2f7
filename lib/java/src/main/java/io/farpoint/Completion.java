package io.farpoint;

import io.farpoint.internal.Checks;
import java.util.Optional;

/** The end of one operation that was added to a {@link Queue}. Its buffer is free again. */
public final class Completion {
  private final long id;
  private final Report report;
  private final Object value;
  private final FarpointException error;

  Completion(long id, Report report, Object value, FarpointException error) {
    this.id = id;
    this.report = report;
    this.value = value;
    this.error = error;
  }

  /** The id that was given to {@link Queue#add}. */
  public long id() {
    return id;
  }

  public Report report() {
    return report;
  }

  /** Returns the failure, or empty after success. */
  public Optional<FarpointException> error() {
    return Optional.ofNullable(error);
  }

  /** Returns the operation's value, such as an {@link Endpoint}, or throws its failure. */
  public <T> T value(Class<T> type) {
    if (error != null) throw new FarpointException(error.code(), error.getMessage(), error);
    if (value == null ? type != Void.class : !type.isInstance(value))
      throw Checks.invalid("the completion holds no " + type.getSimpleName());
    return type.cast(value);
  }
}
