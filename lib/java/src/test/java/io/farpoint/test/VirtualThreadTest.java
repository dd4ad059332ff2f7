package io.farpoint.test;

import static io.farpoint.test.Support.PATIENCE;
import static io.farpoint.test.Support.eventually;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.futureFails;
import static io.farpoint.test.Support.outcome;
import static io.farpoint.test.Support.require;
import static io.farpoint.test.Support.zeros;
import static io.farpoint.ucp.Feature.TAG;
import static io.farpoint.ucp.Feature.WAKEUP;
import static io.farpoint.ucp.Worker.EXACT_TAG;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.Endpoint;
import io.farpoint.ErrorCode;
import io.farpoint.Limits;
import io.farpoint.Queue;
import io.farpoint.ucp.Context;
import io.farpoint.ucp.Request;
import io.farpoint.ucp.Worker;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class VirtualThreadTest {
  @TempDir Path directory;

  /** With one carrier, each wait here ends only if another virtual thread can run meanwhile. */
  static final class Waits {
    public static void main(String[] args) throws Exception {
      try (Nodes n = start(() -> new Nodes(Row.TCP)).result()) {
        futures(n);
        queues(n);
        blockedCallbackThread(n);
        fullLink(n);
      }
      closing();
      try (Workers w = new Workers(Row.SELF)) {
        requests(w);
        workerLock(w);
      }
      try (Context context = new Context(Row.SELF.contextOptions().features(TAG, WAKEUP))) {
        events(context.newWorker());
      }
      System.out.println("done");
    }

    private record Task<T>(Thread thread, FutureTask<T> future) {
      T result() throws Exception {
        return future.get(PATIENCE.toNanos(), TimeUnit.NANOSECONDS);
      }

      /** A thread that is in native code counts as runnable. */
      Task<T> parked() {
        eventually(() -> thread.getState().name().endsWith("WAITING"));
        return this;
      }
    }

    private static <T> Task<T> start(Callable<T> body) throws Exception {
      FutureTask<T> future = new FutureTask<>(body);
      Object thread =
          Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, future);
      return new Task<>((Thread) thread, future);
    }

    private static void futures(Nodes n) throws Exception {
      List<Task<?>> waiting = List.of(start(() -> n.owner.recv(0, zeros(8)).join()).parked(),
          start(() -> n.owner.recv(1, zeros(8)).get()).parked(),
          start(() -> n.owner.recv(2, zeros(8)).get(1, TimeUnit.HOURS)).parked());
      for (int tag = 0; tag < waiting.size(); tag++) {
        long chosen = tag;
        start(() -> n.endpoint.send(chosen, zeros(8)).join()).result();
        waiting.get(tag).result();
      }

      CompletableFuture<?> never = n.owner.recv(3, zeros(8));
      start(() -> assertThrows(TimeoutException.class, () -> never.get(1, TimeUnit.MILLISECONDS)))
          .result();
      Task<?> getting = start(() -> assertThrows(InterruptedException.class, never::get)).parked();
      Task<Boolean> joining = start(() -> {
        futureFails(ErrorCode.CANCELLED, never);
        return Thread.interrupted();
      });
      joining.parked().thread.interrupt();
      getting.thread.interrupt();
      getting.result();
      assertTrue(start(() -> never.cancel(false)).result());
      assertTrue(joining.result());
    }

    private static void queues(Nodes n) throws Exception {
      Queue queue = n.owner.queue();
      assertEquals(List.of(), start(() -> queue.await(Duration.ofMillis(1))).result());
      Task<Long> taking = start(() -> queue.await().get(0).id()).parked();
      start(() -> {
        queue.add(n.owner.recv(4, zeros(8)), 44);
        return n.endpoint.send(4, zeros(8));
      });
      assertEquals(44, taking.result());

      Task<?> stopped = start(() -> assertThrows(InterruptedException.class, queue::await));
      stopped.parked().thread.interrupt();
      stopped.result();
      Task<?> closed = start(() -> fails(ErrorCode.CLOSED, queue::await)).parked();
      queue.close();
      closed.result();
    }

    private static void blockedCallbackThread(Nodes n) throws Exception {
      CompletableFuture<Void> entered = new CompletableFuture<>();
      CompletableFuture<Void> gate = new CompletableFuture<>();
      n.owner.recv(5, zeros(8)).thenRun(() -> {
        entered.complete(null);
        gate.join();
      });
      n.endpoint.send(5, zeros(8));
      entered.join();
      Task<?> joining = start(() -> n.owner.recv(6, zeros(8)).join()).parked();
      n.endpoint.send(6, zeros(8));
      joining.result();
      gate.complete(null);
    }

    private static void fullLink(Nodes n) throws Exception {
      int count = 12;
      Task<?> posting = start(() -> {
        for (int i = 0; i < count; i++) n.endpoint.notify(new byte[Limits.NOTIFICATION_SIZE]);
        return n.endpoint.flush().join();
      });
      eventually(() -> n.client.stats().traffic().get(0).inFlight() >= 7);
      posting.parked();
      start(() -> {
        for (int i = 0; i < count; i++) n.owner.nextNotification().join();
        return null;
      }).result();
      posting.result();
    }

    private static void requests(Workers w) throws Exception {
      Task<?> idle = start(() -> w.far.recv(zeros(8), 1, EXACT_TAG).await()).parked();
      start(() -> w.out.send(zeros(8), 1));
      idle.result();

      // Each receive posts the next, so every progress finds work.
      Request awaited = w.far.recv(zeros(8), 2, EXACT_TAG);
      ByteBuffer empty = zeros(0);
      AtomicLong rounds = new AtomicLong();
      Consumer<Request> again = request -> {
        if (awaited.isDone()) return;
        rounds.incrementAndGet();
        w.far.recv(empty, 3, EXACT_TAG, request);
        w.out.send(empty, 3, null);
      };
      again.accept(new Request(again));
      Task<?> busy = start(awaited::await);
      eventually(() -> rounds.get() > 1000);
      start(() -> w.out.send(zeros(8), 2));
      busy.result();
    }

    private static void workerLock(Workers w) throws Exception {
      FutureTask<Boolean> waiter = new FutureTask<>(() -> {
        Thread.currentThread().interrupt();
        w.far.maxActiveHeader();
        return Thread.interrupted();
      });
      // On `self` a handler runs inside the send, with the lock held.
      w.far.onActiveMessage(1, message -> assertDoesNotThrow(() -> {
        start(Executors.callable(waiter)).parked();
        start(() -> null).result();
      }));
      w.finish(w.out.sendActive(1, new byte[0], zeros(0), new Request()));
      assertTrue(waiter.get());
    }

    private static void events(Worker worker) throws Exception {
      Callable<Boolean> sleep = () -> worker.awaitEvents(Duration.ofHours(1));
      eventually(() -> worker.progress() == 0 && worker.arm());
      assertFalse(start(() -> worker.awaitEvents(Duration.ofMillis(1))).result());

      Task<Boolean> signalled = start(sleep).parked();
      start(Executors.callable(worker::signal));
      assertTrue(signalled.result());

      eventually(worker::arm);
      Task<?> stopped = start(() -> assertThrows(InterruptedException.class, sleep::call));
      stopped.parked().thread.interrupt();
      stopped.result();

      eventually(worker::arm);
      Task<Boolean> closed = start(sleep).parked();
      start(Executors.callable(worker::close)).result();
      assertTrue(closed.result());
    }

    /** A long message keeps its endpoint, or its node, from closing until it has been received. */
    private static void closing() throws Exception {
      try (Nodes n = new Nodes(Row.TCP)) {
        Endpoint second = n.client.connect("owner").join();
        CompletableFuture<?> sent = second.send(7, zeros(1 << 20));
        for (AutoCloseable each : List.of(second, n.client)) {
          Task<?> closing = start(() -> {
            each.close();
            return null;
          });
          closing.parked();
          start(() -> n.owner.recv(7, zeros(1 << 20)).join()).result();
          closing.result();
          assertEquals("ok", outcome(sent));
          if (each == second) sent = n.endpoint.send(7, zeros(1 << 20));
        }
      }
    }
  }

  /** Looks at this JDK, then at JAVA_HOME, and then at the JDKs that are installed beside them. */
  private static Optional<Path> jdkWithVirtualThreads() throws IOException {
    List<File> homes = new ArrayList<>(List.of(new File(System.getProperty("java.home"))));
    if (System.getenv("JAVA_HOME") != null) homes.add(new File(System.getenv("JAVA_HOME")));
    List<File> parents = new ArrayList<>(List.of(new File("/usr/lib/jvm")));
    for (File home : homes) parents.add(home.getAbsoluteFile().getParentFile());
    for (File parent : parents) {
      if (parent != null && parent.listFiles() != null) homes.addAll(List.of(parent.listFiles()));
    }
    for (File home : homes) {
      Path release = home.toPath().resolve("release");
      if (!Files.isReadable(release)) continue;
      Matcher version = Pattern.compile("JAVA_VERSION=\"(\\d+)").matcher(Files.readString(release));
      if (version.find() && Integer.parseInt(version.group(1)) >= 21)
        return Optional.of(home.toPath());
    }
    return Optional.empty();
  }

  @Test
  void aWaitingVirtualThreadGivesUpItsCarrier() throws Exception {
    Optional<Path> jdk = jdkWithVirtualThreads();
    require(jdk.isPresent(), "no JDK of version 21 or later is installed, or in JAVA_HOME");
    assertEquals("done\n",
        new Jvm(directory).home(jdk.get()).run(0, "-Djdk.virtualThreadScheduler.parallelism=1",
            "-Djdk.virtualThreadScheduler.maxPoolSize=1", Waits.class.getName()));
  }
}
