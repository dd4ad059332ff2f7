package io.farpoint.ucp;

/** How an active message's payload travels. */
public enum Protocol {
  /** UCX chooses by the payload's size. */
  AUTOMATIC,
  /** It arrives with the header. */
  EAGER,
  /** It goes straight into the buffer that is passed to {@link ActiveMessage#recv}. */
  RENDEZVOUS
}
