package io.farpoint.test;

import io.farpoint.Endpoint;
import io.farpoint.Node;
import io.farpoint.RemoteSegment;
import io.farpoint.Segment;
import java.util.UUID;

/** An owner with a segment, and a client that has opened it. On `self` they are one node. */
final class Nodes implements AutoCloseable {
  static final int SIZE = 1 << 20;

  final String job = UUID.randomUUID().toString();
  final Node owner;
  final Node client;
  final Segment segment;
  final Endpoint endpoint;
  final RemoteSegment remote;

  Nodes(Row row) {
    owner = Node.open(row.nodeOptions("owner", job).metadata(new byte[] {0, 1, -1}));
    client = row.isSelf() ? owner : Node.open(row.nodeOptions("client", job));
    segment = owner.allocate("data", SIZE);
    endpoint = client.connect("owner").join();
    remote = endpoint.open("data").join();
  }

  @Override
  public void close() {
    client.close();
    owner.close();
  }
}
