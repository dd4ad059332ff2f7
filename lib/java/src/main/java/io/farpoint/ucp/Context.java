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

  /** Loads the native library, if this is its first use, and creates the context. */
  public Context(ContextOptions options) {
    Library.load();
    CompletableFuture<Void> end = freed;
    handle = new Handle(Jni.openContext(options.fields()), "Context", () -> end.complete(null));
    handle.whenCollected(this, handle::close);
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

  /** Whether this UCX can transfer memory of that type. */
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
    return register(buffer, false);
  }

  /**
   * With {@code onDemand} the call does not wait for the pages, which are populated on first use.
   */
  public Memory register(ByteBuffer buffer, boolean onDemand) {
    ByteBuffer bytes = buffer.slice();
    return map(bytes, 0, Checks.length(bytes, 0, false), false, MemoryType.HOST, onDemand);
  }

  /** <b>Unsafe:</b> the memory must stay valid for as long as any peer may reach it. */
  public Memory unsafeRegister(long address, long size, MemoryType type) {
    return unsafeRegister(address, size, type, false);
  }

  /** <b>Unsafe:</b> the same, with the choice of {@link #register(ByteBuffer, boolean)}. */
  public Memory unsafeRegister(long address, long size, MemoryType type, boolean onDemand) {
    return map(null, address, size, false, type, onDemand);
  }

  /**
   * Maps the result of another process's {@link Memory#exportHandle}, so that the NIC which both
   * use moves that process's bytes for this one. The result can serve only as the {@link
   * Request#memory} of a rendezvous active message, and only while the exporter's memory lives.
   */
  public Memory importHandle(ByteBuffer exported) {
    return imported(Checksummed.HANDLE.unwrap(exported));
  }

  /** <b>Unsafe:</b> takes UCX's bare handle, whose bytes UCX trusts. */
  public Memory unsafeImportHandle(ByteBuffer rawHandle) {
    return imported(Checksummed.remaining(rawHandle));
  }

  private Memory imported(byte[] exported) {
    return handle.call(this,
        context -> new Memory(new Fields.Reader(Jni.importHandle(context, exported)), null, freed));
  }

  /** Allocates host memory without zeroing it. */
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
      return new Memory(new Fields.Reader(made), buffer, freed);
    });
  }

  @Override
  /** Refuses further calls. UCX frees the context when its workers and memory are closed too. */
  public void close() {
    handle.close();
  }
}
