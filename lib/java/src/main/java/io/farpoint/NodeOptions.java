package io.farpoint;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Executor;

/** The options of a node. An unset option is read from its {@code FARPOINT_} variable, if any. */
public final class NodeOptions {
  private String name = "";
  private String rendezvous = "";
  private String listen = "";
  private String advertise = "";
  private Boolean encrypt;
  private int threads = -1;
  private String transports = "";
  private String devices = "";
  private Path path;
  private String topology = "";
  private Duration timeout;
  private Duration lease;
  private String token = "";
  private byte[] metadata = {};
  private boolean serve;
  private boolean insecure;
  private int gidIndex = -1;
  Executor executor = Runnable::run;

  public NodeOptions() {}

  public static NodeOptions named(String name) {
    return new NodeOptions().name(name);
  }

  /** The name must be unique in the job. By default the node generates one. */
  public NodeOptions name(String value) {
    name = Objects.requireNonNull(value);
    return this;
  }

  /**
   * The store's URL, or {@code none} for no store. The default is a private per-user directory on
   * this host.
   */
  public NodeOptions rendezvous(String value) {
    rendezvous = Objects.requireNonNull(value);
    return this;
  }

  /**
   * Where the node accepts links: {@code HOST}, {@code HOST:PORT}, {@code :PORT} or
   * {@code :PORT-PORT}. The default is a free port on the node's NICs, or on loopback alone with
   * the default store.
   */
  public NodeOptions listen(String value) {
    listen = Objects.requireNonNull(value);
    return this;
  }

  /** What peers dial: a list of {@code HOST}, {@code HOST:PORT} or {@code :PORT}. */
  public NodeOptions advertise(String value) {
    advertise = Objects.requireNonNull(value);
    return this;
  }

  /** How many threads move the node's bytes over the network, from 1 to 64. The default is 1. */
  public NodeOptions threads(int count) {
    threads = Math.max(count, 0);
    return this;
  }

  /** Encrypts the connections to peers, but not to the store, with TLS 1.3. It rules out RDMA. */
  public NodeOptions encrypt(boolean value) {
    encrypt = value;
    return this;
  }

  /** A list such as {@code shm,tcp}. The default is the best transports that work. */
  public NodeOptions transports(String value) {
    transports = Objects.requireNonNull(value);
    return this;
  }

  /** A list such as {@code mlx5_0,eth0}. */
  public NodeOptions devices(String value) {
    devices = Objects.requireNonNull(value);
    return this;
  }

  /** Forces the path of every segment that this node opens. */
  public NodeOptions path(Path value) {
    path = Objects.requireNonNull(value);
    return this;
  }

  /** A file with hwloc's XML or a NIC matrix, in place of this machine's topology. */
  public NodeOptions topology(String value) {
    topology = Objects.requireNonNull(value);
    return this;
  }

  /** How long an operation may make no progress. The default is 30 s. */
  public NodeOptions timeout(Duration value) {
    timeout = Objects.requireNonNull(value);
    return this;
  }

  /** How long the store keeps the records of a silent node. The default is 10 s. */
  public NodeOptions lease(Duration value) {
    lease = Objects.requireNonNull(value);
    return this;
  }

  /** The {@code http://} store's token. Nodes that share it can also connect by address. */
  public NodeOptions token(String value) {
    token = Objects.requireNonNull(value);
    return this;
  }

  /** Opaque bytes that peers read as {@link Peer#metadata}. */
  public NodeOptions metadata(byte[] value) {
    metadata = value.clone();
    return this;
  }

  /** Runs the {@code http://} store that the rendezvous names inside this node. */
  public NodeOptions serve(boolean value) {
    serve = value;
    return this;
  }

  /** Lets that store listen beyond loopback without a token. */
  public NodeOptions insecure(boolean value) {
    insecure = value;
    return this;
  }

  /** Pins the RoCE GID index. */
  public NodeOptions gidIndex(int value) {
    gidIndex = value;
    return this;
  }

  /** Completes the futures that nobody is waiting for, in place of the callback thread. */
  public NodeOptions executor(Executor value) {
    executor = Objects.requireNonNull(value);
    return this;
  }

  byte[] fields() {
    Fields.Writer out = new Fields.Writer();
    out.text(name).text(rendezvous).text(listen).text(advertise);
    out.text(transports).text(devices).text(topology);
    out.number(Checks.nanos(timeout)).number(Checks.nanos(lease));
    out.text(token).bytes(metadata).flag(serve).flag(insecure);
    out.number(encrypt == null ? -1 : encrypt ? 1 : 0);
    return out.number(path == null ? -1 : path.ordinal()).number(gidIndex).number(threads).finish();
  }
}
