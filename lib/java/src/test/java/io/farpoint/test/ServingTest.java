package io.farpoint.test;

import static io.farpoint.ErrorCode.CANCELLED;
import static io.farpoint.ErrorCode.CLOSED;
import static io.farpoint.ErrorCode.INVALID_ARGUMENT;
import static io.farpoint.ErrorCode.OUT_OF_BOUNDS;
import static io.farpoint.ErrorCode.TIMED_OUT;
import static io.farpoint.ErrorCode.WITHDRAWN;
import static io.farpoint.test.Support.collect;
import static io.farpoint.test.Support.collectUntil;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.futureFails;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.zeros;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;

import io.farpoint.Access;
import io.farpoint.Batch;
import io.farpoint.Grant;
import io.farpoint.Memory;
import io.farpoint.PageList;
import io.farpoint.PageShape;
import io.farpoint.RemoteSegment;
import io.farpoint.Segment;
import io.farpoint.SegmentOptions;
import io.farpoint.TransferOptions;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** Regions, pages and grants. */
class ServingTest {
  @Matrix("node pages, grants")
  void pagesLandUnderAGrantUntilItIsRevoked(Row row) {
    try (Nodes n = new Nodes(row)) {
      Segment kv = n.owner.allocate("kv", new long[] {100, 1000, 1000});
      RemoteSegment remote = n.endpoint.open("kv").join();
      Memory pool = n.client.registerMemory(List.of(pattern(2000, 1), pattern(2000, 2)));
      Batch batch = new Batch().addPages(pool, remote, new PageShape(10).rows(3),
          new PageList(4, 1).stride(400).offset(7).pitch(100), new PageList(2, 9).firstRegion(1));
      assertEquals(12, batch.size());
      assertEquals(120, batch.bytes());

      Grant grant = kv.grant();
      TransferOptions granted = new TransferOptions().grant(grant.id());
      CompletableFuture<Void> both = grant.landed(2);
      CompletableFuture<Void> third = grant.landed(3);
      n.endpoint.put(batch, granted).join();
      grant.landed(1).join();
      assertFalse(both.isDone());
      n.endpoint.put(pool, 2005, 20, remote, 80, granted);
      both.join();
      assertEquals(2, grant.count());
      assertEquals(pool.region(1).slice(5, 20), kv.buffer(80, 20));
      for (int region = 0; region < 2; region++) {
        ByteBuffer expected = zeros(1000);
        for (int r = 0; r < 3; r++) {
          expected.put(60 + 10 * r, pool.region(region), 1607 + 100 * r, 10);
          expected.put(270 + 10 * r, pool.region(region), 407 + 100 * r, 10);
        }
        assertEquals(expected, kv.region(region + 1));
      }

      grant.revoke().join();
      futureFails(WITHDRAWN, third);
      kv.region(1).put(zeros(1000));
      futureFails(WITHDRAWN, n.endpoint.put(batch, granted));
      futureFails(WITHDRAWN, n.endpoint.put(pattern(8, 3), remote, 100, granted));
      futureFails(WITHDRAWN, n.endpoint.get(pool, 0, 8, remote, 0, granted));
      assertEquals(zeros(1000), kv.region(1));
      n.endpoint.get(batch).join();
      assertEquals(zeros(10), pool.region(0).slice(407, 10));
    }
  }

  @Test
  void offsetsRunThroughTheRegionsOfASegment() {
    try (Nodes n = new Nodes(Row.TCP)) {
      List<ByteBuffer> layers =
          List.of(pattern(30, 1).position(20), zeros(0), pattern(50, 2).asReadOnlyBuffer());
      fails(INVALID_ARGUMENT, () -> n.owner.expose("kv", layers));
      fails(INVALID_ARGUMENT, () -> n.owner.expose("kv", List.of()));
      fails(INVALID_ARGUMENT, () -> n.owner.allocate("kv", new long[] {1, -1}));
      SegmentOptions options =
          new SegmentOptions().access(Access.READ_ONLY).metadata(new byte[] {0, -1});
      Segment kv = n.owner.expose("kv", layers, options);
      RemoteSegment remote = n.endpoint.open("kv").join();
      assertArrayEquals(new long[] {10, 0, 50}, kv.regionSizes());
      assertArrayEquals(kv.regionSizes(), remote.regionSizes());
      assertEquals(List.of(60L, 60L), List.of(kv.size(), remote.size()));
      assertEquals(ByteBuffer.wrap(new byte[] {0, -1}), remote.metadata());
      assertEquals(remote.metadata(), kv.metadata());
      assertEquals(layers.get(2), kv.buffer(10, 50));
      fails(INVALID_ARGUMENT, kv::buffer);
      fails(OUT_OF_BOUNDS, () -> kv.buffer(9, 2));
      fails(OUT_OF_BOUNDS, () -> kv.region(3));

      Memory own = n.client.allocate("own", new long[] {5, 50}).memory();
      n.endpoint.get(own, 5, 50, remote, 10).join();
      assertEquals(layers.get(2), own.region(1));
      futureFails(OUT_OF_BOUNDS, n.endpoint.get(own, 4, 2, remote, 0));
      futureFails(OUT_OF_BOUNDS, n.endpoint.get(own, -1, 2, remote, 0));
      futureFails(OUT_OF_BOUNDS, n.endpoint.get(own, 0, 2, remote, 9));

      Memory readOnly = n.client.expose("constant", layers, options).memory();
      futureFails(INVALID_ARGUMENT, n.endpoint.get(readOnly, 10, 8, n.remote, 0));
      futureFails(INVALID_ARGUMENT,
          n.endpoint.get(new Batch().add(readOnly, n.remote, 8, new long[] {10}, new long[1])));
    }
  }

  @Test
  void regionsMayBeGivenByAddress() {
    try (Nodes n = new Nodes(Row.TCP)) {
      long[] sizes = {8, 16};
      Segment pages = n.client.allocate("pages", sizes);
      pages.region(1).put(pattern(16, 1));
      long[] addresses = {pages.unsafeAddress(0), pages.unsafeAddress(1)};
      fails(INVALID_ARGUMENT, () -> n.client.unsafeRegisterMemory(addresses, new long[1], ""));
      n.endpoint.put(n.client.unsafeRegisterMemory(addresses, sizes, ""), 8, 16, n.remote, 0)
          .join();
      assertEquals(pattern(16, 1), n.segment.buffer(0, 16));

      try (Segment again = n.owner.unsafeExpose("again", addresses, sizes, new SegmentOptions())) {
        n.endpoint.put(pattern(8, 2), n.endpoint.open(again.name()).join(), 0).join();
        assertEquals(pattern(8, 2), pages.region(0));
      }
    }
  }

  @Test
  void badPagesAreRefusedBeforeAByteMoves() {
    try (Nodes n = new Nodes(Row.SHM); Memory pool = n.client.registerMemory(pattern(64, 1))) {
      PageShape shape = new PageShape(8);
      PageList first = new PageList(0);
      Batch batch = new Batch();
      fails(INVALID_ARGUMENT, () -> batch.addPages(pool, n.remote, shape, first, new PageList()));
      fails(INVALID_ARGUMENT, () -> shape.rows(-1));
      for (PageList bad : List.of(new PageList(8), new PageList(-1), new PageList(0).firstRegion(2),
               new PageList(4).stride(Long.MAX_VALUE), new PageList(0).offset(Long.MAX_VALUE))) {
        batch.clear();
        batch.addPages(pool, n.remote, shape, first, first);
        futureFails(
            OUT_OF_BOUNDS, n.endpoint.put(batch.addPages(pool, n.remote, shape, bad, first)));
      }
      batch.addPages(pool, n.remote, shape.rows(Long.MAX_VALUE), first, first);
      assertEquals(Integer.MAX_VALUE, batch.size());
      assertEquals(Long.MAX_VALUE, batch.bytes());
      assertEquals(zeros(64), n.segment.buffer(0, 64));
    }
  }

  @Test
  void aTransferKeepsItsLocalSideThoughThatIsClosedAndDropped() {
    try (Nodes n = new Nodes(Row.TCP)) {
      int size = 1 << 18;
      Segment single = n.client.allocate("single", size);
      Segment paged = n.client.allocate("paged", size);
      single.buffer().put(pattern(size, 1));
      paged.buffer().put(pattern(size, 2));
      ByteBuffer buffer = pattern(size, 3);
      Memory registered = n.client.registerMemory(List.of(zeros(8), buffer));
      WeakReference<ByteBuffer> weak = new WeakReference<>(buffer);

      // A long message ends only when it is received, and the fence holds the puts until then.
      n.endpoint.send(1, zeros(size));
      n.endpoint.fence();
      Memory memory = single.memory();
      n.endpoint.put(memory, 0, size, n.remote, 0);
      Batch batch = new Batch().addPages(
          paged.memory(), n.remote, new PageShape(size), new PageList(0), new PageList(1));
      n.endpoint.put(batch);
      CompletableFuture<Void> last = n.endpoint.put(registered, 8, size, n.remote, 2 * size);
      single.close();
      paged.close();
      registered.close();
      registered = null;
      buffer = null;
      collect();
      fails(CLOSED, () -> n.endpoint.put(memory, 0, 8, n.remote, 0));
      fails(CLOSED, () -> n.endpoint.put(batch));
      n.client.allocate("single", size);
      assertFalse(last.isDone());
      assertNotNull(weak.get());

      n.owner.recv(1, zeros(size)).join();
      n.endpoint.flush().join();
      for (int i = 0; i < 3; i++)
        assertEquals(pattern(size, i + 1), n.segment.buffer(i * size, size));
      collectUntil(() -> weak.get() == null);
    }
  }

  @Test
  void aGrantEndsWithACloseOrWhenItIsCollected() {
    try (Nodes n = new Nodes(Row.TCP)) {
      Grant closed = n.segment.grant();
      CompletableFuture<Void> waiting = closed.landed(1);
      closed.close();
      futureFails(WITHDRAWN, waiting);
      fails(CLOSED, closed::count);

      TransferOptions dropped = new TransferOptions().grant(n.segment.grant().id());
      collectUntil(()
                       -> n.endpoint.put(zeros(8), n.remote, 0, dropped)
                              .handle((done, error) -> error != null)
                              .join());
      futureFails(WITHDRAWN, n.endpoint.put(zeros(8), n.remote, 0, dropped));

      Grant child = n.segment.grant();
      futureFails(TIMED_OUT, child.landed(1, Duration.ofMillis(1)));
      CompletableFuture<Void> orphan = child.landed(1);
      n.segment.close();
      futureFails(WITHDRAWN, orphan);
      fails(CLOSED, child::revoke);

      CompletableFuture<Void> last = n.owner.allocate("data", 8).grant().landed(1);
      collect();
      n.owner.close();
      futureFails(CANCELLED, last);
    }
  }
}
