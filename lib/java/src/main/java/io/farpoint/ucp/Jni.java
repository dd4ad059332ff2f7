package io.farpoint.ucp;

import java.nio.ByteBuffer;

/** See jni/thin*.cpp. A call that posts returns 0, an error code or {@link #PENDING}. */
final class Jni {
  static final int PENDING = -1;

  /** The order is that of the native enum. */
  enum Verb {
    SEND,
    SEND_SYNC,
    SEND_REPLY,
    RECV,
    RECV_CLAIMED,
    SEND_STREAM,
    RECV_SOME,
    RECV_ALL,
    RECV_ACTIVE;

    boolean writes() {
      return this != SEND && this != SEND_SYNC && this != SEND_REPLY && this != SEND_STREAM;
    }
  }

  /** The kind of object through which an active message is sent, as in the native enum. */
  enum Route { ENDPOINT, REPLY_ENDPOINT, MESSAGE }

  // The size, field offsets and kinds of Event in jni/worker_state.hpp.
  static final int EVENT = 40;
  static final int KIND = 0;
  static final int ID = 8;
  static final int CODE = 16;
  static final int TAG = 24;
  static final int VALUE = 32;
  static final long COMPLETED = 0;
  static final long ENDPOINT_FAILED = 1;

  private Jni() {}

  static native boolean enableMembarrier();
  static native void membarrier();
  static native byte[] version();
  static native byte[] resources();
  static native long openContext(byte[] fields);
  static native boolean supports(long context, int type);
  static native byte[] map(long context, ByteBuffer buffer, long offset, long size,
      boolean allocate, boolean readOnly, int type, boolean onDemand);
  static native byte[] importHandle(long context, byte[] handle);
  static native byte[] pack(long memory);
  static native byte[] exportHandle(long memory);
  static native long openWorker(
      long context, byte[] fields, Object owner, ByteBuffer events, long entries);
  static native byte[] address(long worker);
  static native long maxActiveHeader(long worker);
  static native long progress(long worker, int rounds);
  static native byte[] lastError(long worker);
  static native boolean arm(long worker);
  static native int eventFd(long worker);
  static native boolean sleep(int descriptor, long timeout);
  static native void signal(long worker);
  static native void fence(long worker);
  static native boolean probe(long worker, long tag, long mask);
  static native long claim(long worker, long tag, long mask);
  static native void handleActive(long worker, int id);
  static native byte[] activeHeader(long message);
  static native byte[] keepActive(long message);
  static native long findReply(long worker, long message);
  static native long openReply(long worker, long message, long id);
  static native int replyStatus(long endpoint);
  static native byte[] socketAddresses(long endpoint);
  static native long connect(long worker, long id, byte[] fields, byte[] address, long client);
  static native byte[] listen(long worker, long id, byte[] fields);
  static native void closeListener(long listener);
  static native byte[] nextClient(long worker);
  static native int status(long endpoint);
  static native byte[] transports(long endpoint);
  static native long unpack(long endpoint, byte[] packed, long address, long size);
  static native Object mapping(long worker, long key);
  static native void gather(long worker, int slot, int index, ByteBuffer buffer, long size);
  static native int put(long worker, int slot, long endpoint, ByteBuffer buffer, long offset,
      long size, long memory, long address, long key);
  static native int get(long worker, int slot, long endpoint, ByteBuffer buffer, long offset,
      long size, long memory, long address, long key);
  static native int transfer(long worker, int slot, int verb, long object, ByteBuffer buffer,
      long offset, long size, long memory, long tag, long mask);
  static native int sendActive(long worker, int slot, int route, long object, int id, byte[] header,
      ByteBuffer buffer, long offset, long size, long memory, int protocol, boolean allowReply);
  static native int atomic(long worker, int slot, long endpoint, boolean fetch, int op, long size,
      long operand, long expected, long address, long key);
  static native int flush(long worker, int slot, long endpoint);
  static native int close(long worker, int slot, long endpoint, boolean force);
  static native void cancel(long worker, int slot);
}
