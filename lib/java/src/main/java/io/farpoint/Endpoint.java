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
 * A connection to one run of a peer. Fences, flushes and errors apply to the operations of one
 * endpoint. It is thread-safe, and keeps a buffer reachable until its operation completes.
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

  /** Returns why the endpoint is unusable, such as {@code CLOSED}, or empty if it is usable. */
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

  /**
   * Waits for the segment to be published, and fails with {@code NOT_FOUND} on a timeout. With
   * {@link Duration#ZERO} it only asks the peer, and fails so if the segment is not there.
   */
  public CompletableFuture<RemoteSegment> open(String name, Duration timeout) {
    LongUnaryOperator start = self -> Jni.open(self, Fields.utf8(name), nanos(timeout));
    return node.post(handle, this, Kind.WAIT, start, null, in -> new RemoteSegment(node, in));
  }

  public CompletableFuture<Void> put(ByteBuffer from, RemoteSegment to, long offset) {
    return copy(false, from, to, offset, TransferOptions.NONE);
  }

  /** Completes when the data is visible at the owner, and the source may be reused. */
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
    long timeout = nanos(options.timeout);
    TransferOptions.GpuWork after = options.after;
    long segment = remote.handle.acquire();
    try {
      return work(buffer, options.notification,
          self
          -> Jni.copy(self, get, buffer, position, size, segment, offset, options.notification,
              timeout, options.grant, after.kind(), after.handle()));
    } finally {
      remote.handle.release();
      Reference.reachabilityFence(remote);
    }
  }

  public CompletableFuture<Void> put(
      Memory from, long offset, long size, RemoteSegment to, long remoteOffset) {
    return copy(false, from, offset, size, to, remoteOffset, TransferOptions.NONE);
  }

  /** Puts {@code size} bytes from one region of registered memory, which may be a device's. */
  public CompletableFuture<Void> put(Memory from, long offset, long size, RemoteSegment to,
      long remoteOffset, TransferOptions options) {
    return copy(false, from, offset, size, to, remoteOffset, options);
  }

  public CompletableFuture<Void> get(
      Memory into, long offset, long size, RemoteSegment from, long remoteOffset) {
    return copy(true, into, offset, size, from, remoteOffset, TransferOptions.NONE);
  }

  public CompletableFuture<Void> get(Memory into, long offset, long size, RemoteSegment from,
      long remoteOffset, TransferOptions options) {
    return copy(true, into, offset, size, from, remoteOffset, options);
  }

  private CompletableFuture<Void> copy(boolean get, Memory local, long offset, long size,
      RemoteSegment remote, long remoteOffset, TransferOptions options) {
    Checks.size(size);
    long timeout = nanos(options.timeout);
    TransferOptions.GpuWork after = options.after;
    return local.handle.call(local, memory -> remote.handle.call(remote, segment -> {
      LongUnaryOperator start = self
          -> Jni.copyMemory(self, get, memory, offset, size, segment, remoteOffset,
              options.notification, timeout, options.grant, after.kind(), after.handle());
      return work(local, options.notification, start);
    }));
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

  /** Performs an atomic, which is never retried, and returns the word's previous value. */
  public CompletableFuture<Long> fetch(
      Atomic atomic, RemoteSegment at, long offset, Duration timeout) {
    int op = atomic.op().ordinal();
    return at.handle.call(at, segment -> {
      LongUnaryOperator start = self
          -> Jni.atomic(self, segment, offset, op, atomic.size(), atomic.operand(),
              atomic.expected(), nanos(timeout));
      return node.post(handle, this, Kind.WORK, start, null, Fields.Reader::number);
    });
  }

  /** Makes later operations wait for the earlier ones. The call does not block. */
  public void fence() {
    node.call(handle, self -> {
      Jni.fence(self);
      return null;
    });
    Reference.reachabilityFence(this);
  }

  public CompletableFuture<Void> flush() {
    return flush(null);
  }

  /**
   * Completes when all earlier operations are complete and their writes are visible to everyone. It
   * fails if one of them failed and the program ignored its future.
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
    return work(null, payload, self -> Jni.notifyPeer(self, payload, nanos(timeout)));
  }

  public CompletableFuture<Void> send(long tag, ByteBuffer message) {
    return send(tag, message, null);
  }

  /** Completes when the peer holds the message or, above 64 KiB, has received it. */
  public CompletableFuture<Void> send(long tag, ByteBuffer message, Duration timeout) {
    int position = message.position();
    int size = Checks.length(message, position, false);
    return work(
        message, null, self -> Jni.send(self, tag, message, position, size, nanos(timeout)));
  }

  /** Flushes and closes this endpoint, but no other. Closing again does nothing. */
  public CompletableFuture<Void> closeAsync(Duration timeout) {
    long limit = nanos(timeout);
    try {
      return node.post(handle, this, Kind.FLUSH, self -> Jni.close(self, limit), null, null);
    } catch (FarpointException e) {
      if (e.code() != ErrorCode.CLOSED) throw e;
      return new Succeeded<>(0);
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
      // Throw a new exception, since try-with-resources cannot add an exception to itself.
      if (!(e.getCause() instanceof FarpointException failure)) throw e;
      if (failure.code() == ErrorCode.CLOSED) return;
      throw new FarpointException(failure.code(), failure.getMessage(), failure);
    }
  }

  /** {@code notification} is null if the operation has none. */
  CompletableFuture<Void> work(Object borrowed, byte[] notification, LongUnaryOperator start) {
    int notified = notification == null ? 0 : notification.length;
    return node.post(handle, this, Kind.WORK, start, borrowed, notified, null);
  }
}
