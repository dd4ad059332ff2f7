package io.farpoint.internal;

import io.farpoint.FarpointException;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;

/** Keeps blocking native calls off virtual threads, whose carriers they would occupy. */
public final class VirtualThreads {
  private static final MethodHandle IS_VIRTUAL = findIsVirtual();

  private VirtualThreads() {}

  private static MethodHandle findIsVirtual() {
    try {
      return MethodHandles.publicLookup().findVirtual(
          Thread.class, "isVirtual", MethodType.methodType(boolean.class));
    } catch (ReflectiveOperationException before21) {
      return null;
    }
  }

  public static boolean isCurrent() {
    try {
      return IS_VIRTUAL != null && (boolean) IS_VIRTUAL.invokeExact(Thread.currentThread());
    } catch (RuntimeException | Error e) {
      throw e;
    } catch (Throwable checked) {
      throw new AssertionError(checked);
    }
  }

  /** Parks even if the thread is interrupted. A polling loop would otherwise keep its carrier. */
  public static void parkUninterruptibly(long nanos) {
    boolean interrupted = Thread.interrupted();
    // An interrupt also leaves a permit, which ends the first park at once.
    if (interrupted) LockSupport.parkNanos(1);
    LockSupport.parkNanos(nanos);
    if (interrupted) Thread.currentThread().interrupt();
  }

  /**
   * Makes the call on a platform thread: this one, or else a new one to which interrupts are passed
   * on. A pool would keep its idle threads, and with them the class loader.
   */
  public static <T> T onPlatformThread(Supplier<T> call) {
    if (!isCurrent()) return call.get();
    FutureTask<T> task = new FutureTask<>(call::get);
    Thread helper = new Thread(task, "farpoint-blocking");
    helper.start();
    boolean interrupted = false;
    try {
      while (true) {
        try {
          return task.get();
        } catch (InterruptedException e) {
          interrupted = true;
          helper.interrupt();
        }
      }
    } catch (ExecutionException e) {
      // A new exception has the caller's stack.
      if (e.getCause() instanceof FarpointException failure)
        throw new FarpointException(failure.code(), failure.getMessage(), failure);
      if (e.getCause() instanceof Error error) throw error;
      throw (RuntimeException) e.getCause();
    } finally {
      if (interrupted) Thread.currentThread().interrupt();
    }
  }

  public static void runOnPlatformThread(Runnable call) {
    onPlatformThread(() -> {
      call.run();
      return null;
    });
  }
}
