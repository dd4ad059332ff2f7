package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;

/** An unpacked rkey for one endpoint. It may be closed while operations use it. */
public final class RemoteKey implements AutoCloseable {
  private final Endpoint endpoint;
  private final WorkerState.Child child;
  private final long address;
  private final long size;
  private final boolean readOnly;

  RemoteKey(Endpoint endpoint, long pointer, long address, long size, boolean readOnly,
      Memory.Registration local) {
    WorkerState state = endpoint.worker.state;
    this.endpoint = endpoint;
    this.address = address;
    this.size = size;
    this.readOnly = readOnly;
    child = state.new Child(pointer, this);
    if (local != null) child.afterwards = releaser(state, endpoint.child, child, local);
  }

  /** Memory of this process is held for as long as an unflushed access may still reach it. */
  private static Runnable releaser(WorkerState state, WorkerState.Child endpoint,
      WorkerState.Child key, Memory.Registration memory) {
    return () -> {
      if (key.clock <= Math.max(state.flushed, endpoint.clock)) {
        memory.handle().release();
      } else {
        memory.contextFreed().thenRun(memory.handle()::release);
      }
    };
  }

  /** Returns the address of the first byte of the peer's memory. */
  public long address() {
    return address;
  }

  public long size() {
    return size;
  }

  /** Call this with the worker's lock held. */
  long use(Endpoint user, boolean writes) {
    if (user != endpoint) throw Checks.invalid("the key was unpacked on another endpoint");
    if (writes && readOnly) {
      throw new FarpointException(ErrorCode.READ_ONLY, "the peer registered a read-only buffer");
    }
    child.clock = ++endpoint.worker.state.clock;
    return child.pointer();
  }

  @Override
  public void close() {
    child.close();
  }
}
