package io.farpoint;

import io.farpoint.internal.Library;
import java.nio.charset.StandardCharsets;
import java.util.function.BiConsumer;

/** The version and the log, which all nodes and class loaders of a process share. */
public final class Farpoint {
  private static Thread sinkRemover;

  private Farpoint() {}

  /** Returns the version of the jar and its native library, such as "0.2.0". */
  public static String version() {
    return Library.VERSION;
  }

  /** The default is {@code FARPOINT_LOG}, or else {@code WARN}. */
  public static void setLogLevel(LogLevel level) {
    Library.load();
    Jni.setLogLevel(level.ordinal());
  }

  /**
   * Sends Farpoint's and UCX's log lines to {@code sink}, until the JVM begins to shut down. The
   * sink may be called from any thread, one line at a time, and must not call Farpoint. Null
   * restores stderr, which an application must do before it is unloaded.
   */
  public static synchronized void setLogSink(BiConsumer<LogLevel, String> sink) {
    Library.load();
    try {
      if (sink != null && sinkRemover == null) {
        // UCX logs while the process exits, when no Java code can run any more.
        Thread remover = new Thread(() -> Jni.setLogSink(null), "farpoint-log");
        Runtime.getRuntime().addShutdownHook(remover);
        sinkRemover = remover;
      } else if (sink == null && sinkRemover != null) {
        Runtime.getRuntime().removeShutdownHook(sinkRemover);
        sinkRemover = null;
      }
    } catch (IllegalStateException shuttingDown) {
      return;
    }
    Jni.setLogSink(sink == null ? null : new Sink(sink));
  }

  private record Sink(BiConsumer<LogLevel, String> target) {
    /** Called from native code. */
    void write(int level, byte[] line) {
      target.accept(LogLevel.values()[level], new String(line, StandardCharsets.UTF_8));
    }
  }
}
