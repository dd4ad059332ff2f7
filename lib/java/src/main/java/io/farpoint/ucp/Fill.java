package io.farpoint.ucp;

/** When a stream receive completes. */
public enum Fill {
  /** As soon as any bytes have arrived. */
  SOME(Jni.Verb.RECV_SOME),
  /** Only when the buffer is full. */
  ALL(Jni.Verb.RECV_ALL);

  final Jni.Verb verb;

  Fill(Jni.Verb verb) {
    this.verb = verb;
  }
}
