package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;

/** The right to reach a peer's memory through one endpoint. It may be closed while in use. */
public final class RemoteKey implements AutoCloseable {
  /** Holds memory of this process for as long as an access through the key may reach it. */
  private static final class Hold implements Runnable {
    private final Port port;
    private final Endpoint.Flushed flushed;
    private final Memory.Registration memory;
    private long lastUse;

    Hold(Port port, Endpoint.Flushed flushed, Memory.Registration memory) {
      this.port = port;
      this.flushed = flushed;
      this.memory = memory;
    }

    @Override
    public void run() {
      if (lastUse <= Math.max(port.flushed, flushed.clock)) {
        memory.handle().release();
      } else {
        memory.quarantine().add(memory.handle()::release);
      }
    }
  }

  private final Endpoint endpoint;
  private final Port.Child child;
  private final long address;
  private final long size;
  private final boolean readOnly;
  private final Hold hold;

  RemoteKey(Endpoint endpoint, long pointer, long address, long size, boolean readOnly,
      Memory.Registration local) {
    Port port = endpoint.worker.port;
    this.endpoint = endpoint;
    this.address = address;
    this.size = size;
    this.readOnly = readOnly;
    hold = local == null ? null : new Hold(port, endpoint.flushed, local);
    child = port.new Child(port.nextId(), pointer, this);
    child.afterwards = hold;
  }

  /** Of the first byte of the peer's memory. */
  public long address() {
    return address;
  }

  public long size() {
    return size;
  }

  /** Under the lock of {@code user}'s worker. */
  long use(Endpoint user, boolean writes) {
    if (user != endpoint) throw Checks.invalid("the key was unpacked on another endpoint");
    if (writes && readOnly) {
      throw new FarpointException(ErrorCode.READ_ONLY, "the peer registered a read-only buffer");
    }
    if (hold != null) hold.lastUse = ++hold.port.clock;
    return child.pointer();
  }

  @Override
  public void close() {
    child.close();
  }
}
