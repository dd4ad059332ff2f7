package io.farpoint.internal;

/**
 * A cleaning action that frees a native object. {@link Library} defines this class in the bootstrap
 * class loader, so that a pending action does not keep the application's loader alive. It must
 * therefore refer to no other class of Farpoint's, and no code may name it.
 */
public final class NativeFree implements Runnable {
  private final long object;

  public NativeFree(long object) {
    this.object = object;
  }

  @Override
  public void run() {
    free(object);
  }

  private static native void free(long object);
}
