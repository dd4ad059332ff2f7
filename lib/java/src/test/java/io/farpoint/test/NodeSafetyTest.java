package io.farpoint.test;

import static io.farpoint.ErrorCode.CANCELLED;
import static io.farpoint.ErrorCode.CLOSED;
import static io.farpoint.ErrorCode.INVALID_ARGUMENT;
import static io.farpoint.test.Support.collect;
import static io.farpoint.test.Support.collectUntil;
import static io.farpoint.test.Support.eventually;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.futureFails;
import static io.farpoint.test.Support.inThread;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.residentBytes;
import static io.farpoint.test.Support.zeros;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.Batch;
import io.farpoint.Endpoint;
import io.farpoint.Memory;
import io.farpoint.Node;
import io.farpoint.Notification;
import io.farpoint.RemoteSegment;
import java.io.IOException;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

class NodeSafetyTest {
  @Test
  void wrongBuffersAreRefused() {
    try (Nodes n = new Nodes(Row.TCP)) {
      ByteBuffer heap = ByteBuffer.allocate(8);
      ByteBuffer readOnly = zeros(8).asReadOnlyBuffer();
      for (ByteBuffer wrong : List.of(heap, readOnly)) {
        fails(INVALID_ARGUMENT, () -> n.endpoint.get(wrong, n.remote, 0));
        fails(INVALID_ARGUMENT, () -> n.endpoint.get(new Batch().add(wrong, n.remote, 0)));
        fails(INVALID_ARGUMENT, () -> n.owner.recv(1, wrong));
        fails(INVALID_ARGUMENT, () -> n.owner.expose("wrong", wrong));
        fails(INVALID_ARGUMENT, () -> n.owner.registerMemory(wrong));
      }
      fails(INVALID_ARGUMENT, () -> n.endpoint.put(heap, n.remote, 0));
      fails(INVALID_ARGUMENT, () -> n.owner.allocate("negative", -1));
      assertThrows(NullPointerException.class, () -> n.endpoint.notify((byte[]) null));
      assertThrows(NullPointerException.class, () -> n.endpoint.put(null, n.remote, 0));
    }
  }

  @Test
  void anyClosingOrderWorksAndClosedObjectsSaySo() throws Exception {
    for (int seed = 0; seed < 8; seed++) {
      Nodes n = new Nodes(seed % 2 == 0 ? Row.SHM : Row.TCP);
      ByteBuffer view = n.segment.buffer().slice(4096, 8);
      Memory memory = n.client.registerMemory(zeros(8));
      Batch batch = new Batch().add(memory, n.remote, 8, new long[1], new long[1]);
      n.endpoint.put(batch).join();
      CompletableFuture<Notification> waiting = n.owner.nextNotification();
      List<AutoCloseable> all =
          Arrays.asList(n.owner, n.client, n.segment, n.endpoint, n.remote, memory);
      Collections.shuffle(all, new Random(seed));
      for (AutoCloseable each : all) {
        // The put has arrived, so closing the endpoint succeeds even if its peer has gone.
        each.close();
        each.close();
      }
      futureFails(CANCELLED, waiting);
      fails(CLOSED, () -> n.endpoint.put(batch));
      fails(CLOSED, () -> n.endpoint.get(zeros(8), n.remote, 0));
      fails(CLOSED, n.segment::buffer);
      fails(CLOSED, n.owner::peers);
      collect();
      assertEquals(7, view.putLong(0, 7).getLong(0));
      Node.open(Row.TCP.nodeOptions("owner", n.job)).close();
    }
  }

  @Test
  void aCloseMayRaceWithCallsOrComeFromAStage() {
    for (int round = 0; round < 6; round++) {
      try (Nodes n = new Nodes(round % 2 == 0 ? Row.SHM : Row.TCP)) {
        AtomicInteger done = new AtomicInteger();
        Runnable caller = () -> fails(CLOSED, () -> {
          ByteBuffer into = zeros(4096);
          while (done.incrementAndGet() < 100_000_000) n.endpoint.get(into, n.remote, 0).join();
        });
        CompletableFuture<Void> callers =
            CompletableFuture.allOf(inThread(caller), inThread(caller));
        eventually(() -> done.get() > 20);
        CompletableFuture<Void> closed = n.client.nextNotification().thenRun(n.client::close);
        n.owner.connect("client").join().notify("close");
        CompletableFuture.allOf(callers, closed).join();
      }
    }
  }

  @Test
  void buffersOutliveTheirReferencesWhileInUse() {
    try (Nodes n = new Nodes(Row.TCP)) {
      int size = 4 << 20;
      ByteBuffer source = pattern(size, 8);
      WeakReference<ByteBuffer> weak = new WeakReference<>(source);
      // A long message stays in its buffer until it is received.
      CompletableFuture<Void> sent = n.endpoint.send(1, source);
      source = null;
      n.owner.expose("dropped", pattern(size, 9));
      collect();
      assertFalse(sent.isDone());
      assertNotNull(weak.get());

      ByteBuffer into = zeros(size);
      n.owner.recv(1, into).join();
      assertEquals(pattern(size, 8), into);
      n.endpoint.get(into, n.endpoint.open("dropped").join(), 0).join();
      assertEquals(pattern(size, 9), into);
      collectUntil(() -> weak.get() == null);
    }
  }

  @Test
  void aLeakedNodeLeavesItsJob() {
    try (Nodes n = new Nodes(Row.TCP)) {
      Node leaked = Node.open(Row.TCP.nodeOptions("leaked", n.job));
      leaked.allocate("data", 4096).buffer();
      leaked.connect("owner").join().open("data").join();
      assertEquals(2, n.owner.peers().size());
      Reference.reachabilityFence(leaked);
      leaked = null;
      collectUntil(() -> n.owner.peers().size() == 1);
    }
  }

  @Test
  void aMillionOperationsAndAThousandConnectionsLeaveMemoryFlat() throws IOException {
    assertTrue(Runtime.getRuntime().maxMemory() <= 64 << 20);
    try (Nodes n = new Nodes(Row.SHM)) {
      churn(n, 200);
      long before = residentBytes();
      churn(n, 1000);
      long growth = residentBytes() - before;
      assertEquals(1200 * 500, n.endpoint.fetchAdd(n.remote, 0, 0).join());
      assertTrue(growth < 8 << 20, "grew by " + growth + " bytes");
    }
  }

  private static void churn(Nodes n, int connections) {
    ByteBuffer word = zeros(8);
    for (int connection = 0; connection < connections; connection++) {
      try (Endpoint endpoint = n.client.connect("owner").join();
           RemoteSegment remote = endpoint.open("data").join()) {
        for (int i = 0; i < 500; i++) {
          endpoint.fetchAdd(remote, 0, 1).join();
          endpoint.put(word, remote, 8).join();
        }
      }
    }
    collect();
  }
}
