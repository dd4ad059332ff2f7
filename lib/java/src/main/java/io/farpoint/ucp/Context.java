package io.farpoint.ucp;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import io.farpoint.internal.Library;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** A UCP context. Its workers and memory live on after it is closed. A process may have several. */
public final class Context implements AutoCloseable {
  /** A transport, by UCX's exact name, on a device. */
  public record Resource(String transport, String device) {}

  final Handle handle;
  final Quarantine quarantine = new Quarantine();

  public Context(ContextOptions options) {
    Library.load();
    handle = new Handle(Jni.openContext(options.fields()), "Context", quarantine::end);
    Library.CLEANER.register(this, handle::close);
  }

  /** Of the UCX that is loaded, such as "1.13.1". */
  public static String version() {
    Library.load();
    return new Fields.Reader(Jni.version()).text();
  }

  /** What UCX can use on this machine. */
  public static List<Resource> resources() {
    Library.load();
    Fields.Reader in = new Fields.Reader(Jni.resources());
    List<Resource> found = new ArrayList<>();
    for (long left = in.number(); left > 0; left--) found.add(new Resource(in.text(), in.text()));
    return found;
  }

  public boolean supports(MemoryType type) {
    long context = handle.acquire();
    try {
      return Jni.supports(context, type.ordinal());
    } finally {
      release();
    }
  }

  public Worker newWorker() {
    return newWorker(new WorkerOptions());
  }

  public Worker newWorker(WorkerOptions options) {
    return new Worker(this, options);
  }

  /** Keeps the buffer reachable while it is registered. Peers cannot put into a read-only one. */
  public Memory register(ByteBuffer buffer) {
    ByteBuffer bytes = buffer.slice();
    return map(bytes, 0, Checks.length(bytes, 0, false), false, MemoryType.HOST, false);
  }

  /** <b>Unsafe:</b> the memory must stay valid for as long as any peer may reach it. */
  public Memory unsafeRegister(long address, long size, MemoryType type) {
    return map(null, address, size, false, type, false);
  }

  public Memory allocate(long size) {
    return allocate(size, MemoryType.HOST, false);
  }

  /** Not zeroed. With {@code onDemand} the pages stay unpopulated until they are used. */
  public Memory allocate(long size, MemoryType type, boolean onDemand) {
    return map(null, 0, size, true, type, onDemand);
  }

  private Memory map(ByteBuffer buffer, long offset, long size, boolean allocate, MemoryType type,
      boolean onDemand) {
    boolean readOnly = buffer != null && buffer.isReadOnly();
    long context = handle.acquire();
    try {
      byte[] made = Jni.map(
          context, buffer, offset, Checks.size(size), allocate, readOnly, type.ordinal(), onDemand);
      return new Memory(new Fields.Reader(made), size, buffer, quarantine);
    } finally {
      release();
    }
  }

  private void release() {
    handle.release();
    Reference.reachabilityFence(this);
  }

  @Override
  public void close() {
    handle.close();
  }
}
