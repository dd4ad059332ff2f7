package io.farpoint.test;

import static io.farpoint.ErrorCode.BAD_RECORD;
import static io.farpoint.ErrorCode.CANCELLED;
import static io.farpoint.ErrorCode.INVALID_ARGUMENT;
import static io.farpoint.ErrorCode.UNAUTHORIZED;
import static io.farpoint.ErrorCode.UNSUPPORTED;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.futureFails;
import static io.farpoint.test.Support.pattern;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.Endpoint;
import io.farpoint.Node;
import io.farpoint.NodeOptions;
import io.farpoint.Peer;
import io.farpoint.Segment;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Optional;
import org.junit.jupiter.api.Test;

/** Nodes without a store, which meet by card or by address. */
class LinkTest {
  private static NodeOptions storeless(String name) {
    return Row.TCP.nodeOptions(name, "").rendezvous("none");
  }

  private static int freePort() throws IOException {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    }
  }

  private static void putsInto(Node owner, Endpoint endpoint) {
    try (Segment segment = owner.allocate("data", 64)) {
      endpoint.put(pattern(64, 3), endpoint.open("data").join(), 0);
      endpoint.flush().join();
      assertEquals(pattern(64, 3), segment.buffer());
    }
  }

  @Test
  void aCardIntroducesANodeAndADamagedOneIsRefused() {
    try (Node owner = Node.open(storeless("owner")); Node client = Node.open(storeless("client"))) {
      String card = owner.card();
      fails(BAD_RECORD, () -> client.introduce(card.substring(0, card.length() / 2)));
      assertEquals(owner.self(), client.introduce(card));
      putsInto(owner, client.connect("owner").join());
      fails(UNSUPPORTED, client::peers);
    }
  }

  @Test
  void aSharedTokenReachesTheAddressThatANodeListensOn() throws IOException {
    String address = "127.0.0.1:" + freePort();
    try (Node owner = Node.open(storeless("owner").listen(address).token("sesame"));
         Node client = Node.open(storeless("client").token("sesame").encrypt(true));
         Node stranger = Node.open(storeless("stranger").token("barley"))) {
      Endpoint endpoint = client.connect(address).join();
      assertEquals(owner.self(), endpoint.peer());
      putsInto(owner, endpoint);
      futureFails(UNAUTHORIZED, stranger.connect(address));
    }
  }

  @Test
  void eachOptionOfTheLinkReachesTheNode() {
    NodeOptions listen = storeless("a").listen(":port");
    assertTrue(fails(INVALID_ARGUMENT, () -> Node.open(listen)).getMessage().contains("listen"));
    NodeOptions advertise = storeless("a").advertise("host:port");
    assertTrue(
        fails(INVALID_ARGUMENT, () -> Node.open(advertise)).getMessage().contains("advertise"));
    NodeOptions threads = storeless("a").threads(65);
    assertTrue(fails(INVALID_ARGUMENT, () -> Node.open(threads)).getMessage().contains("threads"));
    NodeOptions encrypt = storeless("a").encrypt(true).transports("rc");
    assertTrue(fails(INVALID_ARGUMENT, () -> Node.open(encrypt)).getMessage().contains("encrypt"));
  }

  @Test
  void disconnectingAPeerEndsThatIncarnationAlone() {
    try (Nodes n = new Nodes(Row.TCP)) {
      Peer peer = n.endpoint.peer();
      Peer earlier = new Peer(peer.name(), ~peer.incarnation(), peer.host(), 1, peer.metadata());
      n.client.disconnect(earlier).join();
      assertEquals(Optional.empty(), n.endpoint.status());
      n.client.disconnect(peer).join();
      assertEquals(Optional.of(CANCELLED), n.endpoint.status());
    }
  }
}
