package io.farpoint;

import java.time.Duration;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.BiFunction;

/** {@link Node#withFailover}. Calling C++'s would run the transfer above a native frame. */
final class Failover {
  private static final Duration NO_LIMIT = Duration.ofNanos(Long.MAX_VALUE);

  private Failover() {}

  static void run(Node node, String peer, String segment,
      BiFunction<Endpoint, RemoteSegment, CompletableFuture<?>> transfer, FailoverOptions options) {
    Peer opened = null;
    for (int attempt = 1;; attempt++) {
      Endpoint endpoint = result(node.connect(peer, options.timeout));
      try {
        if (opened != null && opened.incarnation() != endpoint.peer().incarnation()) {
          throw new FarpointException(ErrorCode.PEER_LOST,
              "'" + peer + "' has restarted during a transfer, and its memory is new");
        }
        try (RemoteSegment remote = result(endpoint.open(segment, options.timeout))) {
          opened = endpoint.peer();
          CompletableFuture<?> moved = transfer.apply(endpoint, remote);
          CompletableFuture<?> flushed = endpoint.flush(options.timeout);
          result(moved);
          result(flushed);
          return;
        } catch (FarpointException e) {
          // Retry only after a link failure that the program did not ask for.
          ErrorCode link = endpoint.status().orElse(ErrorCode.CLOSED);
          if (attempt >= options.attempts || link == ErrorCode.CLOSED
              || link == ErrorCode.CANCELLED)
            throw e;
        }
      } finally {
        drain(endpoint);
      }
    }
  }

  /** The caller may reuse the buffers next. Each operation has a timeout, so this needs none. */
  private static void drain(Endpoint endpoint) {
    try {
      result(endpoint.closeAsync(NO_LIMIT));
    } catch (FarpointException reportedAlready) {
      // The attempt has its own outcome.
    }
  }

  private static <T> T result(CompletableFuture<T> future) {
    try {
      return future.join();
    } catch (CompletionException | CancellationException e) {
      Throwable cause = e.getCause();
      if (cause instanceof CancellationException) cause = cause.getCause();
      if (cause instanceof FarpointException failure)
        throw new FarpointException(failure.code(), failure.getMessage(), failure);
      throw e;
    }
  }
}
