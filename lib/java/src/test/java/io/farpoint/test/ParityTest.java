package io.farpoint.test;

import static io.farpoint.ErrorCode.CANCELLED;
import static io.farpoint.ErrorCode.INVALID_ARGUMENT;
import static io.farpoint.ErrorCode.NOT_FOUND;
import static io.farpoint.ErrorCode.OUT_OF_BOUNDS;
import static io.farpoint.ErrorCode.PEER_LOST;
import static io.farpoint.ErrorCode.TOO_LARGE;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.futureFails;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.zeros;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.FailoverOptions;
import io.farpoint.Farpoint;
import io.farpoint.FarpointException;
import io.farpoint.Limits;
import io.farpoint.LogLevel;
import io.farpoint.Node;
import io.farpoint.Path;
import io.farpoint.Report;
import io.farpoint.SegmentOptions;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

/** The smaller parts of C++'s Node API. */
class ParityTest {
  @Test
  void aZeroTimeoutAsksWhetherANameIsThere() {
    try (Nodes n = new Nodes(Row.TCP)) {
      futureFails(NOT_FOUND, n.client.connect("nobody", Duration.ZERO));
      futureFails(NOT_FOUND, n.endpoint.open("nothing", Duration.ZERO));
      assertEquals("client", n.owner.connect("client", Duration.ZERO).join().peer().name());
      assertEquals(Nodes.SIZE, n.endpoint.open("data", Duration.ZERO).join().size());
    }
  }

  @Test
  void aFutureHasAReportAndARouteSaysWhetherItIsStaged() {
    for (Row row : List.of(Row.SHM, Row.TCP)) {
      try (Nodes n = new Nodes(row)) {
        CompletableFuture<Void> put = n.endpoint.put(zeros(1000), n.remote, 0);
        put.join();
        assertEquals(1000, Report.of(put).bytes());
        assertEquals(n.remote.path(), Report.of(put).path());
        assertEquals(Path.AUTOMATIC, Report.of(n.owner.nextNotification()).path());
        fails(INVALID_ARGUMENT, () -> Report.of(put.thenRun(() -> {})));
        assertFalse(n.remote.route().staged());
        assertEquals(row == Row.TCP, n.remote.route("cuda:0").staged());
        assertEquals("cpu:0", n.client.registerMemory(List.of(zeros(8)), "cpu:0").location());
      }
    }
  }

  @Test
  void theLimitsAreThoseOfTheLibrary() {
    try (Nodes n = new Nodes(Row.TCP)) {
      n.owner.allocate("n".repeat(Limits.NAME_SIZE), 8,
          new SegmentOptions().metadata(new byte[Limits.METADATA_SIZE]));
      n.owner.allocate("regions", new long[Limits.REGIONS]);
      n.endpoint.notify(new byte[Limits.NOTIFICATION_SIZE]).join();
      fails(TOO_LARGE, () -> n.owner.allocate("n".repeat(Limits.NAME_SIZE + 1), 8));
      fails(TOO_LARGE, () -> n.owner.allocate("n", new long[Limits.REGIONS + 1]));
      SegmentOptions wordy = new SegmentOptions().metadata(new byte[Limits.METADATA_SIZE + 1]);
      fails(TOO_LARGE, () -> n.owner.allocate("n", 8, wordy));
      futureFails(TOO_LARGE, n.endpoint.notify(new byte[Limits.NOTIFICATION_SIZE + 1]));
    }
  }

  @Test
  void anInterruptEndsAPostThatBlocksOnAFullLink() {
    try (Nodes n = new Nodes(Row.TCP)) {
      byte[] note = new byte[1 << 20];
      CompletableFuture<Void> last;
      Thread.currentThread().interrupt();
      try {
        do {
          last = n.endpoint.notify(note);
        } while (!last.isCompletedExceptionally());
      } finally {
        assertTrue(Thread.interrupted());
      }
      futureFails(CANCELLED, last);
      n.client.disconnect("owner").join();
    }
  }

  @Test
  void theLogGoesToASink() {
    List<String> lines = new CopyOnWriteArrayList<>();
    Farpoint.setLogSink((level, line) -> lines.add(level + " " + line));
    try {
      Farpoint.setLogLevel(LogLevel.INFO);
      new Nodes(Row.TCP).close();
    } finally {
      Farpoint.setLogLevel(LogLevel.WARN);
      Farpoint.setLogSink(null);
    }
    assertTrue(lines.stream().anyMatch(line -> line.matches("INFO segment .data. .*")), "" + lines);
  }

  @Test
  void failoverRepeatsATransferOnlyIfItsLinkFailed() {
    try (Nodes n = new Nodes(Row.TCP)) {
      AtomicInteger attempts = new AtomicInteger();
      n.client.withFailover("owner", "data", (endpoint, remote) -> {
        if (attempts.incrementAndGet() == 1) n.owner.disconnect("client").join();
        return endpoint.put(pattern(4096, 1), remote, 0);
      });
      assertEquals(2, attempts.getAndSet(0));
      assertEquals(pattern(4096, 1), n.segment.buffer(0, 4096));

      fails(OUT_OF_BOUNDS, () -> n.client.withFailover("owner", "data", (endpoint, remote) -> {
        attempts.incrementAndGet();
        return endpoint.put(zeros(8), remote, Nodes.SIZE);
      }));
      assertEquals(1, attempts.getAndSet(0));

      assertThrows(FarpointException.class,
          () -> n.client.withFailover("owner", "data", (endpoint, remote) -> {
            attempts.incrementAndGet();
            n.owner.disconnect("client").join();
            return endpoint.put(zeros(8), remote, 0);
          }, new FailoverOptions().attempts(2)));
      assertEquals(2, attempts.get());

      List<Node> successors = new ArrayList<>();
      fails(PEER_LOST, () -> n.client.withFailover("owner", "data", (endpoint, remote) -> {
        n.owner.close();
        successors.add(Node.open(Row.TCP.nodeOptions("owner", n.job)));
        return endpoint.put(zeros(8), remote, 0);
      }));
      assertEquals(1, successors.size());
      successors.get(0).close();
    }
  }
}
