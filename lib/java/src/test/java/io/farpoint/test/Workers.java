package io.farpoint.test;

import static io.farpoint.test.Support.eventually;

import io.farpoint.ucp.Context;
import io.farpoint.ucp.Endpoint;
import io.farpoint.ucp.EndpointOptions;
import io.farpoint.ucp.Memory;
import io.farpoint.ucp.RemoteKey;
import io.farpoint.ucp.Request;
import io.farpoint.ucp.Worker;
import java.util.function.BooleanSupplier;

/** Two connected workers of different contexts, progressed by the test. On `self` they are one. */
final class Workers implements AutoCloseable {
  static final int SIZE = 1 << 20;

  final Context nearContext;
  final Context farContext;
  final Worker near;
  final Worker far;
  final Endpoint out;
  final Endpoint back;
  final Memory memory;
  final RemoteKey key;

  Workers(Row row) {
    nearContext = new Context(row.contextOptions());
    farContext = row.isSelf() ? nearContext : new Context(row.contextOptions());
    near = nearContext.newWorker();
    far = row.isSelf() ? near : farContext.newWorker();
    EndpointOptions plain = new EndpointOptions().peerErrorHandling(false);
    out = near.connect(far.address(), plain);
    back = row.isSelf() ? out : far.connect(near.address(), plain);
    memory = farContext.allocate(SIZE);
    key = out.unpack(memory.pack());
    finish(out.flush());
  }

  void until(BooleanSupplier condition) {
    eventually(() -> {
      near.progress();
      far.progress();
      return condition.getAsBoolean();
    });
  }

  Request finish(Request request) {
    until(request::isDone);
    return request.await();
  }

  @Override
  public void close() {
    try (nearContext; farContext; memory; near; far) {
      Request first = out.closeGracefully(new Request());
      Request second = back == out ? first : back.closeGracefully(new Request());
      until(() -> first.isDone() && second.isDone());
    }
  }
}
