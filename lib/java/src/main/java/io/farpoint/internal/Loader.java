package io.farpoint.internal;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** Finds the native libraries, and has jni/loader.c bind this class loader's native methods. */
final class Loader {
  /** No library loads unless this is Meson's version too. */
  static final String VERSION = "0.2.0";

  private static final String LOADER = "libfarpoint_loader.so";
  private static final String LIBRARY = "libfarpoint_jni.so";
  private static final String ARCHITECTURE =
      System.getProperty("os.arch").replace("amd64", "x86_64");
  /** A literal is the same object in all class loaders, which must not load at the same time. */
  private static final Object LOCK = "io.farpoint: loading the native library";

  /** Set by native code. */
  private static volatile boolean bound;
  /** The folder that is being tried, and whether the library has to be unpacked into it. */
  private static Path folder;
  private static boolean unpacking;

  private Loader() {}

  static void load() {
    if (bound) return;
    synchronized (LOCK) {
      List<String> failures = new ArrayList<>();
      for (String entry : System.getProperty("java.library.path", "").split(File.pathSeparator)) {
        if (bound || entry.isEmpty() || !new File(entry, LOADER).isFile()) continue;
        try {
          loadFrom(Path.of(entry), false);
        } catch (LinkageError e) {
          failures.add("From " + entry + " on java.library.path: " + e.getMessage());
        }
      }
      if (bound) return;
      String temporary =
          System.getProperty("farpoint.tmpdir", System.getProperty("java.io.tmpdir"));
      try {
        loadFromJar(Path.of(temporary));
      } catch (IOException | InvalidPathException | LinkageError e) {
        String reason = e instanceof LinkageError ? e.getMessage() : e.toString();
        failures.add("From the jar, through " + temporary + ": " + reason);
        if (!bound) throw failure(failures, e);
      }
    }
  }

  private static FarpointException failure(List<String> failures, Throwable cause) {
    return new FarpointException(ErrorCode.UNSUPPORTED,
        "cannot load Farpoint's native library. " + String.join(". ", failures)
            + ". Set -Dfarpoint.tmpdir to a writable folder that allows programs to run, or put "
            + LOADER + " and " + LIBRARY + " of version " + VERSION + " on java.library.path."
            + " Install UCX 1.13 or later (libucx0 in Debian and Ubuntu, ucx in Fedora),"
            + " OpenSSL 3 and any other library named here, or put them on LD_LIBRARY_PATH",
        cause);
  }

  private static void loadFromJar(Path temporary) throws IOException {
    Path own = Files.createTempDirectory(temporary, "farpoint");
    try {
      Path loader = unpack(LOADER, own);
      if (loader.toFile().setExecutable(true) && !Files.isExecutable(loader))
        throw new UnsatisfiedLinkError("the folder is mounted noexec");
      loadFrom(own, true);
    } finally {
      for (Path each : List.of(own.resolve(LOADER), own.resolve(LIBRARY), own))
        Files.deleteIfExists(each);
    }
  }

  private static Path unpack(String name, Path into) throws IOException {
    String resource = "/io/farpoint/native/" + ARCHITECTURE + "/" + name;
    try (InputStream in = Loader.class.getResourceAsStream(resource)) {
      if (in == null) {
        throw new UnsatisfiedLinkError(
            "this jar has no native library for " + ARCHITECTURE + "; build it on such a machine");
      }
      Files.copy(in, into.resolve(name));
      return into.resolve(name);
    }
  }

  private static void loadFrom(Path chosen, boolean unpack) {
    folder = chosen.toAbsolutePath();
    unpacking = unpack;
    try {
      System.load(folder.resolve(LOADER).toString());
    } catch (UnsatisfiedLinkError e) {
      // The loader declines to stay loaded even after it has succeeded.
      if (bound) return;
      throw e;
    }
    throw new UnsatisfiedLinkError(LOADER + " is not of version " + VERSION);
  }

  /** Called from native code. */
  private static void checkVersion(String found) {
    if (!found.equals(VERSION))
      throw new UnsatisfiedLinkError("the library has version " + found + ", not " + VERSION);
  }

  /** Called from native code, unless the process has the library already. */
  private static String locate() throws IOException {
    return (unpacking ? unpack(LIBRARY, folder) : folder.resolve(LIBRARY)).toString();
  }
}
