package io.farpoint.test;

import static io.farpoint.ErrorCode.CANCELLED;
import static io.farpoint.ErrorCode.CLOSED;
import static io.farpoint.ErrorCode.INVALID_ARGUMENT;
import static io.farpoint.ErrorCode.OUT_OF_BOUNDS;
import static io.farpoint.ErrorCode.PEER_LOST;
import static io.farpoint.ErrorCode.UNREACHABLE;
import static io.farpoint.ErrorCode.UNSUPPORTED;
import static io.farpoint.test.Support.PATIENCE;
import static io.farpoint.test.Support.eventually;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.zeros;
import static io.farpoint.ucp.Worker.EXACT_TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.Atomic;
import io.farpoint.ErrorCode;
import io.farpoint.ucp.ActiveMessage;
import io.farpoint.ucp.ConnectionRequest;
import io.farpoint.ucp.Context;
import io.farpoint.ucp.ContextOptions;
import io.farpoint.ucp.Endpoint;
import io.farpoint.ucp.EndpointOptions;
import io.farpoint.ucp.Feature;
import io.farpoint.ucp.Fill;
import io.farpoint.ucp.Listener;
import io.farpoint.ucp.Memory;
import io.farpoint.ucp.Protocol;
import io.farpoint.ucp.RemoteKey;
import io.farpoint.ucp.Request;
import io.farpoint.ucp.TagInfo;
import io.farpoint.ucp.TagMessage;
import io.farpoint.ucp.WakeEvent;
import io.farpoint.ucp.Worker;
import io.farpoint.ucp.WorkerOptions;
import java.lang.management.ManagementFactory;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

class ThinTest {
  private static final InetSocketAddress LOOPBACK = new InetSocketAddress("127.0.0.1", 0);

  @Matrix("thin put, get, atomics")
  void putsGetsAndAtomicsReachTheMemory(Row row) {
    try (Workers w = new Workers(row)) {
      // For shared memory UCX may choose either of two transports.
      List<String> used = w.out.transports();
      assertTrue(used.contains(row.ucxTransport()) || (row == Row.SHM && used.contains("sysv")),
          used.toString());
      long base = w.key.address();
      ByteBuffer source = pattern(200_000, 1).position(9).limit(100_009);
      w.out.putImplicit(source, base + 64, w.key);
      w.out.put(zeros(8), base, w.key);
      w.finish(w.near.flush());
      assertEquals(source, w.memory.buffer(64, 100_000));
      ByteBuffer back = zeros(100_010).position(10);
      w.finish(w.out.get(back, base + 64, w.key));
      assertEquals(source, back);
      fails(OUT_OF_BOUNDS, w.out.put(source, base + Workers.SIZE - 1, w.key)::await);

      w.out.apply(Atomic.add(12), base, w.key, null);
      w.near.fence();
      assertEquals(12, w.finish(w.out.fetch(Atomic.xor(5), base, w.key)).value());
      assertEquals(9, w.finish(w.out.fetch(Atomic.compareSwap(9, -1), base, w.key)).value());
      assertEquals(
          0xffff_ffffL, w.finish(w.out.fetch(Atomic.swap(0).on32Bits(), base, w.key)).value());
    }
  }

  @Matrix("thin tags, streams")
  void tagsAreProbedAndStreamsFlow(Row row) {
    try (Workers w = new Workers(row)) {
      assertEquals(Optional.empty(), w.far.probe(0x20, 0xf0));
      Request sent =
          w.out.send(new ByteBuffer[] {pattern(100, 2), pattern(100_000, 3)}, 0x21, new Request());
      w.until(() -> w.far.probe(0x20, 0xf0).isPresent());
      TagMessage message = w.far.claim(0x20, 0xf0).orElseThrow();
      assertEquals(new TagInfo(0x21, 100_100), message.info());
      ByteBuffer into = zeros(100_100);
      assertEquals(0x21, w.finish(message.recv(into, new Request())).tag());
      assertEquals(pattern(100_000, 3), into.slice(100, 100_000));
      fails(CLOSED, () -> message.recv(into, new Request()));
      w.finish(sent);

      Request cancelled = w.far.recv(into, 7, EXACT_TAG);
      cancelled.cancel();
      fails(CANCELLED, () -> w.finish(cancelled));
      Request received = w.far.recv(into, 7, EXACT_TAG);
      w.finish(w.out.sendSync(pattern(5, 4), 7, sent));
      assertEquals(5, w.finish(received).size());

      w.out.sendStream(pattern(30, 5), null);
      ByteBuffer[] halves = {zeros(10), zeros(20)};
      assertEquals(30, w.finish(w.back.recvStream(halves, Fill.ALL, received)).size());
      assertEquals(pattern(30, 5).position(10), halves[1]);
    }
  }

  @Test
  void receivesEndInTheOrderOfTheirMessagesAndOnlyOnce() {
    try (Workers w = new Workers(Row.SHM)) {
      List<Long> tags = new ArrayList<>();
      for (int i = 0; i < 300; i++)
        w.far.recv(zeros(8), 0, 0, new Request(done -> tags.add(done.tag())));
      Request tooShort = w.far.recv(zeros(1), 0, 0);
      for (int tag = 0; tag <= 300; tag++) w.out.send(zeros(8), tag, null);
      fails(ErrorCode.TRUNCATED, () -> w.finish(tooShort));
      assertEquals(LongStream.range(0, 300).boxed().toList(), tags);

      Request older = w.far.recv(zeros(8), 1, EXACT_TAG);
      Request newer = w.far.recv(zeros(8), 2, EXACT_TAG);
      older.cancel();
      assertFalse(w.far.arm());
      fails(CANCELLED, () -> w.finish(older));
      assertFalse(newer.isDone());
      w.out.send(zeros(8), 2, null);
      assertEquals(2, w.finish(newer).tag());
    }
  }

  @Matrix("thin active messages")
  void activeMessagesAreReceivedAndAnswered(Row row) {
    try (Workers w = new Workers(row)) {
      for (int size : new int[] {100, 100_000}) {
        ByteBuffer into = zeros(size);
        Request received = new Request();
        List<ActiveMessage> seen = new ArrayList<>();
        List<byte[]> answers = new ArrayList<>();
        w.far.onActiveMessage(1, message -> {
          seen.add(message);
          message.recv(into, received);
          message.reply(2, message.header(), zeros(0), null);
        });
        w.near.onActiveMessage(2, message -> answers.add(message.header()));
        Protocol protocol = size == 100 ? Protocol.EAGER : Protocol.RENDEZVOUS;
        w.finish(w.out.sendActive(
            1, new byte[] {4, 2}, pattern(size, 6), protocol, true, new Request()));
        w.until(() -> !answers.isEmpty());
        assertEquals(size, w.finish(received).size());
        assertEquals(pattern(size, 6), into);
        assertArrayEquals(new byte[] {4, 2}, answers.get(0));
        assertEquals(size != 100, seen.get(0).isRendezvous());
        fails(CLOSED, seen.get(0)::header);
      }
    }
  }

  @Test
  void contextsHaveChosenFeaturesAndManyWorkers() {
    WorkerOptions options = new WorkerOptions().cpus(0).wakeOn(WakeEvent.RX, WakeEvent.TX);
    try (Context tags = new Context(Row.TCP.contextOptions().features(Feature.TAG, Feature.WAKEUP));
         Context rma = new Context(Row.TCP.contextOptions().features(Feature.RMA))) {
      List<Worker> workers = new ArrayList<>();
      for (int i = 0; i < 8; i++)
        workers.add(tags.newWorker(options.userData(i).threadSafe(i % 2 == 0)));
      workers.add(rma.newWorker(options.userData(8)));
      assertEquals(9, workers.stream().map(Worker::address).distinct().count());
      fails(UNSUPPORTED, workers.get(8).recv(zeros(8), 0, 0)::await);
      fails(UNSUPPORTED, workers.get(8)::signal);
      for (Worker worker : workers) {
        assertEquals(workers.indexOf(worker), worker.userData());
        assertEquals(0, worker.progress());
        worker.close();
        assertEquals("this Worker is closed", fails(CLOSED, worker::progress).getMessage());
      }
    }
    fails(INVALID_ARGUMENT, () -> new Context(new ContextOptions().set("NO_SUCH_SETTING", "1")));
  }

  @Test
  void aSleeperIsWokenByASignalAnInterruptOrAClose() throws Exception {
    try (Context context = new Context(Row.TCP.contextOptions())) {
      Worker worker = context.newWorker();
      assertFalse(worker.awaitEvents(Duration.ofMillis(1)));
      for (String how : List.of("signal", "interrupt", "close")) {
        FutureTask<Boolean> sleep =
            new FutureTask<>(() -> worker.awaitEvents(PATIENCE.multipliedBy(2)));
        Thread sleeper = new Thread(sleep);
        while (!worker.arm()) worker.progress();
        sleeper.start();
        eventually(() -> Arrays.toString(sleeper.getStackTrace()).contains("Jni.sleep"));
        if (how.equals("signal")) worker.signal();
        if (how.equals("close")) worker.close();
        if (how.equals("interrupt")) {
          sleeper.interrupt();
          ExecutionException thrown = assertThrows(
              ExecutionException.class, () -> sleep.get(PATIENCE.toSeconds(), TimeUnit.SECONDS));
          assertInstanceOf(InterruptedException.class, thrown.getCause());
        } else {
          assertTrue(sleep.get(PATIENCE.toSeconds(), TimeUnit.SECONDS));
        }
      }
    }
  }

  @Test
  void aFlushCallbackMayCloseTheKeyAndTheMemory() {
    try (Workers w = new Workers(Row.TCP);
         Endpoint guarded = w.near.connect(w.far.address(), new EndpointOptions())) {
      ByteBuffer target = zeros(800);
      Memory memory = w.farContext.register(target);
      RemoteKey key = guarded.unpack(memory.pack());
      ByteBuffer source = pattern(800, 7);
      for (int at = 0; at < 800; at += 8)
        guarded.putImplicit(source.slice(at, 8), memory.address() + at, key);
      w.finish(w.near.flush(new Request(flushed -> {
        key.close();
        memory.close();
      })));
      assertEquals(source, target);
      fails(CLOSED, memory::pack);
      fails(CLOSED, () -> guarded.putImplicit(source, memory.address(), key));
    }
  }

  @Test
  void aListenerAcceptsAndRejects() {
    try (Workers w = new Workers(Row.TCP)) {
      List<ConnectionRequest> clients = new ArrayList<>();
      List<ErrorCode> errors = new ArrayList<>();
      EndpointOptions options =
          new EndpointOptions().onError((endpoint, error) -> errors.add(error.code()));
      try (Listener listener = w.far.listen(LOOPBACK, clients::add);
           Endpoint client = w.near.connect(listener.address(), options)) {
        w.until(() -> clients.size() == 1);
        assertEquals(LOOPBACK.getAddress(), clients.get(0).client().getAddress());
        Endpoint server = clients.get(0).accept(options);
        fails(CLOSED, () -> clients.get(0).accept(options));
        client.sendStream(pattern(9, 8), null);
        ByteBuffer into = zeros(9);
        w.finish(server.recvStream(into, Fill.ALL, new Request()));
        assertEquals(pattern(9, 8), into);

        Endpoint unwanted = w.near.connect(listener.address(), options);
        w.until(() -> clients.size() == 2);
        clients.get(1).reject();
        w.until(() -> errors.size() == 1);
        assertEquals(Optional.of(UNREACHABLE), unwanted.status());
        server.close();
        w.until(() -> errors.size() == 2);
        assertEquals(List.of(UNREACHABLE, PEER_LOST), errors);
      }
    }
  }

  @Test
  void implicitPutsAndReusedRequestsMakeNoGarbage() {
    var threads = (com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean();
    try (Workers w = new Workers(Row.SHM)) {
      ByteBuffer word = zeros(8);
      int[] ended = {0};
      Request request = new Request(done -> ended[0]++);
      Request receive = new Request(done -> ended[0]++);
      long allocated = 0;
      for (int pass = 0; pass < 2; pass++) {
        long before = threads.getCurrentThreadAllocatedBytes();
        for (int i = 0; i < 20_000; i++) {
          w.out.putImplicit(word, w.key.address(), w.key);
          w.out.put(word, w.key.address(), w.key, request).await(PATIENCE);
          w.far.recv(word, 1, EXACT_TAG, receive);
          w.out.send(word, 1, request).await(PATIENCE);
          receive.await(PATIENCE);
        }
        allocated = threads.getCurrentThreadAllocatedBytes() - before;
      }
      assertEquals(120_000, ended[0]);
      assertTrue(allocated < 20_000, allocated + " bytes in 80,000 operations");
    }
  }
}
