package io.farpoint;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * Tracks a node's pending operations, and the failures that the program has ignored. C++ treats a
 * failure as seen once a future has it, so this class makes the next flush report it.
 */
final class PendingOperations {
  private static final int FAILURES_KEPT = 16;
  // A post blocks once its link has queued 65,536 operations, or 32 MiB of notifications.
  private static final int MANY_OPERATIONS = 60_000;
  private static final long MANY_NOTIFICATION_BYTES = 16 << 20;

  private final TreeMap<Long, Operation<?>> pending = new TreeMap<>();
  private final Map<Endpoint, Deque<Operation<?>>> failed = new HashMap<>();
  private long notificationBytes;

  synchronized void add(Operation<?> operation) {
    pending.put(operation.id, operation);
    notificationBytes += operation.notificationBytes;
  }

  /** Whether so much is pending that a link's queue may be full. */
  synchronized boolean postMayBlock() {
    return pending.size() >= MANY_OPERATIONS || notificationBytes >= MANY_NOTIFICATION_BYTES;
  }

  synchronized void remove(Operation<?> operation) {
    if (pending.remove(operation.id) != null) notificationBytes -= operation.notificationBytes;
    if (operation.endpoint == null || operation.kind == Operation.Kind.WAIT) return;
    if (operation.unseenFailure() == null) return;
    failed.values().removeIf(each -> {
      each.removeIf(earlier -> earlier.unseenFailure() == null);
      return each.isEmpty();
    });
    Deque<Operation<?>> list =
        failed.computeIfAbsent(operation.endpoint, key -> new ArrayDeque<>());
    if (list.size() == FAILURES_KEPT) list.removeLast();
    list.add(operation);
  }

  synchronized List<Operation<?>> pendingBefore(long id) {
    return new ArrayList<>(pending.headMap(id).values());
  }

  /** Returns the first ignored failure before a flush. Only an endpoint's flush clears them. */
  FarpointException unseenFailure(Operation<?> flush) {
    // The callback thread may not have resolved them yet.
    for (Operation<?> earlier : pendingBefore(flush.id)) {
      if (covers(flush, earlier) && earlier.await(0)) earlier.resolve();
    }
    synchronized (this) {
      FarpointException first = null;
      for (Deque<Operation<?>> list : failed.values()) {
        for (Operation<?> earlier : list) {
          if (first == null && covers(flush, earlier)) first = earlier.unseenFailure();
        }
        if (flush.endpoint != null) list.removeIf(earlier -> covers(flush, earlier));
      }
      failed.values().removeIf(Deque::isEmpty);
      return first;
    }
  }

  private static boolean covers(Operation<?> flush, Operation<?> earlier) {
    return earlier.id < flush.id && earlier.kind != Operation.Kind.WAIT
        && (flush.endpoint == null || flush.endpoint == earlier.endpoint);
  }
}
