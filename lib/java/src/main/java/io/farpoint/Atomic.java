package io.farpoint;

import io.farpoint.internal.Checks;
import java.util.Objects;

/** An atomic operation on a word of 4 or 8 bytes, in the machine's byte order. */
public record Atomic(Op op, long operand, long expected, int size) {
  public enum Op { ADD, SWAP, COMPARE_SWAP, AND, OR, XOR }

  public Atomic {
    Objects.requireNonNull(op);
    if (size != 4 && size != 8) throw Checks.invalid("an atomic has 4 or 8 bytes, not " + size);
  }

  public static Atomic add(long operand) {
    return new Atomic(Op.ADD, operand, 0, 8);
  }

  public static Atomic and(long operand) {
    return new Atomic(Op.AND, operand, 0, 8);
  }

  public static Atomic or(long operand) {
    return new Atomic(Op.OR, operand, 0, 8);
  }

  public static Atomic xor(long operand) {
    return new Atomic(Op.XOR, operand, 0, 8);
  }

  public static Atomic swap(long value) {
    return new Atomic(Op.SWAP, value, 0, 8);
  }

  public static Atomic compareSwap(long expected, long desired) {
    return new Atomic(Op.COMPARE_SWAP, desired, expected, 8);
  }

  /** Returns this operation on 4 bytes. The value that it fetches is zero-extended. */
  public Atomic on32Bits() {
    return new Atomic(op, operand, expected, 4);
  }
}
