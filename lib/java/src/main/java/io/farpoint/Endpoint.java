package io.farpoint;

import static io.farpoint.internal.Checks.nanos;

import io.farpoint.Operation.Kind;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.LongUnaryOperator;

/**
 * An order of operations, and a scope for their errors, on a link to one incarnation of a peer.
 * It is thread-safe. A buffer is borrowed, and kept reachable, until its operation has ended.
 */
public final class Endpoint implements AutoCloseable {
  private final Node node;
  private final Handle handle;
  private final Peer peer;

  Endpoint(Node node, Fields.Reader in) {
    this.node = node;
    handle = node.adopt(this, in.number(), "Endpoint", null);
    peer = Peer.read(in);
  }

  public Peer peer() {
    return peer;
  }

  /** Empty while it can be used; else {@code CLOSED}, or what ended its link. */
  public Optional<ErrorCode> status() {
    if (!handle.tryAcquire()) return Optional.of(ErrorCode.CLOSED);
    try {
      int code = Jni.status(handle.pointer());
      return code == 0 ? Optional.empty() : Optional.of(ErrorCode.of(code));
    } finally {
      handle.release();
    }
  }

  public CompletableFuture<RemoteSegment> open(String name) {
    return open(name, null);
  }

  /** Waits for the segment to be published, and gives {@code NOT_FOUND} at the deadline. */
  public CompletableFuture<RemoteSegment> open(String name, Duration timeout) {
    LongUnaryOperator start = self -> Jni.open(self, Fields.utf8(name), nanos(timeout));
    return node.post(handle, this, Kind.WAIT, start, null, in -> new RemoteSegment(node, in));
  }

  public CompletableFuture<Void> put(ByteBuffer from, RemoteSegment to, long offset) {
    return copy(false, from, to, offset, TransferOptions.NONE);
  }

  /** A finished put frees its source; a flush makes it visible. */
  public CompletableFuture<Void> put(
      ByteBuffer from, RemoteSegment to, long offset, TransferOptions options) {
    return copy(false, from, to, offset, options);
  }

  public CompletableFuture<Void> get(ByteBuffer into, RemoteSegment from, long offset) {
    return copy(true, into, from, offset, TransferOptions.NONE);
  }

  public CompletableFuture<Void> get(
      ByteBuffer into, RemoteSegment from, long offset, TransferOptions options) {
    return copy(true, into, from, offset, options);
  }

  private CompletableFuture<Void> copy(
      boolean get, ByteBuffer buffer, RemoteSegment remote, long offset, TransferOptions options) {
    int position = buffer.position();
    int size = Checks.length(buffer, position, get);
    long timeout = nanos(options.timeout());
    long segment = remote.handle.acquire();
    try {
      return work(buffer, self -> {
        byte[] note = options.notification();
        return Jni.copy(self, get, buffer, position, size, segment, offset, note, timeout);
      });
    } finally {
      remote.handle.release();
      Reference.reachabilityFence(remote);
    }
  }

  public CompletableFuture<Void> put(Batch batch) {
    return put(batch, TransferOptions.NONE);
  }

  public CompletableFuture<Void> put(Batch batch, TransferOptions options) {
    return batch.post(this, false, options);
  }

  public CompletableFuture<Void> get(Batch batch) {
    return get(batch, TransferOptions.NONE);
  }

  public CompletableFuture<Void> get(Batch batch, TransferOptions options) {
    return batch.post(this, true, options);
  }

  public CompletableFuture<Long> fetchAdd(RemoteSegment at, long offset, long value) {
    return fetch(Atomic.add(value), at, offset);
  }

  public CompletableFuture<Long> compareSwap(
      RemoteSegment at, long offset, long expected, long desired) {
    return fetch(Atomic.compareSwap(expected, desired), at, offset);
  }

  public CompletableFuture<Long> fetch(Atomic atomic, RemoteSegment at, long offset) {
    return fetch(atomic, at, offset, null);
  }

  /** Any atomic. It gives the word's earlier value, and is never retried. */
  public CompletableFuture<Long> fetch(
      Atomic atomic, RemoteSegment at, long offset, Duration timeout) {
    long segment = at.handle.acquire();
    try {
      LongUnaryOperator start = self -> {
        int op = atomic.op().ordinal();
        return Jni.atomic(self, segment, offset, op, atomic.size(), atomic.operand(),
            atomic.expected(), nanos(timeout));
      };
      return node.post(handle, this, Kind.WORK, start, null, Fields.Reader::number);
    } finally {
      at.handle.release();
      Reference.reachabilityFence(at);
    }
  }

  /** Later operations start once the earlier ones are complete. It does not block. */
  public void fence() {
    long self = node.enter(handle);
    try {
      Jni.fence(self);
    } finally {
      handle.release();
      Reference.reachabilityFence(this);
    }
  }

  public CompletableFuture<Void> flush() {
    return flush(null);
  }

  /**
   * Ends when all earlier operations have, and what they wrote is visible to anyone. It reports a
   * failure among them whose future the program has ignored.
   */
  public CompletableFuture<Void> flush(Duration timeout) {
    return node.post(handle, this, Kind.FLUSH, self -> Jni.flush(self, nanos(timeout)), null, null);
  }

  public CompletableFuture<Void> notify(String text) {
    return notify(Fields.utf8(text));
  }

  public CompletableFuture<Void> notify(byte[] payload) {
    return notify(payload, null);
  }

  /** Copies the payload, and delivers it after this endpoint's earlier transfers. */
  public CompletableFuture<Void> notify(byte[] payload, Duration timeout) {
    Objects.requireNonNull(payload);
    return work(null, self -> Jni.notifyPeer(self, payload, nanos(timeout)));
  }

  public CompletableFuture<Void> send(long tag, ByteBuffer message) {
    return send(tag, message, null);
  }

  /** Up to 64 KiB ends when the peer holds the message; more when a receive has taken it. */
  public CompletableFuture<Void> send(long tag, ByteBuffer message, Duration timeout) {
    int position = message.position();
    int size = Checks.length(message, position, false);
    return work(message, self -> Jni.send(self, tag, message, position, size, nanos(timeout)));
  }

  /** A last flush. Other endpoints are not affected, and closing again does nothing. */
  public CompletableFuture<Void> closeAsync(Duration timeout) {
    long limit = nanos(timeout);
    try {
      return node.post(handle, this, Kind.FLUSH, self -> Jni.close(self, limit), null, null);
    } catch (FarpointException e) {
      if (e.code() != ErrorCode.CLOSED) throw e;
      return CompletableFuture.completedFuture(null);
    } finally {
      handle.close();
    }
  }

  /** Waits for {@link #closeAsync}, and throws its failure. */
  @Override
  public void close() {
    try {
      closeAsync(null).join();
    } catch (CompletionException e) {
      // A new one, since try-with-resources cannot add an exception to itself.
      if (!(e.getCause() instanceof FarpointException failure)) throw e;
      if (failure.code() == ErrorCode.CLOSED) return;
      throw new FarpointException(failure.code(), failure.getMessage(), failure);
    }
  }

  CompletableFuture<Void> work(Object borrowed, LongUnaryOperator start) {
    return node.post(handle, this, Kind.WORK, start, borrowed, null);
  }
}
