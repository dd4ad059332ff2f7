package io.farpoint.test;

import static io.farpoint.ErrorCode.CANCELLED;
import static io.farpoint.ErrorCode.CLOSED;
import static io.farpoint.ErrorCode.MISALIGNED;
import static io.farpoint.ErrorCode.NAME_TAKEN;
import static io.farpoint.ErrorCode.NOT_FOUND;
import static io.farpoint.ErrorCode.OUT_OF_BOUNDS;
import static io.farpoint.ErrorCode.READ_ONLY;
import static io.farpoint.ErrorCode.TOO_LARGE;
import static io.farpoint.ErrorCode.TRUNCATED;
import static io.farpoint.ErrorCode.WITHDRAWN;
import static io.farpoint.test.Support.PATIENCE;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.futureFails;
import static io.farpoint.test.Support.inThread;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.zeros;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.Access;
import io.farpoint.Atomic;
import io.farpoint.Batch;
import io.farpoint.Latency;
import io.farpoint.Memory;
import io.farpoint.Message;
import io.farpoint.Node;
import io.farpoint.PeerEvent;
import io.farpoint.RemoteSegment;
import io.farpoint.Segment;
import io.farpoint.SegmentOptions;
import io.farpoint.Stats;
import io.farpoint.TransferOptions;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class NodeTest {
  @Matrix("node stats")
  void statsCountWhatWasMoved(Row row) {
    try (Nodes n = new Nodes(row)) {
      n.endpoint.put(zeros(1000), n.remote, 0).join();
      n.endpoint.get(zeros(300), n.remote, 0).join();
      Stats stats = n.client.stats();
      Stats.Traffic traffic = stats.traffic().get(0);
      assertEquals(List.of("owner", Stats.Direction.OUTGOING, n.remote.path(), 1000L, 300L, 2L),
          List.of(traffic.peer(), traffic.direction(), traffic.path(), traffic.bytesSent(),
              traffic.bytesReceived(), traffic.operations()));
      assertTrue(stats.toJson().contains("\"bytes_sent\":1000"));
      assertTrue(stats.toPrometheus().contains("farpoint_sent_bytes_total{peer=\"owner\""));
    }
  }

  @Test
  void statsShowLatenciesAndWhatIsUnread() {
    try (Nodes n = new Nodes(Row.TCP)) {
      long start = System.nanoTime();
      n.endpoint.notify("abc").join();
      n.endpoint.notify("de").join();
      n.endpoint.send(1, zeros(100)).join();
      Duration elapsed = Duration.ofNanos(System.nanoTime() - start);
      Stats atOwner = n.owner.stats();
      assertEquals(new Stats.Inbox(2, 1, 0, 105), atOwner.inbox());
      assertEquals(Optional.empty(), atOwner.traffic().get(0).latency().quantile(0.5));

      Latency latency = n.client.stats().traffic().get(0).latency();
      assertEquals(3, latency.count());
      assertTrue(latency.sum().toNanos() > 0 && latency.sum().compareTo(elapsed) <= 0);
      assertTrue(latency.quantile(1).orElseThrow().multipliedBy(3).compareTo(latency.sum()) >= 0);
      assertTrue(latency.quantile(0).orElseThrow().compareTo(latency.sum()) < 0);
    }
  }

  @Matrix("node put, get")
  void putsAndGetsRespectPositionAndLimit(Row row) {
    try (Nodes n = new Nodes(row)) {
      assertEquals(row.name().split("_")[0], n.remote.route("*").transport());
      ByteBuffer source = pattern(300_000, 1).position(7).limit(200_007);
      n.endpoint.put(source.asReadOnlyBuffer(), n.remote, 64);
      n.endpoint.flush().join();
      assertEquals(source, n.segment.buffer(64, 200_000));
      assertEquals(zeros(64), n.segment.buffer(200_064, 64));

      ByteBuffer back = zeros(200_020).position(10).limit(200_010);
      n.endpoint.get(back, n.remote, 64).join();
      assertEquals(source, back);
      assertEquals(7, source.position());
      assertEquals(zeros(10), back.clear().slice(200_010, 10));
      futureFails(OUT_OF_BOUNDS, n.endpoint.get(back, n.remote, -1));
      n.endpoint.close();
      assertEquals(Optional.of(CLOSED), n.endpoint.status());
    }
  }

  @Matrix("node batches")
  void aBatchMovesItsBlocksAndThenNotifies(Row row) {
    try (Nodes n = new Nodes(row); Memory pool = n.client.registerMemory(pattern(8192, 2))) {
      Batch batch =
          new Batch().add(pool, n.remote, 4096, new long[] {4096, 0}, new long[] {0, 8192});
      n.endpoint.put(batch).join();
      batch.add(pattern(100, 3), n.remote, 20_000);
      n.endpoint.put(batch, new TransferOptions().notify("né\0\uD83D\uDE00"));
      assertEquals("né\0\uD83D\uDE00", n.owner.nextNotification().join().text());
      assertEquals(pool.buffer().slice(4096, 4096), n.segment.buffer(0, 4096));
      assertEquals(pattern(100, 3), n.segment.buffer(20_000, 100));

      n.segment.buffer().put(8192, pattern(4096, 4), 0, 4096);
      n.endpoint.get(batch).join();
      assertEquals(pattern(4096, 4), pool.buffer().slice(0, 4096));
      assertEquals(3, batch.size());
      assertEquals(8292, batch.bytes());
      batch.add(pool, n.remote, 2, new long[] {8191}, new long[] {0});
      futureFails(OUT_OF_BOUNDS, n.endpoint.put(batch));
    }
  }

  @Matrix("node atomics")
  void atomicsGiveTheEarlierValue(Row row) {
    try (Nodes n = new Nodes(row)) {
      assertEquals(0, n.endpoint.fetchAdd(n.remote, 8, 12).join());
      assertEquals(12, n.endpoint.fetch(Atomic.and(6), n.remote, 8).join());
      assertEquals(4, n.endpoint.fetch(Atomic.or(5), n.remote, 8).join());
      assertEquals(5, n.endpoint.fetch(Atomic.xor(3), n.remote, 8).join());
      assertEquals(6, n.endpoint.compareSwap(n.remote, 8, 6, -1).join());
      n.endpoint.fence();
      assertEquals(0xffff_ffffL, n.endpoint.fetch(Atomic.swap(0).on32Bits(), n.remote, 8).join());
      assertEquals(-1L << 32, n.endpoint.fetchAdd(n.remote, 8, 0).join());
      futureFails(MISALIGNED, n.endpoint.fetchAdd(n.remote, 4, 1));
    }
  }

  @Matrix("node messages")
  void taggedMessagesAreProbedAndReceived(Row row) {
    try (Nodes n = new Nodes(row)) {
      assertEquals(Optional.empty(), n.owner.probe(0x15));
      n.endpoint.send(0x15, pattern(1000, 5)).join();
      Message expected = new Message(n.client.self().name(), 0x15, 1000);
      assertEquals(Optional.of(expected), n.owner.probe(0x10, 0xf0));
      futureFails(TRUNCATED, n.owner.recv(0x15, zeros(10)));
      ByteBuffer into = zeros(1000);
      assertEquals(expected, n.owner.recv(0x15, into).join());
      assertEquals(pattern(1000, 5), into);
    }
  }

  @Test
  void segmentsAreBuffersFilesOrHugeAllocations(@TempDir Path directory) throws IOException {
    try (Nodes n = new Nodes(Row.TCP)) {
      ByteBuffer own = zeros(100).position(50);
      Segment exposed = n.owner.expose("own", own, new SegmentOptions().hidden(true));
      futureFails(NOT_FOUND, n.endpoint.open("own", Duration.ofMillis(50)));
      exposed.publish().join();
      RemoteSegment remote = n.endpoint.open("own").join();
      n.endpoint.put(pattern(50, 6), remote, 0);
      n.client.flush().join();
      assertEquals(pattern(50, 6), own);
      exposed.withdraw().join();
      futureFails(WITHDRAWN, n.endpoint.get(zeros(1), remote, 0));

      Path file = Files.write(directory.resolve("file"), new byte[] {1, 2, 3});
      Segment mapped =
          n.owner.exposeFile("file", file, new SegmentOptions().access(Access.READ_ONLY));
      assertEquals(3, mapped.buffer().get(2));
      assertTrue(mapped.buffer().isReadOnly());
      futureFails(READ_ONLY, n.endpoint.put(zeros(1), n.endpoint.open("file").join(), 0));

      long far = (2L << 30) + 4096;
      Segment huge = n.owner.allocate("huge", far + 8);
      n.endpoint.put(pattern(8, 7), n.endpoint.open("huge").join(), far);
      n.endpoint.flush().join();
      assertEquals(pattern(8, 7), huge.buffer(far, 8));
      fails(TOO_LARGE, huge::buffer);
      fails(OUT_OF_BOUNDS, () -> huge.buffer(far, 9));
    }
  }

  @Test
  void nodesSeeEachOtherComeMeetAndGo() {
    try (Nodes n = new Nodes(Row.TCP)) {
      fails(NAME_TAKEN, () -> Node.open(Row.TCP.nodeOptions("owner", n.job)));
      assertEquals(List.of(n.owner.self()), n.client.peers());
      assertEquals(ByteBuffer.wrap(new byte[] {0, 1, -1}), n.endpoint.peer().metadata());
      assertEquals(
          new PeerEvent(PeerEvent.Kind.JOINED, n.owner.self()), n.client.nextPeerEvent().join());
      CompletableFuture.allOf(n.owner.barrier("go", 2), n.client.barrier("go", 2)).join();
      n.client.disconnect("owner").join();
      assertEquals(Optional.of(CANCELLED), n.endpoint.status());
      n.owner.close();
      assertEquals(PeerEvent.Kind.LEFT, n.client.nextPeerEvent().join().kind());
    }
  }

  @Test
  void aFlushReportsOnlyTheFailuresThatWereIgnored() {
    try (Nodes n = new Nodes(Row.TCP)) {
      futureFails(OUT_OF_BOUNDS, n.endpoint.put(zeros(8), n.remote, Nodes.SIZE));
      n.endpoint.flush().join();
      n.endpoint.put(zeros(8), n.remote, Nodes.SIZE);
      futureFails(OUT_OF_BOUNDS, n.client.flush());
      futureFails(OUT_OF_BOUNDS, n.endpoint.flush());
      n.endpoint.flush().join();
      n.endpoint.put(zeros(8), n.remote, Nodes.SIZE);
      fails(OUT_OF_BOUNDS, n.endpoint::close);
    }
  }

  @Test
  void aFutureEndsOnTheCallbackThreadOrTheExecutor() {
    Executor executor = task -> new Thread(task, "chosen").start();
    try (Nodes n = new Nodes(Row.TCP);
         Node third = Node.open(Row.TCP.nodeOptions("third", n.job).executor(executor))) {
      for (Node node : List.of(n.owner, third)) {
        CompletableFuture<String> thread =
            node.nextNotification().thenApply(note -> Thread.currentThread().getName());
        n.client.connect(node.self().name()).join().notify("hello");
        assertEquals(node == third ? "chosen" : "farpoint-callback", thread.join());
      }
    }
  }

  @Test
  void cancelEndsAReceiveAndAnInterruptEndsOnlyTheWait() throws Exception {
    try (Nodes n = new Nodes(Row.TCP)) {
      CompletableFuture<Message> cancelled = n.owner.recv(1, zeros(8));
      assertTrue(cancelled.cancel(false));
      futureFails(CANCELLED, cancelled);
      CompletableFuture<Message> late =
          n.owner.recv(1, zeros(8)).orTimeout(1, TimeUnit.MILLISECONDS);
      Throwable cause = assertThrows(CompletionException.class, late::join).getCause();
      assertInstanceOf(TimeoutException.class, cause);

      CompletableFuture<Message> kept = n.owner.recv(1, zeros(8));
      assertThrows(TimeoutException.class, () -> kept.get(1, TimeUnit.MILLISECONDS));
      inThread(Thread.currentThread()::interrupt);
      assertThrows(InterruptedException.class, kept::get);
      n.endpoint.send(1, zeros(5));
      assertEquals(5, kept.get(PATIENCE.toSeconds(), TimeUnit.SECONDS).size());
    }
  }
}
