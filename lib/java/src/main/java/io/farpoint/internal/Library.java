package io.farpoint.internal;

import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import java.io.IOException;
import java.io.InputStream;
import java.lang.ref.Cleaner;
import java.lang.reflect.Constructor;
import java.nio.charset.StandardCharsets;

/** The native library, and the freeing of its objects. */
public final class Library {
  public static final String VERSION = Loader.VERSION;
  /**
   * A registered action keeps this class loader alive, and with it an owner that a static field
   * reaches. So closing an object must remove its action, as {@link Handle#whenCollected} does.
   */
  public static final Cleaner CLEANER = Cleaner.create();

  private static final String NATIVE_FREE = "io.farpoint.internal.NativeFree";
  private static volatile Constructor<?> nativeFree;

  private Library() {}

  /** Loads it once. A failure is thrown anew by each call. */
  public static void load() {
    Loader.load();
  }

  /** Frees a native object when its owner, which has no way to be closed, is collected. */
  public static void freeWhenCollected(Object owner, long object) {
    try {
      if (nativeFree == null) nativeFree = nativeFreeClass().getConstructor(long.class);
      CLEANER.register(owner, (Runnable) nativeFree.newInstance(object));
    } catch (ReflectiveOperationException | IOException e) {
      throw new FarpointException(ErrorCode.IO_ERROR, "cannot load " + NATIVE_FREE, e);
    }
  }

  private static Class<?> nativeFreeClass() throws IOException, ClassNotFoundException {
    // The literal is the same object in all class loaders, and only the first defines the class.
    synchronized (NATIVE_FREE) {
      try {
        return Class.forName(NATIVE_FREE, true, null);
      } catch (ClassNotFoundException absent) {
        try (InputStream in = Library.class.getResourceAsStream("NativeFree.class")) {
          if (in == null) throw absent;
          return (Class<?>) defineNativeFree(in.readAllBytes());
        }
      }
    }
  }

  /** Called from native code. */
  private static Throwable exception(int code, byte[] message) {
    return new FarpointException(ErrorCode.of(code), new String(message, StandardCharsets.UTF_8));
  }

  public static native void free(long object);

  /** Returns a second reference to a native object, which keeps it until both are freed. */
  static native long share(long object);

  static native Object wrap(long address, int size);

  private static native Object defineNativeFree(byte[] code);
}
