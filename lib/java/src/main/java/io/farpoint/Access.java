package io.farpoint;

/** What peers may do to a segment. */
public enum Access { READ_WRITE, READ_ONLY }
