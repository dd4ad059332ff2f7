package io.farpoint.ucp;

import io.farpoint.internal.VirtualThreads;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.ref.WeakReference;

/**
 * A reentrant lock that costs no atomic instruction while only one thread uses it. The two of a
 * monitor take about as long as a small put does in UCX.
 *
 * <p>A thread that takes the lock many times in a row is given a bias. From then on it enters by
 * storing its depth and then reading whether the bias was revoked. Another thread revokes it by
 * storing that flag and then reading the depth. This is Dekker's algorithm, which needs a fence
 * between the store and the load on both sides. The revoking thread supplies both, with
 * membarrier(2). Without a bias the lock is one compare-and-set, and its waiters poll.
 */
class BiasedLock {
  /** Each bias is a new object, because a thread may still store into one that it has lost. */
  private static final class Bias extends WeakReference<Thread> {
    int depth;
    volatile boolean revoked;
    /** The owner is certain to see {@code revoked}, and {@code depth} can be trusted. */
    boolean fenced;

    Bias() {
      super(Thread.currentThread());
    }
  }

  private static final boolean CAN_REVOKE = Jni.enableMembarrier();
  /** A thread gives way to a waiter once it has taken the lock this many times in a row. */
  private static final int FAIR_STREAK = 16;
  private static final int FIRST_STREAK = 1 << 10;
  private static final int LONGEST_STREAK = 1 << 20;
  private static final int SPINS = 32;
  private static final int YIELDS = 8;
  private static final long PARK_NANOS_PER_ROUND = 200;
  private static final long LONGEST_PARK_NANOS = 1_000_000;
  private static final VarHandle DEPTH;
  private static final VarHandle HOLDER;

  static {
    try {
      DEPTH = MethodHandles.lookup().findVarHandle(Bias.class, "depth", int.class);
      HOLDER = MethodHandles.lookup().findVarHandle(BiasedLock.class, "holder", Thread.class);
    } catch (ReflectiveOperationException e) {
      throw new ExceptionInInitializerError(e);
    }
  }

  private volatile Bias bias;
  /** A hint that some thread is waiting. */
  private volatile boolean wanted;
  /** The thread that holds the lock without a bias, or is revoking one. It writes what follows. */
  private volatile Thread holder;
  private int holds;
  private long lastThread;
  private int streak;
  /** What earns a bias. It doubles with each revocation, which interrupts the other CPUs. */
  private int neededStreak = FIRST_STREAK;

  /** Waits between two polls. It mostly spins, but regularly yields, and later sleeps. */
  static void pause(long round) {
    if (round == 0 || round % SPINS != 0) {
      Thread.onSpinWait();
    } else if (round < SPINS * YIELDS) {
      Thread.yield();
    } else {
      VirtualThreads.parkUninterruptibly(
          Math.min(round * PARK_NANOS_PER_ROUND, LONGEST_PARK_NANOS));
    }
  }

  final void lock() {
    if (!tryWithBias()) lockWithoutBias();
  }

  /** Takes two locks. It never waits for one while it holds the other, which could deadlock. */
  static void lockBoth(BiasedLock first, BiasedLock second) {
    for (long round = 0;; round++) {
      first.lock();
      boolean both = false;
      try {
        both = second.tryWithBias() || second.tryWithoutBias();
        if (both) return;
      } finally {
        if (!both) first.unlock();
      }
      second.wanted = true;
      pause(round);
    }
  }

  final void unlock() {
    if (isBiased()) {
      Bias own = bias;
      DEPTH.setRelease(own, own.depth - 1);
    } else if (--holds == 0) {
      unlockWithoutBias();
    }
  }

  /** Whether the caller, which holds the lock, has been its only user of late. */
  final boolean isBiased() {
    return holds == 0;
  }

  private boolean tryWithBias() {
    Bias own = bias;
    if (own == null || !own.refersTo(Thread.currentThread())) return false;
    int depth = own.depth;
    // An opaque store keeps the compiler from moving it past the load.
    DEPTH.setOpaque(own, depth + 1);
    if (!own.revoked || depth != 0) return true;
    DEPTH.setRelease(own, 0);
    return false;
  }

  private void lockWithoutBias() {
    // A thread that polls a worker would otherwise take the lock back before a waiter saw it free.
    if (wanted && holder == null && streak >= FAIR_STREAK) {
      for (int round = 0; wanted && round <= SPINS; round++) pause(round);
    }
    for (long round = 0; !tryWithoutBias(); round++) {
      wanted = true;
      pause(round);
    }
  }

  private boolean tryWithoutBias() {
    Thread self = Thread.currentThread();
    if (holder != self) {
      if (holder != null || !HOLDER.compareAndSet(this, null, self)) return false;
      boolean free = false;
      try {
        free = bias == null || tryRevoke();
      } finally {
        if (!free) holder = null;
      }
      if (!free) return false;
      if (wanted) wanted = false;
    }
    holds++;
    return true;
  }

  /** Returns false while the owner of the bias is still inside. */
  private boolean tryRevoke() {
    Bias lost = bias;
    if (!lost.fenced) {
      lost.revoked = true;
      Jni.membarrier();
      lost.fenced = true;
    }
    if ((int) DEPTH.getAcquire(lost) != 0) return false;
    bias = null;
    streak = 0;
    neededStreak = Math.min(2 * neededStreak, LONGEST_STREAK);
    return true;
  }

  private void unlockWithoutBias() {
    try {
      long self = Thread.currentThread().getId();
      streak = self == lastThread ? streak + 1 : 0;
      lastThread = self;
      if (streak >= neededStreak && CAN_REVOKE) bias = new Bias();
    } finally {
      HOLDER.setRelease(this, null);
    }
  }
}
