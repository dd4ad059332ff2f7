package io.farpoint.test;

import static io.farpoint.ErrorCode.CANCELLED;
import static io.farpoint.ErrorCode.CLOSED;
import static io.farpoint.ErrorCode.INVALID_ARGUMENT;
import static io.farpoint.ErrorCode.OUT_OF_BOUNDS;
import static io.farpoint.test.Support.PATIENCE;
import static io.farpoint.test.Support.eventually;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.futureFails;
import static io.farpoint.test.Support.inThread;
import static io.farpoint.test.Support.zeros;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.Batch;
import io.farpoint.Completion;
import io.farpoint.Endpoint;
import io.farpoint.FarpointException;
import io.farpoint.Message;
import io.farpoint.Node;
import io.farpoint.Notification;
import io.farpoint.Queue;
import io.farpoint.Report;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.junit.jupiter.api.Test;

class QueueTest {
  private static Completion next(Queue queue) throws InterruptedException {
    return queue.await(PATIENCE, 1).get(0);
  }

  /** Java cannot poll a descriptor, but the kernel shows an eventfd's count. */
  private static boolean readable(int fd) {
    try {
      return Files.readString(Path.of("/proc/self/fdinfo/" + fd))
          .matches("(?s).*eventfd-count: +[1-9a-f].*");
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Matrix("node queues")
  void completionsReportWhatWasMoved(Row row) throws InterruptedException {
    try (Nodes n = new Nodes(row); Queue queue = n.client.queue()) {
      Batch batch = new Batch().add(zeros(100_000), n.remote, 0).add(zeros(5), n.remote, 200_000);
      queue.add(n.endpoint.put(batch), -7);
      Completion put = next(queue);
      Report report = put.report();
      assertEquals(List.of(-7L, Optional.empty(), 100_005L, 2L, n.remote.path()),
          List.of(put.id(), put.error(), report.bytes(), report.blocks(), report.path()));
      assertTrue(report.total().toNanos() > 0 && report.total().compareTo(report.queued()) >= 0);

      CompletableFuture<Void> ended = n.endpoint.get(zeros(9), n.remote, 0);
      ended.join();
      queue.add(ended, 1);
      assertEquals(9, queue.poll().get(0).report().bytes());

      queue.add(n.client.connect("owner"), 2);
      Completion connected = next(queue);
      assertEquals("owner", connected.value(Endpoint.class).peer().name());
      fails(INVALID_ARGUMENT, () -> connected.value(Long.class));
      assertEquals(0, queue.size());
    }
  }

  @Test
  void aFailureCountsAsSeenOnceItsCompletionIsReturned() throws InterruptedException {
    try (Nodes n = new Nodes(Row.TCP); Queue queue = n.client.queue()) {
      queue.add(n.endpoint.put(zeros(8), n.remote, Nodes.SIZE), 1);
      futureFails(OUT_OF_BOUNDS, n.client.flush());
      Completion failed = next(queue);
      assertEquals(Optional.of(OUT_OF_BOUNDS), failed.error().map(FarpointException::code));
      fails(OUT_OF_BOUNDS, () -> failed.value(Void.class));
      n.endpoint.flush().join();
      fails(INVALID_ARGUMENT, () -> queue.add(n.endpoint.flush().thenRun(() -> {}), 2));
    }
  }

  @Test
  void anIdCancelsItsOperationsAndAWaitCanBeInterrupted() throws InterruptedException {
    try (Nodes n = new Nodes(Row.TCP); Queue queue = n.owner.queue()) {
      for (int tag = 0; tag < 3; tag++) queue.add(n.owner.recv(tag, zeros(8)), tag % 2);
      assertEquals(List.of(), queue.await(Duration.ofMillis(1)));
      inThread(Thread.currentThread()::interrupt);
      assertThrows(InterruptedException.class, queue::await);
      assertEquals(2, queue.cancel(0));
      for (int i = 0; i < 2; i++) assertEquals(CANCELLED, next(queue).error().orElseThrow().code());
      assertEquals(1, queue.size());
      n.endpoint.send(1, zeros(5));
      assertEquals(5, next(queue).value(Message.class).size());
    }
  }

  @Test
  void theDescriptorsAreReadableWhileSomethingIsUnread() {
    try (Nodes n = new Nodes(Row.TCP); Queue queue = n.client.queue()) {
      int completions = queue.fd();
      int notes = n.owner.notificationFd();
      assertFalse(readable(completions) || readable(notes));
      n.endpoint.notify("one");
      n.endpoint.notify("two");
      queue.add(n.endpoint.notify("three"), 3);
      eventually(() -> readable(completions));
      assertEquals(1, queue.poll().size());
      assertFalse(readable(completions));
      assertEquals("one", n.owner.notifications(1).get(0).text());
      assertTrue(readable(notes));
      assertEquals(List.of("two", "three"),
          n.owner.notifications().stream().map(Notification::text).toList());
      assertFalse(readable(notes));
    }
  }

  @Test
  void threadsShareAQueueWhichOutlivesItsNode() {
    try (Nodes n = new Nodes(Row.TCP); Queue queue = n.client.queue()) {
      Set<Long> seen = ConcurrentHashMap.newKeySet();
      Runnable reader = () -> fails(CLOSED, () -> {
        while (true) {
          for (Completion done : queue.await(PATIENCE)) {
            assertTrue(seen.add(done.id()));
            assertEquals(done.id() < 0, done.error().isPresent());
          }
        }
      });
      CompletableFuture<Void> readers = CompletableFuture.allOf(inThread(reader), inThread(reader));
      queue.add(n.client.nextNotification(), -1);
      ByteBuffer word = zeros(8);
      for (int id = 0; id < 2000; id++) queue.add(n.endpoint.put(word, n.remote, 0), id);
      n.client.close();
      readers.join();
      assertEquals(2001, seen.size());
      // The queue is still open, and yet the node's name is free.
      Node.open(Row.TCP.nodeOptions("client", n.job)).close();
    }
  }

  @Test
  void closingAQueueEndsItsWaitsButNotItsOperations() {
    try (Nodes n = new Nodes(Row.TCP)) {
      Queue queue = n.owner.queue();
      CompletableFuture<Notification> note = n.owner.nextNotification();
      queue.add(note, 1);
      CompletableFuture<Void> waiter = inThread(() -> fails(CLOSED, queue::await));
      queue.close();
      waiter.join();
      fails(CLOSED, () -> queue.add(note, 2));
      n.endpoint.notify("still");
      assertEquals("still", note.join().text());
    }
  }
}
