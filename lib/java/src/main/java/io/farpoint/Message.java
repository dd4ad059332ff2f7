package io.farpoint;

import io.farpoint.internal.Fields;

/** Describes a tagged message. */
public record Message(String sender, long tag, long size) {
  static Message read(Fields.Reader in) {
    return new Message(in.text(), in.number(), in.number());
  }
}
