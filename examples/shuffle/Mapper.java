import io.farpoint.Access;
import io.farpoint.Node;
import io.farpoint.NodeOptions;
import io.farpoint.SegmentOptions;
import java.nio.file.Path;

/** {@code Mapper NAME FILE...} publishes each file, until a reducer says that it is done. */
public final class Mapper {
  private Mapper() {}

  public static void main(String[] args) {
    try (Node node = Node.open(NodeOptions.named(args[0]))) {
      for (int i = 1; i < args.length; i++) {
        Path file = Path.of(args[i]);
        node.exposeFile(
            file.getFileName().toString(), file, new SegmentOptions().access(Access.READ_ONLY));
      }
      node.nextNotification().join();
    }
  }
}
