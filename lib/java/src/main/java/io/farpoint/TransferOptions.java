package io.farpoint;

import io.farpoint.internal.Fields;
import java.time.Duration;
import java.util.Objects;

/** The options of a put or get. They may be changed and reused, by one thread at a time. */
public final class TransferOptions {
  /** {@code kind} is that of C++'s GpuWork. The two change together, even if threads race. */
  record GpuWork(int kind, long handle) {
    static final GpuWork NONE = new GpuWork(0, 0);
  }

  static final TransferOptions NONE = new TransferOptions();

  byte[] notification;
  Duration timeout;
  long grant;
  GpuWork after = GpuWork.NONE;

  public TransferOptions() {}

  /** Notifies the owner once this transfer and the endpoint's earlier ones are complete. */
  public TransferOptions notify(byte[] payload) {
    notification = payload.clone();
    return this;
  }

  /** Notifies the owner with text in UTF-8. */
  public TransferOptions notify(String payload) {
    return notify(Fields.utf8(payload));
  }

  /** Overrides the node's timeout. */
  public TransferOptions timeout(Duration value) {
    timeout = Objects.requireNonNull(value);
    return this;
  }

  /**
   * The {@link Grant#id} under which the owner lets this transfer access its segment, or 0 for
   * none. If the owner revokes the grant, the transfer fails with {@code WITHDRAWN}.
   */
  public TransferOptions grant(long id) {
    grant = id;
    return this;
  }

  /**
   * Starts the transfer after the work that comes before a {@code cudaEvent_t} or {@code CUevent}.
   * <b>Unsafe:</b> the event must stay valid until the transfer has ended.
   */
  public TransferOptions unsafeAfterEvent(long event) {
    after = new GpuWork(1, event);
    return this;
  }

  /**
   * Starts the transfer after what a {@code cudaStream_t} or {@code CUstream} has queued at its
   * posting. <b>Unsafe:</b> the stream must be valid then, or 0 for the default stream.
   */
  public TransferOptions unsafeAfterStream(long stream) {
    after = new GpuWork(2, stream);
    return this;
  }
}
