package io.farpoint;

/** The constants are those of {@code farpoint::LogLevel}, in the same order. */
public enum LogLevel { TRACE, DEBUG, INFO, WARN, ERROR, OFF }
