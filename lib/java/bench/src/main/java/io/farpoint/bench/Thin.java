package io.farpoint.bench;

import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/** Small operations on a second JVM, which uses the same library and echoes tagged messages. */
@State(Scope.Thread)
public class Thin {
  @Param({"farpoint", "jucx"}) public String library;

  private Process echo;
  private Side side;

  public static void main(String[] library) throws Exception {
    Side side = Side.of(library[0]);
    meet(side, System.in, System.out);
    ProcessHandle.current().parent().orElseThrow().onExit().thenRun(
        () -> Runtime.getRuntime().halt(1));
    while (true) {
      side.postReceive();
      side.awaitReceive();
      side.send();
    }
  }

  private static void meet(Side side, InputStream from, OutputStream to) throws Exception {
    DataOutputStream out = new DataOutputStream(to);
    for (ByteBuffer each : new ByteBuffer[] {side.address(), side.key()}) {
      out.writeInt(each.remaining());
      while (each.hasRemaining()) out.write(each.get());
    }
    out.writeLong(side.base());
    out.flush();
    DataInputStream in = new DataInputStream(from);
    side.connect(read(in), read(in), in.readLong());
  }

  private static ByteBuffer read(DataInputStream in) throws IOException {
    byte[] bytes = in.readNBytes(in.readInt());
    return ByteBuffer.allocateDirect(bytes.length).put(bytes).flip();
  }

  @Setup
  public void start() throws Exception {
    echo = new ProcessBuilder(System.getProperty("java.home") + "/bin/java", "-cp",
        System.getProperty("java.class.path"), Thin.class.getName(), library)
               .redirectError(ProcessBuilder.Redirect.INHERIT)
               .start();
    side = Side.of(library);
    meet(side, echo.getInputStream(), echo.getOutputStream());
    tagRoundTrip();
    Comparison.pinWith(echo);
  }

  @TearDown
  public void stop() throws InterruptedException {
    echo.destroyForcibly().waitFor();
  }

  @Benchmark
  public void putImplicit() {
    side.putImplicit();
  }

  @Benchmark
  public void putFromAddress() {
    side.putFromAddress();
  }

  @Benchmark
  public long putWithCallback() throws Exception {
    side.put();
    return side.completions;
  }

  @Benchmark
  public void tagRoundTrip() throws Exception {
    side.postReceive();
    side.send();
    side.awaitReceive();
  }
}
