package io.farpoint;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/**
 * Threads that wait in Java, where a virtual thread gives up its carrier, and not in the library.
 */
final class Waiters {
  // The wake-up comes from the callback thread, which a dependent stage may be blocking. So a
  // waiter also looks for itself, at growing intervals.
  private static final long SHORTEST_PAUSE = TimeUnit.MILLISECONDS.toNanos(2);
  private static final long LONGEST_PAUSE = TimeUnit.MILLISECONDS.toNanos(500);

  private final Set<Thread> parked = ConcurrentHashMap.newKeySet();
  private final AtomicLong wakeUps = new AtomicLong();

  /** Returns true once {@code ready} does, and false after {@code nanos} or on an interrupt. */
  boolean await(BooleanSupplier ready, long nanos) {
    Thread self = Thread.currentThread();
    long start = System.nanoTime();
    parked.add(self);
    try {
      for (long pause = SHORTEST_PAUSE;;) {
        long seen = wakeUps.get();
        if (ready.getAsBoolean()) return true;
        long left = nanos - (System.nanoTime() - start);
        if (left <= 0 || self.isInterrupted()) return false;
        // `ready` may have parked too, and so used up the thread's permit.
        if (wakeUps.get() == seen) LockSupport.parkNanos(this, Math.min(left, pause));
        pause = wakeUps.get() == seen ? Math.min(2 * pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
      }
    } finally {
      parked.remove(self);
    }
  }

  void wake() {
    wakeUps.incrementAndGet();
    if (!parked.isEmpty()) parked.forEach(LockSupport::unpark);
  }
}
