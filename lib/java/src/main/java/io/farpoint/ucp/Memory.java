package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import io.farpoint.internal.Library;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.security.SecureRandom;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Memory that is registered with a context. Close it only when other processes are done with it.
 */
public final class Memory implements AutoCloseable {
  /** A key that is unpacked in this process holds its memory through this. */
  record Registration(Handle handle, CompletableFuture<Void> contextFreed) {}

  /** Tells this process's keys from those of others. */
  static final long PROCESS = new SecureRandom().nextLong();

  private static final AtomicLong IDS = new AtomicLong();
  private static final Map<Long, Registration> PACKED = new ConcurrentHashMap<>();

  private final long id = IDS.incrementAndGet();
  private final Registration registration;
  private final Handle handle;
  private final long address;
  private final long size;
  private final MemoryType type;
  private final ByteBuffer registered;

  Memory(Fields.Reader in, long size, ByteBuffer registered, CompletableFuture<Void> contextFreed) {
    long key = id;
    Handle own = new Handle(in.number(), "Memory", () -> {
      PACKED.remove(key);
      Reference.reachabilityFence(registered);
    });
    this.size = size;
    this.registered = registered;
    handle = own;
    address = in.number();
    type = in.oneOf(MemoryType.values());
    registration = new Registration(own, contextFreed);
    Library.CLEANER.register(this, () -> {
      if (own.isOpen() && PACKED.containsKey(key)) {
        contextFreed.thenRun(own::close);
      } else {
        own.close();
      }
    });
  }

  /** The caller must release the handle. */
  static Registration acquire(long id) {
    Registration found = PACKED.get(id);
    if (found == null || !found.handle.tryAcquire()) throw Handle.closed("key's Memory");
    return found;
  }

  /** Returns the address that peers use for the first byte. */
  public long address() {
    return address;
  }

  public long size() {
    return size;
  }

  public MemoryType type() {
    return type;
  }

  /** Returns the whole memory, which must be smaller than 2 GiB. */
  public ByteBuffer buffer() {
    return buffer(0, Checks.bufferSize(size));
  }

  /** Returns part of host memory. An allocation is not freed until its buffers are collected. */
  public ByteBuffer buffer(long offset, int length) {
    Checks.range(offset, length, size);
    if (type == MemoryType.CUDA || type == MemoryType.ROCM) {
      throw new FarpointException(
          ErrorCode.UNSUPPORTED, "the CPU cannot reach " + type + " memory");
    }
    if (!handle.isOpen()) throw Handle.closed("Memory");
    try {
      return registered != null ? registered.slice((int) offset, length)
                                : handle.view(address + offset, length);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  /** Packs the key, range and rights with a checksum, for a peer's {@link Endpoint#unpack}. */
  public ByteBuffer pack() {
    Fields.Writer out = new Fields.Writer().bytes(packed()).number(address).number(size);
    out.flag(registered != null && registered.isReadOnly()).number(PROCESS).number(id);
    return Checksummed.KEY.wrap(out.finish());
  }

  /** UCX's bare key, for a peer in C, C++ or JUCX. */
  public ByteBuffer packRaw() {
    return Checksummed.direct(packed());
  }

  private byte[] packed() {
    return handle.call(this, memory -> {
      PACKED.put(id, registration);
      return Jni.pack(memory);
    });
  }

  /** Deregisters it, as soon as no key in this process uses it. */
  @Override
  public void close() {
    handle.close();
  }
}
