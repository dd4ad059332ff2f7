import io.farpoint.Endpoint;
import io.farpoint.Node;
import io.farpoint.NodeOptions;
import io.farpoint.RemoteSegment;
import io.farpoint.TransferOptions;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** The README's writer, in Java. */
public final class Writer {
  private Writer() {}

  public static void main(String[] arguments) {
    try (Node node = Node.open(NodeOptions.named("prefill"))) {
      Endpoint decode = node.connect("decode").join();
      RemoteSegment kv = decode.open("kv").join();
      ByteBuffer hello = ByteBuffer.allocateDirect(5).put("hello".getBytes(StandardCharsets.UTF_8));
      decode.put(hello.flip(), kv, 0, new TransferOptions().notify("done")).join();
    }
  }
}
