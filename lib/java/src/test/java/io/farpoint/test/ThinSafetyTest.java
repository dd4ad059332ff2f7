package io.farpoint.test;

import static io.farpoint.ErrorCode.BAD_RECORD;
import static io.farpoint.ErrorCode.CANCELLED;
import static io.farpoint.ErrorCode.CLOSED;
import static io.farpoint.ErrorCode.INVALID_ARGUMENT;
import static io.farpoint.ErrorCode.OUT_OF_BOUNDS;
import static io.farpoint.ErrorCode.READ_ONLY;
import static io.farpoint.test.Support.collect;
import static io.farpoint.test.Support.collectUntil;
import static io.farpoint.test.Support.eventually;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.inThread;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.residentBytes;
import static io.farpoint.test.Support.zeros;
import static io.farpoint.ucp.Worker.EXACT_TAG;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.ucp.Context;
import io.farpoint.ucp.Endpoint;
import io.farpoint.ucp.EndpointOptions;
import io.farpoint.ucp.Fill;
import io.farpoint.ucp.Memory;
import io.farpoint.ucp.RemoteKey;
import io.farpoint.ucp.Request;
import io.farpoint.ucp.Worker;
import java.io.File;
import java.io.IOException;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;

class ThinSafetyTest {
  @Test
  void wrongBuffersKeysAndAddressesAreRefused() {
    try (Workers w = new Workers(Row.TCP);
         Memory constant = w.farContext.register(zeros(8).asReadOnlyBuffer())) {
      long at = w.key.address();
      for (ByteBuffer wrong : List.of(ByteBuffer.allocate(8), zeros(8).asReadOnlyBuffer())) {
        fails(INVALID_ARGUMENT, () -> w.out.get(wrong, at, w.key));
        fails(INVALID_ARGUMENT, () -> w.near.recv(wrong, 0, 0));
        fails(INVALID_ARGUMENT, () -> w.out.recvStream(new ByteBuffer[] {wrong}, Fill.SOME, null));
      }
      fails(INVALID_ARGUMENT, () -> w.out.send(ByteBuffer.allocate(8), 0));
      fails(INVALID_ARGUMENT, () -> w.nearContext.register(ByteBuffer.allocate(8)));
      fails(INVALID_ARGUMENT, () -> w.back.put(zeros(8), at, w.key));
      fails(
          READ_ONLY, () -> w.out.put(zeros(8), constant.address(), w.out.unpack(constant.pack())));
      fails(OUT_OF_BOUNDS, () -> w.out.putImplicit(zeros(8), 0, w.key));
      fails(BAD_RECORD, () -> w.out.unpack(w.far.address()));
      fails(BAD_RECORD, () -> w.near.connect(pattern(200, 1), new EndpointOptions()));
      fails(BAD_RECORD, () -> w.near.connect(w.far.address().limit(20), new EndpointOptions()));
      Request pending = w.near.recv(zeros(8), 0, 0);
      fails(INVALID_ARGUMENT, () -> w.out.flush(pending));
    }
  }

  @Test
  void whatACallbackOrAHandlerThrowsComesOutOfProgress() {
    try (Workers w = new Workers(Row.TCP)) {
      w.far.recv(
          zeros(8), 1, EXACT_TAG, new Request(done -> { throw new IllegalStateException(); }));
      Request next = w.far.recv(zeros(8), 1, EXACT_TAG);
      w.out.send(zeros(8), 1);
      w.out.send(zeros(8), 1);
      assertThrows(IllegalStateException.class, () -> w.until(() -> false));
      assertEquals(8, w.finish(next).size());

      w.far.onActiveMessage(1, message -> w.far.recv(zeros(8), 2, EXACT_TAG).await());
      w.out.sendActive(1, new byte[0], zeros(0), null);
      fails(INVALID_ARGUMENT, () -> w.until(() -> false));
    }
  }

  @Test
  void aHandlerMayCloseItsEndpointAndItsWorker() {
    try (Context context = new Context(Row.TCP.contextOptions())) {
      Worker worker = context.newWorker();
      Endpoint endpoint = worker.connect(worker.address(), new EndpointOptions());
      worker.onActiveMessage(1, message -> {
        endpoint.close();
        worker.close();
      });
      endpoint.sendActive(1, new byte[0], zeros(0), null);
      fails(CLOSED, () -> eventually(() -> worker.progress() < 0));
    }
  }

  @Test
  void anyClosingOrderWorksWhileAnotherThreadCalls() throws Exception {
    for (int seed = 0; seed < 12; seed++) {
      Context context = new Context(Row.TCP.contextOptions());
      Worker worker = context.newWorker();
      Worker target = context.newWorker();
      Memory memory = context.allocate(4096);
      Endpoint endpoint = worker.connect(target.address(), new EndpointOptions());
      RemoteKey key = endpoint.unpack(memory.pack());
      ByteBuffer view = seed % 2 == 0 ? memory.buffer().slice(8, 8) : zeros(8);
      Request pending = worker.recv(zeros(8), 1, EXACT_TAG);
      AtomicInteger rounds = new AtomicInteger();
      CompletableFuture<Void> caller = inThread(() -> fails(CLOSED, () -> eventually(() -> {
        endpoint.put(view, key.address(), key);
        worker.progress();
        target.progress();
        return rounds.incrementAndGet() < 0;
      })));
      eventually(() -> rounds.get() > 50);
      List<AutoCloseable> all = Arrays.asList(context, worker, target, memory, endpoint, key);
      Collections.shuffle(all, new Random(seed));
      for (AutoCloseable each : all) {
        each.close();
        each.close();
      }
      caller.join();
      fails(CANCELLED, pending::await);
      fails(CLOSED, context::newWorker);
      assertEquals(7, view.putLong(0, 7).getLong(0));
    }
  }

  /** In each turn the owner calls often enough to get the bias of the worker's lock. */
  @Test
  void anotherThreadWaitsForTheOneThatHadTheWorkerToItself() {
    try (Context context = new Context(Row.SELF.contextOptions());
         Worker worker = context.newWorker()) {
      Endpoint endpoint =
          worker.connect(worker.address(), new EndpointOptions().peerErrorHandling(false));
      ByteBuffer empty = zeros(0);
      Runnable send = () -> endpoint.sendActive(1, new byte[0], empty, null);
      for (int turn = 0; turn < 6; turn++) {
        for (int i = 0; i < 2048 << turn; i++) worker.progress();
        List<String> order = new ArrayList<>();
        Thread intruder = new Thread(send);
        // On `self` a handler runs inside the send, with the lock held.
        worker.onActiveMessage(1, message -> {
          if (Thread.currentThread() != intruder) {
            intruder.start();
            eventually(() -> intruder.getState() != Thread.State.RUNNABLE);
            worker.maxActiveHeader();
          }
          order.add(Thread.currentThread() == intruder ? "intruder" : "owner");
        });
        send.run();
        eventually(() -> !intruder.isAlive());
        assertEquals(List.of("owner", "intruder"), order);
      }
    }
  }

  @Test
  void buffersOutliveTheirReferencesWhileInUse() {
    try (Workers w = new Workers(Row.TCP)) {
      int size = 4 << 20;
      ByteBuffer source = pattern(size, 2);
      WeakReference<ByteBuffer> weak = new WeakReference<>(source);
      RemoteKey key = w.out.unpack(w.farContext.register(zeros(size)).pack());
      w.out.putImplicit(source, key.address(), key);
      source = null;
      collect();
      assertNotNull(weak.get());
      w.finish(w.out.flush());
      ByteBuffer back = zeros(size);
      w.finish(w.out.get(back, key.address(), key));
      assertEquals(pattern(size, 2), back);
      collectUntil(() -> weak.get() == null);
    }
  }

  @Test
  void memoryOutlivesAPutThatWasNeverFlushed() {
    try (Workers w = new Workers(Row.TCP)) {
      ByteBuffer target = zeros(8);
      WeakReference<ByteBuffer> weak = new WeakReference<>(target);
      Memory memory = w.farContext.register(target);
      ByteBuffer packed = memory.pack();
      try (RemoteKey key = w.out.unpack(packed)) {
        w.out.putImplicit(pattern(8, 3), key.address(), key);
      }
      memory.close();
      target = null;
      memory = null;
      collect();
      w.finish(w.out.flush());
      assertEquals(pattern(8, 3), weak.get());
      fails(CLOSED, () -> w.out.unpack(packed));
    }
  }

  @Test
  void aLeakedWorkerIsClosed() {
    long before = descriptors();
    Worker worker = new Context(Row.TCP.contextOptions()).newWorker();
    Endpoint endpoint = worker.connect(worker.address(), new EndpointOptions());
    ByteBuffer buffer = zeros(8);
    WeakReference<ByteBuffer> weak = new WeakReference<>(buffer);
    worker.recv(buffer, 1, EXACT_TAG, new Request(closing(endpoint)));
    assertTrue(descriptors() > before);
    Reference.reachabilityFence(worker);
    worker = null;
    endpoint = null;
    buffer = null;
    collectUntil(() -> weak.get() == null && descriptors() <= before);
  }

  private static Consumer<Request> closing(Endpoint endpoint) {
    return done -> endpoint.close();
  }

  private static long descriptors() {
    return new File("/proc/self/fd").list().length;
  }

  @Test
  void aMillionOperationsAndAThousandConnectionsLeaveMemoryFlat() throws IOException {
    try (Workers w = new Workers(Row.SHM)) {
      churn(w, 200);
      long before = residentBytes();
      churn(w, 1000);
      long growth = residentBytes() - before;
      assertTrue(growth < 8 << 20, "grew by " + growth + " bytes");
    }
  }

  private static void churn(Workers w, int connections) {
    ByteBuffer word = zeros(8);
    ByteBuffer address = w.far.address();
    EndpointOptions options = new EndpointOptions().peerErrorHandling(false);
    for (int connection = 0; connection < connections; connection++) {
      Endpoint endpoint = w.near.connect(address, options);
      for (int i = 0; i < 500; i++) {
        Request received = w.far.recv(word, 1, EXACT_TAG);
        endpoint.send(word, 1);
        w.finish(received);
      }
      w.finish(endpoint.closeGracefully(new Request()));
    }
    collect();
  }
}
