package io.farpoint.test;

import static io.farpoint.ErrorCode.BAD_RECORD;
import static io.farpoint.ErrorCode.CLOSED;
import static io.farpoint.ErrorCode.INVALID_ARGUMENT;
import static io.farpoint.ErrorCode.OUT_OF_BOUNDS;
import static io.farpoint.ErrorCode.UNSUPPORTED;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.zeros;
import static io.farpoint.ucp.Worker.EXACT_TAG;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.ucp.Context;
import io.farpoint.ucp.Feature;
import io.farpoint.ucp.Memory;
import io.farpoint.ucp.Protocol;
import io.farpoint.ucp.Request;
import java.nio.ByteBuffer;
import org.junit.jupiter.api.Test;

class ThinMemoryTest {
  private static final int SIZE = 100_000;

  @Matrix("thin tags, streams")
  void aRequestNamesTheMemoryOfItsBuffers(Row row) {
    try (Workers w = new Workers(row);
         Memory source = w.nearContext.register(pattern(SIZE, 1), true)) {
      Request sent = new Request().memory(source);
      Request received = new Request().memory(w.memory);
      w.finish(w.out.put(source.buffer(), w.key.address(), w.key, sent));
      w.finish(w.out.flush(sent));
      w.far.recv(w.memory.buffer(SIZE, SIZE), 1, EXACT_TAG, received);
      w.finish(w.out.send(source.buffer(), 1, sent));
      w.finish(received);
      w.far.onActiveMessage(1, message -> message.recv(w.memory.buffer(2 * SIZE, SIZE), received));
      w.finish(w.out.unsafeSendActive(
          1, new byte[0], source.address(), SIZE, Protocol.RENDEZVOUS, false, sent));
      w.finish(received);
      for (int i = 0; i < 3; i++) assertEquals(pattern(SIZE, 1), w.memory.buffer(i * SIZE, SIZE));
    }
  }

  @Test
  void theMemoryOfARequestIsCheckedAndMayBeClosedUnderIt() {
    try (Workers w = new Workers(Row.TCP)) {
      Memory memory = w.nearContext.allocate(SIZE);
      ByteBuffer inside = memory.buffer();
      ByteBuffer outside = zeros(8);
      Request request = new Request().memory(memory);
      fails(OUT_OF_BOUNDS, w.out.get(outside, w.key.address(), w.key, request)::await);
      fails(OUT_OF_BOUNDS, w.out.send(new ByteBuffer[] {inside, outside}, 1, request)::await);
      fails(OUT_OF_BOUNDS, w.out.sendActive(1, new byte[0], outside, request)::await);
      fails(INVALID_ARGUMENT, w.far.recv(inside, 1, EXACT_TAG, request)::await);

      w.near.recv(inside, 1, EXACT_TAG, request);
      memory.close();
      assertFalse(request.isDone());
      w.back.send(pattern(SIZE, 2), 1);
      w.finish(request);
      assertEquals(pattern(SIZE, 2), inside);
      fails(CLOSED, () -> w.near.recv(inside, 1, EXACT_TAG, request));
      w.finish(w.out.get(outside, w.key.address(), w.key, request.memory(null)));
    }
  }

  /** On shared memory, Java makes the short copies of such a key itself. */
  @Matrix("thin put, get, atomics")
  void aKeyThatIsMuchUsedKeepsAllItsRules(Row row) {
    try (Workers w = new Workers(row)) {
      long base = w.key.address();
      long end = base + Workers.SIZE;
      ByteBuffer word = zeros(8);
      for (int i = 0; i < 1100; i++) w.out.putImplicit(word, base, w.key);
      w.finish(w.out.flush());

      ByteBuffer source = pattern(100, 3).position(7).limit(70);
      int[] callbacks = {0};
      Request request = new Request(done -> callbacks[0]++);
      w.finish(w.out.put(source.asReadOnlyBuffer(), end - 63, w.key, request));
      w.finish(w.out.flush());
      assertEquals(source, w.memory.buffer(Workers.SIZE - 63, 63));
      ByteBuffer back = zeros(66).position(3);
      w.finish(w.out.get(back, end - 63, w.key, request));
      assertEquals(source, back);
      assertEquals(2, callbacks[0]);

      fails(OUT_OF_BOUNDS, () -> w.out.putImplicit(word, end - 7, w.key));
      fails(OUT_OF_BOUNDS, () -> w.out.getImplicit(word, base - 1, w.key));
      try (Memory elsewhere = w.nearContext.allocate(8)) {
        fails(OUT_OF_BOUNDS, w.out.put(word, base, w.key, new Request().memory(elsewhere))::await);
      }
      Request pending = w.near.recv(word, 1, EXACT_TAG);
      fails(INVALID_ARGUMENT, () -> w.out.put(word, base, w.key, pending));
      w.key.close();
      fails(CLOSED, () -> w.out.putImplicit(word, base, w.key));
    }
  }

  @Test
  void aHandleIsNotExportedWithoutTheFeatureOrTheNic() {
    try (Context plain = new Context(Row.TCP.contextOptions());
         Context willing =
             new Context(Row.TCP.contextOptions().features(Feature.RMA, Feature.EXPORTED_MEMORY));
         Memory first = plain.allocate(SIZE); Memory second = willing.allocate(SIZE)) {
      assertTrue(fails(UNSUPPORTED, first::exportHandle).getMessage().contains("context lacks"));
      assertFalse(fails(UNSUPPORTED, second::exportHandle).getMessage().contains("context lacks"));
      fails(UNSUPPORTED, second::exportRawHandle);
      fails(UNSUPPORTED, () -> plain.unsafeImportHandle(zeros(8)));
      fails(BAD_RECORD, () -> willing.importHandle(second.pack()));
    }
  }
}
