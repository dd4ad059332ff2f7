package io.farpoint.ucp;

import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import io.farpoint.internal.Library;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** A UCP context. Its workers and memory live on after it is closed. A process may have several. */
public final class Context implements AutoCloseable {
  /** A transport, by UCX's exact name, on a device. */
  public record Resource(String transport, String device) {}

  final Handle handle;
  /**
   * Completes when the context and its workers are freed. Memory that a peer may still reach is
   * kept until then, because UCX writes wherever a put says, registered or not.
   */
  private final CompletableFuture<Void> freed = new CompletableFuture<>();

  public Context(ContextOptions options) {
    Library.load();
    CompletableFuture<Void> end = freed;
    handle = new Handle(Jni.openContext(options.fields()), "Context", () -> end.complete(null));
    Library.CLEANER.register(this, handle::close);
  }

  /** Returns the version of the loaded UCX, such as "1.13.1". */
  public static String version() {
    Library.load();
    return new Fields.Reader(Jni.version()).text();
  }

  /** What UCX can use on this machine. */
  public static List<Resource> resources() {
    Library.load();
    return new Fields.Reader(Jni.resources()).list(in -> new Resource(in.text(), in.text()));
  }

  public boolean supports(MemoryType type) {
    return handle.call(this, context -> Jni.supports(context, type.ordinal()));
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

  /** Allocates without zeroing. With {@code onDemand}, pages are populated on first use. */
  public Memory allocate(long size, MemoryType type, boolean onDemand) {
    return map(null, 0, size, true, type, onDemand);
  }

  private Memory map(ByteBuffer buffer, long offset, long size, boolean allocate, MemoryType type,
      boolean onDemand) {
    boolean readOnly = buffer != null && buffer.isReadOnly();
    return handle.call(this, context -> {
      byte[] made = Jni.map(
          context, buffer, offset, Checks.size(size), allocate, readOnly, type.ordinal(), onDemand);
      return new Memory(new Fields.Reader(made), size, buffer, freed);
    });
  }

  @Override
  public void close() {
    handle.close();
  }
}
