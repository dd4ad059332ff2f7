package io.farpoint.ucp;

import java.nio.ByteBuffer;

/** See jni/thin*.cpp. A call that posts gives 0, an error's code or {@link #PENDING}. */
final class Jni {
  static final int PENDING = -1;

  /** The order is that of the native enum. */
  enum Verb {
    PUT,
    GET,
    SEND,
    SEND_SYNC,
    RECV,
    RECV_CLAIMED,
    SEND_STREAM,
    RECV_SOME,
    RECV_ALL,
    RECV_ACTIVE;

    boolean writes() {
      return this != PUT && this != SEND && this != SEND_SYNC && this != SEND_STREAM;
    }
  }

  // An event in the mailbox: its size, its fields and its kinds.
  static final int EVENT = 40;
  static final int KIND = 0;
  static final int ID = 8;
  static final int CODE = 16;
  static final int TAG = 24;
  static final int VALUE = 32;
  static final long ENDED = 0;
  static final long FAILED = 1;

  private Jni() {}

  static native byte[] version();
  static native byte[] resources();
  static native long openContext(byte[] fields);
  static native boolean supports(long context, int type);
  static native byte[] map(long context, ByteBuffer buffer, long offset, long size,
      boolean allocate, boolean readOnly, int type, boolean onDemand);
  static native byte[] pack(long memory);
  static native long openWorker(
      long context, byte[] fields, Worker owner, ByteBuffer mailbox, int entries);
  static native byte[] address(long port);
  static native long maxActiveHeader(long port);
  static native long progress(long port);
  static native byte[] refusal(long port);
  static native boolean arm(long port);
  static native int eventFd(long port);
  static native boolean sleep(int descriptor, long timeout);
  static native void signal(long port);
  static native void fence(long port);
  static native long probe(long port, long tag, long mask, boolean claim);
  static native void handleActive(long port, int id);
  static native byte[] activeHeader(long message);
  static native byte[] keepActive(long message);
  static native byte[] socketAddresses(long endpoint);
  static native long connect(long port, long id, byte[] fields, byte[] address, long client);
  static native byte[] listen(long port, long id, byte[] fields);
  static native void closeListener(long listener);
  static native byte[] nextClient(long port);
  static native int status(long endpoint);
  static native byte[] transports(long endpoint);
  static native long unpack(long endpoint, byte[] packed, long address, long size);
  static native void gather(
      long port, int slot, int index, ByteBuffer buffer, long offset, long size);
  static native int transfer(long port, int slot, int verb, long object, ByteBuffer buffer,
      long offset, long size, long first, long second);
  static native int sendActive(long port, int slot, long endpoint, long message, int id,
      byte[] header, ByteBuffer buffer, long offset, long size, int protocol, boolean allowReply);
  static native int atomic(long port, int slot, long endpoint, boolean fetch, int op, int size,
      long operand, long expected, long address, long key);
  static native int flush(long port, int slot, long endpoint);
  static native int close(long port, int slot, long endpoint, boolean force);
  static native void cancel(long port, int slot);
}
