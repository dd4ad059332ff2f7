package io.farpoint;

import static io.farpoint.internal.Checks.nanos;
import static io.farpoint.internal.Fields.utf8;
import static io.farpoint.internal.VirtualThreads.onPlatformThread;

import io.farpoint.Operation.Kind;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import io.farpoint.internal.Library;
import io.farpoint.internal.VirtualThreads;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.LongFunction;
import java.util.function.LongUnaryOperator;

/** A named member of a job. It serves its segments with no further call, and is thread-safe. */
public final class Node implements AutoCloseable {
  final PendingOperations operations = new PendingOperations();
  final Executor executor;
  private final Handle handle;
  private final Peer self;
  private final Children children = new Children();
  private final AtomicBoolean closing = new AtomicBoolean();
  private final CompletableFuture<Void> closed = new CompletableFuture<>();

  private Node(Fields.Reader in, Executor executor) {
    this.executor = executor;
    handle = new Handle(in.number(), "Node", null);
    self = Peer.read(in);
  }

  /** Claims the name in the store. Throws {@code NAME_TAKEN} if a live node has it. */
  public static Node open(NodeOptions options) {
    Library.load();
    byte[] opened = onPlatformThread(() -> Jni.openNode(options.fields()));
    Node node = new Node(new Fields.Reader(opened), options.executor);
    Handle handle = node.handle;
    Children children = node.children;
    // A pending operation keeps its node reachable, so none is left when this runs.
    handle.whenCollected(node, () -> {
      children.close();
      handle.close();
    });
    return node;
  }

  /** This node as its peers see it. */
  public Peer self() {
    return self;
  }

  public Segment allocate(String name, long size) {
    return allocate(name, size, new SegmentOptions());
  }

  /** Allocates a zeroed, page-aligned segment, which peers on this host can map. */
  public Segment allocate(String name, long size, SegmentOptions options) {
    return allocate(name, new long[] {size}, options);
  }

  public Segment allocate(String name, long[] sizes) {
    return allocate(name, sizes, new SegmentOptions());
  }

  /** Allocates a segment with one region for each size. Each region is page-aligned. */
  public Segment allocate(String name, long[] sizes, SegmentOptions options) {
    byte[] regions = new Regions(null, sizes).fields();
    return segment(
        name, null, true, node -> Jni.allocate(node, utf8(name), regions, options.fields()));
  }

  public Segment expose(String name, ByteBuffer buffer) {
    return expose(name, buffer, new SegmentOptions());
  }

  /**
   * Exposes a buffer, and keeps it reachable until no peer can access it. A read-only buffer needs
   * {@link Access#READ_ONLY}.
   */
  public Segment expose(String name, ByteBuffer buffer, SegmentOptions options) {
    return expose(name, List.of(buffer), options);
  }

  public Segment expose(String name, List<ByteBuffer> buffers) {
    return expose(name, buffers, new SegmentOptions());
  }

  /** Exposes many buffers as the regions of one segment. */
  public Segment expose(String name, List<ByteBuffer> buffers, SegmentOptions options) {
    SegmentOptions fixed = options.copy();
    Regions regions = Regions.of(buffers, fixed.writable());
    return segment(name, regions.buffers, true,
        node -> Jni.expose(node, utf8(name), regions.buffers, regions.fields(), fixed.fields()));
  }

  /** <b>Unsafe:</b> the memory must stay valid until the segment has been withdrawn. */
  public Segment unsafeExpose(String name, long address, long size, SegmentOptions options) {
    return unsafeExpose(name, new long[] {address}, new long[] {size}, options);
  }

  /** <b>Unsafe:</b> the regions must stay valid until the segment has been withdrawn. */
  public Segment unsafeExpose(String name, long[] addresses, long[] sizes, SegmentOptions options) {
    byte[] regions = new Regions(null, sizes).fields(addresses);
    return segment(
        name, null, true, node -> Jni.expose(node, utf8(name), null, regions, options.fields()));
  }

  public Segment exposeFile(String name, java.nio.file.Path file) {
    return exposeFile(name, file, new SegmentOptions());
  }

  /** Maps and exposes a file. Peers' writes change it, and nobody may truncate it meanwhile. */
  public Segment exposeFile(String name, java.nio.file.Path file, SegmentOptions options) {
    SegmentOptions fixed = options.copy();
    byte[] path = utf8(file.toString());
    return segment(name, null, fixed.writable(),
        node -> Jni.exposeFile(node, utf8(name), path, fixed.fields()));
  }

  private Segment segment(
      String name, ByteBuffer[] exposed, boolean writable, LongFunction<byte[]> make) {
    // Making a segment waits for the store.
    return onPlatformThread(
        () -> call(handle, node -> new Segment(this, name, make.apply(node), exposed, writable)));
  }

  /** Registers local memory for transfers, without publishing it. */
  public Memory registerMemory(ByteBuffer buffer) {
    return registerMemory(List.of(buffer));
  }

  /** Registers many buffers as the regions of one Memory. */
  public Memory registerMemory(List<ByteBuffer> buffers) {
    return registerMemory(buffers, "");
  }

  /**
   * The same for buffers at a known location, such as {@code cpu:1}, which is then not detected.
   */
  public Memory registerMemory(List<ByteBuffer> buffers, String location) {
    Regions regions = Regions.of(buffers, true);
    return register(regions, regions.fields(), location);
  }

  /** <b>Unsafe:</b> the memory, which may be a device's, must outlive every use of it. */
  public Memory unsafeRegisterMemory(long address, long size, String location) {
    return unsafeRegisterMemory(new long[] {address}, new long[] {size}, location);
  }

  /** <b>Unsafe:</b> the regions, which may be a device's, must outlive every use of them. */
  public Memory unsafeRegisterMemory(long[] addresses, long[] sizes, String location) {
    Regions regions = new Regions(null, sizes);
    return register(regions, regions.fields(addresses), location);
  }

  private Memory register(Regions regions, byte[] fields, String location) {
    return call(handle, node -> {
      byte[] made = Jni.register(node, regions.buffers, fields, utf8(location));
      return new Memory(this, made, regions, null);
    });
  }

  /**
   * Returns one line of text with which another node can reach this one, with or without a store.
   * It holds this node's key, so whoever has it can reach the node's segments.
   */
  public String card() {
    return new Fields.Reader(call(handle, Jni::card)).text();
  }

  /**
   * Takes another node's card, so that {@code connect} finds that node by its name. Throws
   * {@code BAD_RECORD} if the card is damaged.
   */
  public Peer introduce(String card) {
    return Peer.read(new Fields.Reader(call(handle, node -> Jni.introduce(node, utf8(card)))));
  }

  public CompletableFuture<Endpoint> connect(String name) {
    return connect(name, null);
  }

  /**
   * Waits for the peer to appear, and fails with {@code NOT_FOUND} on a timeout. With {@link
   * Duration#ZERO} it only asks the store, and fails so if the peer is not there. The name may also
   * be {@code HOST:PORT}, if both nodes have the same token.
   */
  public CompletableFuture<Endpoint> connect(String name, Duration timeout) {
    return post(Kind.WAIT,
        node -> Jni.connect(node, utf8(name), nanos(timeout)), null, in -> new Endpoint(this, in));
  }

  public CompletableFuture<Void> disconnect(String name) {
    return disconnect(name, null);
  }

  /** Ends the links to and from that node, failing what is pending on them. */
  public CompletableFuture<Void> disconnect(String name, Duration timeout) {
    return post(Kind.WORK, node -> Jni.disconnect(node, utf8(name), nanos(timeout)), null, null);
  }

  public CompletableFuture<Void> disconnect(Peer peer) {
    return disconnect(peer, null);
  }

  /** The same for exactly one incarnation, so that a successor under its name is spared. */
  public CompletableFuture<Void> disconnect(Peer peer, Duration timeout) {
    byte[] name = utf8(peer.name());
    return post(Kind.WORK,
        node -> Jni.disconnectPeer(node, name, peer.incarnation(), nanos(timeout)), null, null);
  }

  public CompletableFuture<Void> flush() {
    return flush(null);
  }

  /** Flushes every endpoint. */
  public CompletableFuture<Void> flush(Duration timeout) {
    return post(Kind.FLUSH, node -> Jni.flushNode(node, nanos(timeout)), null, null);
  }

  public void withFailover(String peer, String segment,
      BiFunction<Endpoint, RemoteSegment, CompletableFuture<?>> transfer) {
    withFailover(peer, segment, transfer, new FailoverOptions());
  }

  /**
   * Connects to the peer, opens its segment, calls {@code transfer}, and blocks until its future
   * and a flush have ended. If the link fails, it repeats all of that on a new link. So the
   * transfer must be idempotent: it must use no atomics, and its notification may arrive twice.
   *
   * <p>It throws the last attempt's failure, or {@code PEER_LOST} if the peer has restarted. A
   * failure to connect is not retried. When it returns or throws, all that {@code transfer} posted
   * on the endpoint has ended, and the endpoint and the segment are closed.
   */
  public void withFailover(String peer, String segment,
      BiFunction<Endpoint, RemoteSegment, CompletableFuture<?>> transfer, FailoverOptions options) {
    Failover.run(this, peer, segment, transfer, options);
  }

  /** Makes an empty completion queue. */
  public Queue queue() {
    return call(handle, node -> new Queue(this, Jni.queue(node)));
  }

  public List<Notification> notifications() {
    return notifications(Integer.MAX_VALUE);
  }

  /**
   * Takes up to {@code most} of the unread notifications, oldest first, and never blocks. A pending
   * {@link #nextNotification} gets a notification first.
   */
  public List<Notification> notifications(int most) {
    Checks.size(most);
    return new Fields.Reader(call(handle, node -> Jni.notifications(node, most)))
        .list(Notification::read);
  }

  /**
   * Returns a descriptor for epoll that is readable exactly while notifications are unread. It
   * lasts until the node is closed. Neither read nor close it.
   */
  public int notificationFd() {
    return call(handle, Jni::notificationFd);
  }

  public CompletableFuture<Notification> nextNotification() {
    return post(Kind.WAIT, Jni::nextNotification, null, Notification::read);
  }

  public CompletableFuture<Message> recv(long tag, ByteBuffer into) {
    return recv(tag, -1, into);
  }

  /** A message that is too long fails with {@code TRUNCATED}, and stays queued. */
  public CompletableFuture<Message> recv(long tag, long mask, ByteBuffer into) {
    int position = into.position();
    int size = Checks.length(into, position, true);
    return post(
        Kind.WAIT, node -> Jni.recv(node, tag, mask, into, position, size), into, Message::read);
  }

  public Optional<Message> probe(long tag) {
    return probe(tag, -1);
  }

  /** Describes the message that {@code recv} would take now, without blocking. */
  public Optional<Message> probe(long tag, long mask) {
    Fields.Reader in = new Fields.Reader(call(handle, node -> Jni.probe(node, tag, mask)));
    return in.flag() ? Optional.of(Message.read(in)) : Optional.empty();
  }

  /** Lists the other nodes of the job in the order of their names. It blocks on the store. */
  public List<Peer> peers() {
    return new Fields.Reader(onPlatformThread(() -> call(handle, Jni::peers))).list(Peer::read);
  }

  /** The first call starts watching, and reports the nodes that are there as joined. */
  public CompletableFuture<PeerEvent> nextPeerEvent() {
    return post(Kind.WAIT, Jni::nextPeerEvent, null,
        in -> new PeerEvent(in.oneOf(PeerEvent.Kind.values()), Peer.read(in)));
  }

  public CompletableFuture<Void> barrier(String name, int members) {
    return barrier(name, members, null);
  }

  /** Completes when {@code members} nodes, including this one, have reached the barrier. */
  public CompletableFuture<Void> barrier(String name, int members, Duration timeout) {
    Checks.size(members);
    return post(
        Kind.WAIT, node -> Jni.barrier(node, utf8(name), members, nanos(timeout)), null, null);
  }

  /** Returns this node's traffic by peer, rail and path. */
  public Stats stats() {
    return new Stats(new Fields.Reader(call(handle, Jni::stats)));
  }

  @Override
  public void close() {
    close(null);
  }

  /**
   * Ends the node. It cancels the operations that only wait, lets posted transfers finish, and
   * closes the objects that were made from this node, but for its queues. When it returns, the
   * name and the ports are free, and no peer touches the node's memory.
   *
   * <p>It throws {@code TIMED_OUT} if a peer that has mapped a segment does not answer within the
   * timeout, but the node has ended all the same. A later call only waits for that end.
   */
  public void close(Duration timeout) {
    long limit = nanos(timeout);
    if (closing.getAndSet(true)) {
      closed.join();
      return;
    }
    VirtualThreads.runOnPlatformThread(() -> end(limit));
  }

  private void end(long limit) {
    List<Operation<?>> ended = new ArrayList<>();
    try {
      // Calls that began before this may still add operations and children, until they return.
      do {
        endOperations(ended);
        for (Handle child : children.all()) {
          child.close();
          child.awaitFreed();
        }
        handle.awaitIdle();
      } while (!children.all().isEmpty() || !operations.pendingBefore(Long.MAX_VALUE).isEmpty());
      Jni.closeNode(handle.pointer(), limit);
    } finally {
      // This comes before any of the user's stages, since those may close the node too.
      closed.complete(null);
      // Freeing the node waits for its callback thread, which may be waiting for these futures.
      for (Operation<?> operation : ended) operation.deliver();
      handle.closeAndFree();
      Reference.reachabilityFence(this);
    }
  }

  private void endOperations(List<Operation<?>> ended) {
    List<Operation<?>> pending = operations.pendingBefore(Long.MAX_VALUE);
    for (Operation<?> operation : pending) {
      if (operation.kind == Kind.WAIT) operation.requestCancel();
    }
    for (Operation<?> operation : pending) {
      operation.await(Long.MAX_VALUE);
      operation.resolve();
    }
    ended.addAll(pending);
  }

  /** Frees a native object when this node closes, or when {@code owner}, if any, is collected. */
  Handle adopt(Object owner, long pointer, String kind, Runnable afterwards) {
    Handle child = children.add(remove -> new Handle(pointer, kind, () -> {
      remove.run();
      if (afterwards != null) afterwards.run();
    }));
    if (owner != null) child.whenCollected(owner, child::close);
    return child;
  }

  <T> T call(Handle used, LongFunction<T> body) {
    return used.call(this, pointer -> {
      if (closing.get()) throw Handle.closed("Node");
      return body.apply(pointer);
    });
  }

  private <T> CompletableFuture<T> post(
      Kind kind, LongUnaryOperator start, Object borrowed, Function<Fields.Reader, T> decoder) {
    return post(handle, null, kind, start, borrowed, decoder);
  }

  <T> CompletableFuture<T> post(Handle used, Endpoint endpoint, Kind kind, LongUnaryOperator start,
      Object borrowed, Function<Fields.Reader, T> decoder) {
    return post(used, endpoint, kind, start, borrowed, 0, decoder);
  }

  <T> CompletableFuture<T> post(Handle used, Endpoint endpoint, Kind kind, LongUnaryOperator start,
      Object borrowed, int notified, Function<Fields.Reader, T> decoder) {
    if (endpoint != null && VirtualThreads.isCurrent() && operations.postMayBlock())
      return onPlatformThread(() -> post(used, endpoint, kind, start, borrowed, notified, decoder));
    long pointer = used.acquire();
    try {
      if (closing.get()) throw Handle.closed("Node");
      long request = start.applyAsLong(pointer);
      if (request < 0 || request == 0 && kind != Kind.FLUSH) return new Succeeded<>(request);
      Operation<T> operation =
          new Operation<>(this, endpoint, kind, request, borrowed, notified, decoder);
      operation.start();
      return operation;
    } finally {
      used.release();
    }
  }
}
