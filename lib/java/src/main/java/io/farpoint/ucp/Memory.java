package io.farpoint.ucp;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.internal.Checks;
import io.farpoint.internal.Fields;
import io.farpoint.internal.Handle;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.security.SecureRandom;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongFunction;

/**
 * Memory that is registered with a context. Close it only when other processes are done with it.
 */
public final class Memory implements AutoCloseable {
  /** A call, or a key that is unpacked in this process, holds the memory through this. */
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
  private final boolean imported;
  private final ByteBuffer registered;

  Memory(Fields.Reader in, ByteBuffer registered, CompletableFuture<Void> contextFreed) {
    long key = id;
    Handle own = new Handle(in.number(), "Memory", () -> {
      PACKED.remove(key);
      Reference.reachabilityFence(registered);
    });
    this.registered = registered;
    handle = own;
    address = in.number();
    size = in.number();
    type = in.oneOf(MemoryType.values());
    imported = in.flag();
    registration = new Registration(own, contextFreed);
    own.whenCollected(this, () -> {
      if (own.isOpen() && PACKED.containsKey(key)) {
        contextFreed.thenRun(own::close);
      } else {
        own.close();
      }
    });
  }

  /** The caller must {@link #release} the result. */
  Registration acquire() {
    handle.acquire();
    Reference.reachabilityFence(this);
    return registration;
  }

  /** The caller must {@link #release} the result. */
  static Registration acquirePacked(long id) {
    Registration found = PACKED.get(id);
    if (found == null || !found.handle.tryAcquire()) throw Handle.closed("key's Memory");
    return found;
  }

  static long pointer(Registration held) {
    return held == null ? 0 : held.handle.pointer();
  }

  static void release(Registration held) {
    if (held != null) held.handle.release();
  }

  void requireHost() {
    requireOwn();
    if (type == MemoryType.CUDA || type == MemoryType.ROCM) {
      throw new FarpointException(
          ErrorCode.UNSUPPORTED, "the CPU cannot reach " + type + " memory");
    }
  }

  private void requireOwn() {
    if (imported) {
      throw new FarpointException(ErrorCode.UNSUPPORTED, "imported memory lies in another process");
    }
  }

  /** Returns the address that peers use for the first byte. */
  public long address() {
    return address;
  }

  public long size() {
    return size;
  }

  /** Returns where the memory lies, which is never {@code DETECT}. */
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
    requireHost();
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
    Fields.Writer out = new Fields.Writer().bytes(publish(Jni::pack)).number(address).number(size);
    out.flag(registered != null && registered.isReadOnly()).number(PROCESS).number(id);
    return Checksummed.KEY.wrap(out.finish());
  }

  /** UCX's bare key, for a peer in C, C++ or JUCX. */
  public ByteBuffer packRaw() {
    return Checksummed.direct(publish(Jni::pack));
  }

  /**
   * Returns a handle with a checksum, for another process's {@link Context#importHandle}. Both need
   * {@link Feature#EXPORTED_MEMORY}, UCX 1.15 and a NIC that can share a memory key between
   * processes, or they throw {@code UNSUPPORTED}.
   */
  public ByteBuffer exportHandle() {
    return Checksummed.HANDLE.wrap(publish(Jni::exportHandle));
  }

  /** UCX's bare handle, for a process in C, C++ or JUCX. */
  public ByteBuffer exportRawHandle() {
    return Checksummed.direct(publish(Jni::exportHandle));
  }

  /** Returns bytes with which others reach this memory, and notes that they may. */
  private byte[] publish(LongFunction<byte[]> encode) {
    requireOwn();
    return handle.call(this, memory -> {
      byte[] bytes = encode.apply(memory);
      PACKED.put(id, registration);
      return bytes;
    });
  }

  /** Deregisters it, as soon as no key in this process uses it. */
  @Override
  public void close() {
    handle.close();
  }
}
