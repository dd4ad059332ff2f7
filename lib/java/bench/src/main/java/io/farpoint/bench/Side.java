package io.farpoint.bench;

import io.farpoint.ucp.Context;
import io.farpoint.ucp.ContextOptions;
import io.farpoint.ucp.Endpoint;
import io.farpoint.ucp.EndpointOptions;
import io.farpoint.ucp.Feature;
import io.farpoint.ucp.Memory;
import io.farpoint.ucp.RemoteKey;
import io.farpoint.ucp.Request;
import io.farpoint.ucp.Worker;
import java.nio.ByteBuffer;
import org.openucx.jucx.UcxCallback;
import org.openucx.jucx.UcxUtils;
import org.openucx.jucx.ucp.UcpContext;
import org.openucx.jucx.ucp.UcpEndpoint;
import org.openucx.jucx.ucp.UcpEndpointParams;
import org.openucx.jucx.ucp.UcpMemMapParams;
import org.openucx.jucx.ucp.UcpMemory;
import org.openucx.jucx.ucp.UcpParams;
import org.openucx.jucx.ucp.UcpRemoteKey;
import org.openucx.jucx.ucp.UcpRequest;
import org.openucx.jucx.ucp.UcpWorker;
import org.openucx.jucx.ucp.UcpWorkerParams;

/** One end of a connection over shared memory, through either library. Messages have 8 bytes. */
abstract class Side {
  final ByteBuffer word = ByteBuffer.allocateDirect(8);
  long completions;

  static Side of(String library) {
    return library.equals("jucx") ? new Jucx() : new Farpoint();
  }

  abstract ByteBuffer address();

  abstract ByteBuffer key();

  abstract long base();

  abstract void connect(ByteBuffer address, ByteBuffer key, long base) throws Exception;

  abstract void putImplicit();

  /** An implicit put that always crosses JNI, as every put does on a NIC. */
  void putFromAddress() {
    putImplicit();
  }

  /** Puts, and waits until the callback has run. */
  abstract void put() throws Exception;

  abstract void send() throws Exception;

  abstract void postReceive();

  abstract void awaitReceive() throws Exception;

  private static final class Farpoint extends Side {
    private final Context context =
        new Context(new ContextOptions().features(Feature.TAG, Feature.RMA).set("TLS", "shm"));
    private final Worker worker = context.newWorker();
    private final Memory memory = context.allocate(4096);
    private final Request counted = new Request(done -> completions++);
    private final Request sent = new Request();
    private final Request received = new Request();
    private Endpoint endpoint;
    private RemoteKey key;
    private long target;

    @Override
    ByteBuffer address() {
      return worker.rawAddress();
    }

    @Override
    ByteBuffer key() {
      return memory.packRaw();
    }

    @Override
    long base() {
      return memory.address();
    }

    @Override
    void connect(ByteBuffer address, ByteBuffer packed, long base) {
      endpoint = worker.unsafeConnect(address, new EndpointOptions().peerErrorHandling(false));
      key = endpoint.unsafeUnpack(packed, base, 4096);
      target = base;
    }

    @Override
    void putImplicit() {
      endpoint.putImplicit(word, target, key);
    }

    @Override
    void putFromAddress() {
      endpoint.unsafePut(memory.address(), 8, target, key, null);
    }

    @Override
    void put() {
      endpoint.put(word, target, key, counted).await();
    }

    @Override
    void send() {
      endpoint.send(word, 1, sent).await();
    }

    @Override
    void postReceive() {
      worker.recv(word, 0, 0, received);
    }

    @Override
    void awaitReceive() {
      received.await();
    }
  }

  /** This uses raw addresses, which is JUCX's fastest form. */
  private static final class Jucx extends Side {
    private final UcpContext context = new UcpContext(
        new UcpParams().requestTagFeature().requestRmaFeature().setConfig("TLS", "shm"));
    private final UcpWorker worker = context.newWorker(new UcpWorkerParams());
    private final UcpMemory memory =
        context.memoryMap(new UcpMemMapParams().allocate().setLength(4096));
    private final long local = UcxUtils.getAddress(word);
    private final UcxCallback counted = new UcxCallback() {
      @Override
      public void onSuccess(UcpRequest request) {
        completions++;
      }
    };
    private UcpEndpoint endpoint;
    private UcpRemoteKey key;
    private UcpRequest received;
    private long target;

    @Override
    ByteBuffer address() {
      return worker.getAddress();
    }

    @Override
    ByteBuffer key() {
      return memory.getRemoteKeyBuffer();
    }

    @Override
    long base() {
      return memory.getAddress();
    }

    @Override
    void connect(ByteBuffer address, ByteBuffer packed, long base) {
      endpoint = worker.newEndpoint(new UcpEndpointParams().setUcpAddress(address));
      key = endpoint.unpackRemoteKey(packed);
      target = base;
    }

    @Override
    void putImplicit() {
      endpoint.putNonBlockingImplicit(local, 8, target, key);
    }

    @Override
    void put() throws Exception {
      worker.progressRequest(endpoint.putNonBlocking(local, 8, target, key, counted));
    }

    @Override
    void send() throws Exception {
      worker.progressRequest(endpoint.sendTaggedNonBlocking(local, 8, 1, null));
    }

    @Override
    void postReceive() {
      received = worker.recvTaggedNonBlocking(local, 8, 0, 0, null);
    }

    @Override
    void awaitReceive() throws Exception {
      worker.progressRequest(received);
    }
  }
}
