package io.farpoint.internal;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import java.io.IOException;
import java.io.InputStream;
import java.lang.ref.Cleaner;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

/** Loads the native library out of the jar. */
public final class Library {
  public static final Cleaner CLEANER = Cleaner.create();

  private static final String ARCHITECTURE =
      System.getProperty("os.arch").replace("amd64", "x86_64");
  private static boolean loaderLoaded;
  private static boolean loaded;

  private Library() {}

  /** Loads it once. A failure is thrown anew by each call. */
  public static synchronized void load() {
    if (loaded) return;
    if (!loaderLoaded) load("libfarpoint_loader.so");
    loaderLoaded = true;
    if (!maskSignals()) throw new OutOfMemoryError("cannot copy the environment");
    try {
      load("libfarpoint_jni.so");
    } finally {
      unmaskSignals();
    }
    loaded = true;
  }

  private static void load(String name) {
    String resource = "/io/farpoint/native/" + ARCHITECTURE + "/" + name;
    try (InputStream in = Library.class.getResourceAsStream(resource)) {
      if (in == null) {
        throw new FarpointException(ErrorCode.UNSUPPORTED,
            "this jar has no native library for " + ARCHITECTURE + "; build it on such a machine");
      }
      Path file = Files.createTempFile("farpoint", name);
      try {
        Files.write(file, in.readAllBytes());
        System.load(file.toAbsolutePath().toString());
      } finally {
        Files.delete(file);
      }
    } catch (IOException | UnsatisfiedLinkError e) {
      throw new FarpointException(ErrorCode.UNSUPPORTED,
          "cannot load Farpoint's native library: " + e.getMessage()
              + ". Install UCX 1.13 or later (libucx0 in Debian and Ubuntu, ucx in Fedora),"
              + " OpenSSL 3 and any other library named here, or put them on LD_LIBRARY_PATH."
              + " java.io.tmpdir must be writable and allow programs to run",
          e);
    }
  }

  /** Called from native code. */
  private static Throwable exception(int code, byte[] message) {
    return new FarpointException(ErrorCode.of(code), new String(message, StandardCharsets.UTF_8));
  }

  private static native boolean maskSignals();

  private static native void unmaskSignals();

  public static native void free(long object);

  static native Object wrap(long address, int size);
}
