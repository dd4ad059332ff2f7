package io.farpoint;

import java.nio.ByteBuffer;

/** See jni/. A call that posts returns a request if it is positive, or else a {@link Succeeded}. */
final class Jni {
  private Jni() {}

  static native boolean await(long request, long timeout);
  static native void cancel(long request);
  static native boolean watch(long request, Object ended);
  static native byte[] result(long request);
  static native byte[] report(long request);
  static native long queue(long node);
  static native void enqueue(long queue, long request, long id);
  static native byte[] completions(long queue, long timeout, int most);
  static native int queueFd(long queue);
  static native void setLogLevel(int level);
  static native void setLogSink(Object sink);
  static native byte[] openNode(byte[] fields);
  static native void closeNode(long node, long timeout);
  static native byte[] allocate(long node, byte[] name, byte[] sizes, byte[] options);
  static native byte[] expose(
      long node, byte[] name, Object[] buffers, byte[] regions, byte[] options);
  static native byte[] exposeFile(long node, byte[] name, byte[] file, byte[] options);
  static native byte[] register(long node, Object[] buffers, byte[] regions, byte[] location);
  static native byte[] card(long node);
  static native byte[] introduce(long node, byte[] card);
  static native long connect(long node, byte[] name, long timeout);
  static native long disconnect(long node, byte[] name, long timeout);
  static native long disconnectPeer(long node, byte[] name, long incarnation, long timeout);
  static native long flushNode(long node, long timeout);
  static native byte[] notifications(long node, int most);
  static native int notificationFd(long node);
  static native long nextNotification(long node);
  static native long nextPeerEvent(long node);
  static native long recv(
      long node, long tag, long mask, ByteBuffer buffer, long offset, long size);
  static native byte[] probe(long node, long tag, long mask);
  static native byte[] peers(long node);
  static native byte[] stats(long node);
  static native long barrier(long node, byte[] name, int members, long timeout);
  static native long publish(long segment, long timeout);
  static native long withdraw(long segment, long timeout);
  static native void startWithdrawing(long segment);
  static native byte[] memoryOf(long segment);
  static native byte[] grant(long segment);
  static native long landed(long grant, long transfers, long timeout);
  static native long count(long grant);
  static native long revoke(long grant, long timeout);
  static native void startRevoking(long grant);
  static native byte[] route(long segment, byte[] location);
  static native long open(long endpoint, byte[] name, long timeout);
  static native long copy(long endpoint, boolean get, ByteBuffer buffer, long offset, long size,
      long segment, long remote, byte[] note, long timeout, long grant, int after, long work);
  static native long copyMemory(long endpoint, boolean get, long memory, long offset, long size,
      long segment, long remote, byte[] note, long timeout, long grant, int after, long work);
  static native long newBatch();
  static native long copyBatch(long endpoint, boolean get, long batch, long[] changed, int size,
      Object[] buffers, byte[] note, long timeout, long grant, int after, long work);
  static native long atomic(long endpoint, long segment, long offset, int op, int size,
      long operand, long expected, long timeout);
  static native void fence(long endpoint);
  static native long flush(long endpoint, long timeout);
  static native long close(long endpoint, long timeout);
  static native long notifyPeer(long endpoint, byte[] payload, long timeout);
  static native long send(
      long endpoint, long tag, ByteBuffer buffer, long offset, long size, long timeout);
  static native int status(long endpoint);
  static native long alias(long address, long size);
  static native long aliasAddress(long alias);
  static native boolean detachAlias(long alias);
}
