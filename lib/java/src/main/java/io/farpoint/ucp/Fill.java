package io.farpoint.ucp;

/** Whether a stream receive ends with the first bytes or with a full buffer. */
public enum Fill {
  SOME(Jni.Verb.RECV_SOME),
  ALL(Jni.Verb.RECV_ALL);

  final Jni.Verb verb;

  Fill(Jni.Verb verb) {
    this.verb = verb;
  }
}
