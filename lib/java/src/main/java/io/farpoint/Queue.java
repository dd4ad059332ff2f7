package io.farpoint;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import io.farpoint.internal.VirtualThreads;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/**
 * Tells which of many operations have ended, at a cost that does not depend on how many are
 * pending. It is thread-safe. Each completion is returned once, even after the node has closed, and
 * a failure counts as seen from then on.
 */
public final class Queue implements AutoCloseable {
  /** The native queue knows an entry by its serial number, since ids need not be unique. */
  private record Entry(long serial, long id, CompletableFuture<?> future) {}

  /** A node that is collected closes, so its queue must keep it reachable. */
  private final Node node;
  private final Handle handle;
  private final Object lock = new Object();
  private final Map<Long, Entry> bySerial = new HashMap<>();
  private final Map<Long, Set<Entry>> byId = new HashMap<>();
  private final Waiters waiters = new Waiters();
  private long serials;

  Queue(Node node, long pointer) {
    this.node = node;
    handle = new Handle(pointer, "Queue", null);
    handle.whenCollected(this, handle::close);
  }

  /**
   * Adds a future that Farpoint returned, even one that has ended, but not a stage that depends on
   * one. The future still completes as usual. Several futures may share an id.
   */
  public void add(CompletableFuture<?> future, long id) {
    if (!(Objects.requireNonNull(future) instanceof Operation || future instanceof Succeeded))
      throw Checks.invalid("a queue takes only the futures that Farpoint's own calls return");
    handle.call(this, queue -> {
      Entry entry = list(future, id);
      try {
        if (future instanceof Operation<?> operation) {
          operation.addTo(queue, entry.serial);
          operation.wakeOnEnd(waiters);
        } else {
          Jni.enqueue(queue, 0, entry.serial);
          waiters.wake();
        }
      } catch (FarpointException e) {
        unlist(entry.serial);
        throw e;
      }
      return null;
    });
  }

  public List<Completion> poll() {
    return poll(Integer.MAX_VALUE);
  }

  /** Returns up to {@code most} completions. It may drive progress, but never blocks. */
  public List<Completion> poll(int most) {
    return take(-1, most);
  }

  public List<Completion> await() throws InterruptedException {
    return await(Duration.ofNanos(Long.MAX_VALUE));
  }

  public List<Completion> await(Duration timeout) throws InterruptedException {
    return await(timeout, Integer.MAX_VALUE);
  }

  /**
   * Like {@code poll}, but blocks until there is a completion, and returns none after the timeout.
   * Throws {@code CLOSED} once the node has closed and the queue is empty.
   */
  public List<Completion> await(Duration timeout, int most) throws InterruptedException {
    long limit = Checks.nanos(Objects.requireNonNull(timeout));
    if (VirtualThreads.isCurrent()) return park(limit, most);
    long start = System.nanoTime();
    while (true) {
      if (Thread.interrupted()) throw new InterruptedException();
      long left = Math.max(0, limit - (System.nanoTime() - start));
      List<Completion> some = take(Math.min(left, Operation.SLICE), most);
      if (!some.isEmpty() || left <= Operation.SLICE) return some;
    }
  }

  private List<Completion> park(long nanos, int most) throws InterruptedException {
    if (Thread.interrupted()) throw new InterruptedException();
    List<Completion> some = new ArrayList<>();
    if (!waiters.await(() -> some.addAll(take(0, most)), nanos) && Thread.interrupted())
      throw new InterruptedException();
    return some;
  }

  /**
   * Returns a descriptor for epoll that is readable exactly while completions wait. It lasts until
   * the queue is closed. Neither read nor close it.
   */
  public int fd() {
    return handle.call(this, Jni::queueFd);
  }

  /**
   * Asks the pending operations with this id to stop, and returns how many they are. Each still
   * gets its completion, and uses its buffer until then.
   */
  public int cancel(long id) {
    List<Entry> chosen;
    synchronized (lock) {
      if (!handle.isOpen()) throw Handle.closed("Queue");
      chosen = List.copyOf(byId.getOrDefault(id, Set.of()));
    }
    int pending = 0;
    for (Entry entry : chosen) {
      if (entry.future instanceof Operation<?> operation && !operation.await(0)) {
        operation.requestCancel();
        pending++;
      }
    }
    return pending;
  }

  /** Returns how many futures have been added whose completions have not been returned. */
  public int size() {
    synchronized (lock) {
      return bySerial.size();
    }
  }

  /** Drops the completions. The operations go on, and their futures complete. */
  @Override
  public void close() {
    handle.close();
    synchronized (lock) {
      bySerial.clear();
      byId.clear();
    }
    waiters.wake();
  }

  /** A negative timeout only polls. */
  private List<Completion> take(long timeout, int most) {
    Checks.size(most);
    byte[] ended = handle.call(this, queue -> Jni.completions(queue, timeout, most));
    List<Completion> completions = new ArrayList<>();
    for (long serial : new Fields.Reader(ended).numbers()) {
      Entry entry = unlist(serial);
      if (entry == null) throw Handle.closed("Queue");
      completions.add(entry.future instanceof Operation<?> operation
              ? operation.completion(entry.id)
              : new Completion(entry.id, ((Succeeded<?>) entry.future).report(), null, null));
    }
    return completions;
  }

  private Entry list(CompletableFuture<?> future, long id) {
    synchronized (lock) {
      Entry entry = new Entry(++serials, id, future);
      bySerial.put(entry.serial, entry);
      byId.computeIfAbsent(id, key -> new HashSet<>()).add(entry);
      return entry;
    }
  }

  /** Returns null if a close has dropped the entry. */
  private Entry unlist(long serial) {
    synchronized (lock) {
      Entry entry = bySerial.remove(serial);
      if (entry == null) return null;
      Set<Entry> sharing = byId.get(entry.id);
      sharing.remove(entry);
      if (sharing.isEmpty()) byId.remove(entry.id);
      return entry;
    }
  }
}
