package io.farpoint.test;

import static io.farpoint.ErrorCode.CLOSED;
import static io.farpoint.ErrorCode.NOT_FOUND;
import static io.farpoint.test.Support.eventually;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.zeros;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.farpoint.ucp.ActiveMessage;
import io.farpoint.ucp.ConnectionRequest;
import io.farpoint.ucp.Context;
import io.farpoint.ucp.ContextOptions;
import io.farpoint.ucp.Endpoint;
import io.farpoint.ucp.EndpointOptions;
import io.farpoint.ucp.Feature;
import io.farpoint.ucp.Fill;
import io.farpoint.ucp.Listener;
import io.farpoint.ucp.Request;
import io.farpoint.ucp.Worker;
import io.farpoint.ucp.WorkerOptions;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class ThinOptionsTest {
  @Matrix("thin active messages")
  void aKeptMessageOutlivesItsHandler(Row row) {
    try (Workers w = new Workers(row)) {
      List<ActiveMessage> kept = new ArrayList<>();
      w.far.onActiveMessage(1, message -> kept.add(message.keep()));
      for (int size : new int[] {16, Workers.SIZE}) {
        ByteBuffer payload = pattern(size, 3);
        Request sent = w.out.sendActive(1, new byte[] {7}, payload, new Request());
        w.until(() -> !kept.isEmpty());
        ActiveMessage message = kept.remove(0);
        assertEquals(7, message.header()[0]);
        ByteBuffer into = zeros(size);
        w.finish(message.recv(into, new Request()));
        w.finish(sent);
        assertEquals(payload, into);
        message.close();
        fails(CLOSED, message::header);
      }
    }
  }

  @Test
  void aListenerLearnsWhoItsClientIs() {
    try (Workers w = new Workers(Row.TCP)) {
      Worker named = w.nearContext.newWorker(new WorkerOptions().clientId(42));
      List<ConnectionRequest> clients = new ArrayList<>();
      Listener listener = w.far.listen(new InetSocketAddress("127.0.0.1", 0), clients::add);
      EndpointOptions options = new EndpointOptions().sendClientId(true);
      options.localAddress(new InetSocketAddress("127.0.0.2", 0));
      fails(NOT_FOUND, () -> named.connect(listener.address(), options));
      InetSocketAddress from = new InetSocketAddress("127.0.0.1", 0);
      Endpoint client = named.connect(listener.address(), options.localAddress(from));
      w.until(() -> named.progress() == 0 && clients.size() == 1);
      assertEquals(42, clients.get(0).clientId());
      assertEquals(from.getAddress(), clients.get(0).client().getAddress());
      assertEquals(listener.address(), client.socketAddresses().orElseThrow().remote());
      assertEquals(Optional.empty(), w.out.socketAddresses());
      named.close();
      listener.close();
    }
  }

  @Test
  void twoEndpointsToTheirOwnWorkerCanBeJoined() {
    ContextOptions options = new ContextOptions().features(Feature.STREAM).set("TLS", "self");
    EndpointOptions joined = new EndpointOptions().peerErrorHandling(false).allowLoopback(false);
    try (Context context = new Context(options)) {
      Worker worker = context.newWorker();
      Endpoint first = worker.connect(worker.address(), joined);
      Endpoint second = worker.connect(worker.address(), joined);
      first.sendStream(pattern(9, 8), null);
      ByteBuffer into = zeros(9);
      Request received = second.recvStream(into, Fill.ALL, new Request());
      eventually(() -> worker.progress() == 0 && received.isDone());
      assertEquals(pattern(9, 8), into);
      worker.close();
    }
  }
}
