package io.farpoint.internal;

import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;

/** Options and results cross JNI as one array of numbers and counted strings. */
public final class Fields {
  private Fields() {}

  public static byte[] utf8(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }

  public static final class Writer {
    private final ByteArrayOutputStream out = new ByteArrayOutputStream();

    public Writer number(long value) {
      out.writeBytes(ByteBuffer.allocate(8).order(ByteOrder.nativeOrder()).putLong(value).array());
      return this;
    }

    public Writer numbers(long[] values) {
      number(values.length);
      for (long value : values) number(value);
      return this;
    }

    public Writer flag(boolean value) {
      return number(value ? 1 : 0);
    }

    public Writer bytes(byte[] value) {
      number(value.length).out.writeBytes(value);
      return this;
    }

    public Writer text(String value) {
      return bytes(utf8(value));
    }

    public byte[] finish() {
      return out.toByteArray();
    }
  }

  public static final class Reader {
    private final ByteBuffer in;

    public Reader(byte[] fields) {
      in = ByteBuffer.wrap(fields).order(ByteOrder.nativeOrder());
    }

    public long number() {
      return in.getLong();
    }

    public long[] numbers() {
      long[] values = new long[(int) number()];
      for (int i = 0; i < values.length; i++) values[i] = number();
      return values;
    }

    public boolean flag() {
      return number() != 0;
    }

    public <T> List<T> list(Function<Reader, T> item) {
      List<T> items = new ArrayList<>();
      for (long left = number(); left > 0; left--) items.add(item.apply(this));
      return items;
    }

    public <E> E oneOf(E[] values) {
      return values[(int) number()];
    }

    public byte[] bytes() {
      byte[] value = new byte[(int) number()];
      in.get(value);
      return value;
    }

    public String text() {
      return new String(bytes(), StandardCharsets.UTF_8);
    }
  }
}
