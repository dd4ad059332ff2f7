package io.farpoint.ucp;

import io.farpoint.internal.Checks;
import io.farpoint.ucp.Jni.Verb;
import java.nio.ByteBuffer;

/** A message that {@link Worker#claim} took out of matching. Closing it discards it. */
public final class TagMessage implements AutoCloseable {
  private final Worker worker;
  private final WorkerState.Child child;
  private final TagInfo info;

  TagMessage(Worker worker, long pointer, TagInfo info) {
    this.worker = worker;
    this.info = info;
    child = worker.state.new Child(pointer, this);
  }

  /** Returns the message's tag and size. */
  public TagInfo info() {
    return info;
  }

  /** Receives the message. This can be called only once. */
  public Request recv(ByteBuffer into, Request request) {
    int position = into.position();
    return recv(into, position, Checks.length(into, position, true), request);
  }

  /** <b>Unsafe:</b> the memory must stay valid until the request has ended. */
  public Request unsafeRecv(long address, long size, Request request) {
    return recv(null, address, Checks.size(size), request);
  }

  private Request recv(ByteBuffer into, long offset, long size, Request request) {
    boolean ended;
    worker.state.lock();
    try {
      ended = worker.operations.post(
          Verb.RECV_CLAIMED, child.pointer(), null, into, offset, size, 0, 0, request);
      child.close();
    } finally {
      worker.state.unlock();
    }
    return Operations.finish(ended, request);
  }

  @Override
  public void close() {
    child.close();
  }
}
