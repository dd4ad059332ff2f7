package io.farpoint.test;

import static io.farpoint.ErrorCode.CLOSED;
import static io.farpoint.ErrorCode.INVALID_ARGUMENT;
import static io.farpoint.test.Support.collect;
import static io.farpoint.test.Support.eventually;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.inThread;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.zeros;
import static io.farpoint.ucp.Worker.EXACT_TAG;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotSame;
import static org.junit.jupiter.api.Assertions.assertSame;

import io.farpoint.ErrorCode;
import io.farpoint.ucp.ConnectionRequest;
import io.farpoint.ucp.Endpoint;
import io.farpoint.ucp.EndpointOptions;
import io.farpoint.ucp.Fill;
import io.farpoint.ucp.Listener;
import io.farpoint.ucp.Protocol;
import io.farpoint.ucp.ReplyEndpoint;
import io.farpoint.ucp.Request;
import io.farpoint.ucp.Worker;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** What a server does on the thin layer: it takes clients, turns them away and answers them. */
class ThinServerTest {
  private static final InetSocketAddress LOOPBACK = new InetSocketAddress("127.0.0.1", 0);
  private static final EndpointOptions GUARDED = new EndpointOptions();

  @Test
  void aClientIsAcceptedOnAWorkerThatAnotherThreadProgresses() {
    List<ConnectionRequest> clients = new ArrayList<>();
    AtomicBoolean stop = new AtomicBoolean();
    try (Workers w = new Workers(Row.TCP); Worker pooled = w.farContext.newWorker();
         Listener listener = w.far.listen(LOOPBACK, clients::add);
         Endpoint client = w.near.connect(listener.address(), GUARDED)) {
      CompletableFuture<Void> thread =
          inThread(() -> eventually(() -> pooled.progress() == 0 && stop.get()));
      w.until(() -> !clients.isEmpty());
      ConnectionRequest waiting = clients.get(0);
      Worker closed = w.farContext.newWorker();
      closed.close();
      fails(CLOSED, () -> waiting.acceptOn(closed, GUARDED));
      fails(INVALID_ARGUMENT, () -> waiting.acceptOn(w.near, GUARDED));
      try (Endpoint server = waiting.acceptOn(pooled, GUARDED)) {
        fails(CLOSED, () -> waiting.accept(GUARDED));
        ByteBuffer into = zeros(9);
        Request received = server.recvStream(into, Fill.ALL, new Request());
        client.sendStream(pattern(9, 1), null);
        eventually(() -> w.near.progress() == 0 && received.isDone());
        assertEquals(pattern(9, 1), into);
      }
      stop.set(true);
      thread.join();
    }
  }

  @Test
  void clientsAreTurnedAwayAtAnyStageOfConnecting() {
    try (Workers w = new Workers(Row.TCP)) {
      for (int round = 0; round < 60; round++) {
        List<ConnectionRequest> waiting = new ArrayList<>();
        Listener listener = w.far.listen(LOOPBACK, waiting::add);
        List<Endpoint> clients =
            Stream.generate(() -> w.near.connect(listener.address(), GUARDED)).limit(4).toList();
        int offered = round % 5;
        w.until(() -> waiting.size() >= offered);
        if (round % 3 == 0) clients.forEach(Endpoint::close);
        if (round % 2 == 0) waiting.forEach(ConnectionRequest::reject);
        listener.close();
        w.until(() -> clients.stream().allMatch(client -> client.status().isPresent()));
        for (ConnectionRequest late : waiting) fails(CLOSED, () -> late.accept(GUARDED));
        clients.forEach(Endpoint::close);
      }
    }
  }

  @Matrix("thin active messages")
  void aMessageIsAnsweredAfterItsHandler(Row row) {
    try (Workers w = new Workers(row)) {
      List<ReplyEndpoint> senders = new ArrayList<>();
      w.far.onActiveMessage(1, message -> senders.add(message.replyEndpoint()));
      ask(w, w.out, senders);
      senders.clear();
      collect();
      ReplyEndpoint sender = ask(w, w.out, senders);
      assertSame(sender, ask(w, w.out, senders));
      assertEquals(Optional.empty(), sender.status());

      ByteBuffer tagged = zeros(100_000);
      Request received = w.near.recv(tagged, 5, EXACT_TAG);
      w.finish(sender.send(pattern(100_000, 2), 5, new Request()));
      w.finish(received);
      assertEquals(pattern(100_000, 2), tagged);
      ByteBuffer active = zeros(16);
      w.near.onActiveMessage(2, message -> message.recv(active, null));
      w.finish(sender.sendActive(2, new byte[0], pattern(16, 3), new Request()));
      w.until(() -> active.equals(pattern(16, 3)));

      w.out.sendActive(1, new byte[0], zeros(0), null);
      fails(INVALID_ARGUMENT, () -> w.until(() -> false));
    }
  }

  @Test
  void aReplyEndpointOutlivesItsConnectionAndItsWorker() {
    List<ReplyEndpoint> senders = new ArrayList<>();
    List<Endpoint> accepted = new ArrayList<>();
    ReplyEndpoint other;
    try (Workers w = new Workers(Row.TCP);
         Listener listener = w.far.listen(LOOPBACK, each -> accepted.add(each.accept(GUARDED)))) {
      w.far.onActiveMessage(1, message -> senders.add(message.replyEndpoint()));
      Endpoint client = w.near.connect(listener.address(), GUARDED);
      ReplyEndpoint sender = ask(w, client, senders);
      other = ask(w, w.out, senders);
      assertNotSame(sender, other);
      client.close();
      w.until(() -> sender.status().isPresent());
      ErrorCode why = sender.status().orElseThrow();
      fails(why, () -> sender.send(zeros(8), 1, null));
      fails(why, () -> sender.sendActive(1, new byte[0], zeros(8), null));
      accepted.get(0).close();
    }
    assertEquals(Optional.of(CLOSED), other.status());
    fails(CLOSED, () -> other.send(zeros(8), 1, null));
  }

  /** Sends a message that allows a reply, and returns what its handler added to the list. */
  private static ReplyEndpoint ask(Workers w, Endpoint client, List<ReplyEndpoint> senders) {
    int before = senders.size();
    client.sendActive(1, new byte[0], zeros(0), Protocol.EAGER, true, null);
    w.until(() -> senders.size() > before);
    return senders.get(before);
  }
}
