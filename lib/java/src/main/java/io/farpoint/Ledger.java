package io.farpoint;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * A node's pending operations, and its failed ones that nobody has looked at. To C++ every failure
 * counts as seen once a future has it, so the rule that a flush reports them is kept here.
 */
final class Ledger {
  private static final int FAILURES_KEPT = 16;

  private final TreeMap<Long, Operation<?>> pending = new TreeMap<>();
  private final Map<Endpoint, Deque<Operation<?>>> failed = new HashMap<>();

  synchronized void add(Operation<?> operation) {
    pending.put(operation.id, operation);
  }

  synchronized void remove(Operation<?> operation) {
    pending.remove(operation.id);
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

  /** For a flush that has ended. An endpoint's flush takes the failures; the node's leaves them. */
  FarpointException unseenFailure(Operation<?> flush) {
    // The callback thread may not have got to them yet.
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
