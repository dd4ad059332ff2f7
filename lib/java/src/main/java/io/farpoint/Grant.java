package io.farpoint;

import static io.farpoint.internal.Checks.nanos;

import io.farpoint.Operation.Kind;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;

/**
 * Permission to access one segment, which its owner can take back without harming other transfers.
 * Any peer that has the id may put and get under it, through {@link TransferOptions#grant}. Keep
 * the object and not only its id, because a grant that is collected is revoked.
 */
public final class Grant implements AutoCloseable {
  private final Node node;
  private final Handle handle;
  private final long id;

  Grant(Node node, Segment segment, byte[] fields) {
    Fields.Reader in = new Fields.Reader(fields);
    this.node = node;
    handle = segment.adopt(this, in.number(), "Grant");
    id = in.number();
  }

  /** Never 0, and never used again by this run of the node. */
  public long id() {
    return id;
  }

  public CompletableFuture<Void> landed(long transfers) {
    return landed(transfers, null);
  }

  /**
   * Completes once that many puts and gets under this grant, from any peers, have each moved all
   * their bytes. It fails with {@code WITHDRAWN} if the grant is revoked first, and with {@code
   * TIMED_OUT} if none lands for the length of the timeout.
   */
  public CompletableFuture<Void> landed(long transfers, Duration timeout) {
    Checks.size(transfers);
    return node.post(
        handle, null, Kind.WAIT, grant -> Jni.landed(grant, transfers, nanos(timeout)), this, null);
  }

  /** Returns how many transfers have landed so far. */
  public long count() {
    try {
      return node.call(handle, Jni::count);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  public CompletableFuture<Void> revoke() {
    return revoke(null);
  }

  /**
   * Succeeds when no transfer under this grant can read or write the segment any more. After {@code
   * TIMED_OUT} a peer still may: call again to go on waiting.
   */
  public CompletableFuture<Void> revoke(Duration timeout) {
    return node.post(
        handle, null, Kind.WORK, grant -> Jni.revoke(grant, nanos(timeout)), this, null);
  }

  /** Starts to revoke the grant. To reuse its memory, first wait for {@link #revoke()}. */
  @Override
  public void close() {
    // A pending request keeps the native grant alive, so freeing it is not enough.
    handle.closeAfter(Jni::startRevoking);
  }
}
