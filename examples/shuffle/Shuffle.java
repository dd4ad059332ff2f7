import io.farpoint.Batch;
import io.farpoint.Endpoint;
import io.farpoint.ErrorCode;
import io.farpoint.FarpointException;
import io.farpoint.Node;
import io.farpoint.NodeOptions;
import io.farpoint.PeerEvent;
import io.farpoint.RemoteSegment;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;

/**
 * {@code Shuffle CPP_MAPPER DIRECTORY} starts three mappers, and as their reducer fetches and
 * checks its blocks of their files. It kills the last mapper midway.
 */
public final class Shuffle {
  private static final int FILES = 2;
  private static final int BLOCKS = 64;
  private static final int BLOCK_SIZE = 16 << 10;

  private Shuffle() {}

  public static void main(String[] args) throws Exception {
    List<String> cpp = List.of(args[0]);
    List<String> java = List.of(System.getProperty("java.home") + "/bin/java", "-cp",
        System.getProperty("java.class.path"), "Mapper");
    Path directory = Path.of(args[1]);
    Map<String, Process> mappers = new LinkedHashMap<>();
    try (Node node = Node.open(NodeOptions.named("reducer"))) {
      mappers.put("cpp-mapper", start(cpp, "cpp-mapper", directory));
      mappers.put("java-mapper", start(java, "java-mapper", directory));
      mappers.put("doomed-mapper", start(cpp, "doomed-mapper", directory));
      for (int joined = 0; joined < mappers.size();) {
        if (nextEvent(node).kind() == PeerEvent.Kind.JOINED) joined++;
      }
      for (var mapper : mappers.entrySet()) reduce(node, mapper.getKey(), mapper.getValue());

      PeerEvent event = nextEvent(node);
      while (event.kind() != PeerEvent.Kind.LOST) event = nextEvent(node);
      System.out.println("the job lost " + event.peer().name());
    } finally {
      mappers.values().forEach(Process::destroyForcibly);
    }
  }

  private static PeerEvent nextEvent(Node node) throws Exception {
    return node.nextPeerEvent().get(60, TimeUnit.SECONDS);
  }

  private static void reduce(Node node, String mapper, Process process) throws Exception {
    Endpoint endpoint = node.connect(mapper).join();
    int checked = 0;
    try {
      for (int file = 0; file < FILES; file++) {
        RemoteSegment output = endpoint.open(mapper + "-" + file).join();
        checked += fetch(endpoint, output, 0, BLOCKS / 2);
        if (mapper.equals("doomed-mapper")) process.destroyForcibly().waitFor();
        checked += fetch(endpoint, output, BLOCKS / 2, BLOCKS);
      }
      endpoint.notify("done").join();
      process.waitFor();
      System.out.println(mapper + ": " + checked + " blocks are right");
    } catch (CompletionException e) {
      if (!(e.getCause() instanceof FarpointException f) || f.code() != ErrorCode.PEER_LOST)
        throw e;
      System.out.println(mapper + ": lost after " + checked + " blocks");
    }
  }

  /** This reducer's partition is every other block. */
  private static int fetch(Endpoint endpoint, RemoteSegment output, int first, int end) {
    ByteBuffer all = ByteBuffer.allocateDirect(BLOCKS * BLOCK_SIZE);
    Batch batch = new Batch();
    for (int block = first; block < end; block += 2) {
      batch.add(all.slice(block * BLOCK_SIZE, BLOCK_SIZE), output, (long) block * BLOCK_SIZE);
    }
    endpoint.get(batch).join();
    ByteBuffer expected = ByteBuffer.wrap(contents(output.name()));
    for (int at = first * BLOCK_SIZE; at < end * BLOCK_SIZE; at += 2 * BLOCK_SIZE) {
      if (!all.slice(at, BLOCK_SIZE).equals(expected.slice(at, BLOCK_SIZE))) {
        throw new IllegalStateException(output.name() + " is wrong at offset " + at);
      }
    }
    return batch.size();
  }

  private static byte[] contents(String file) {
    byte[] bytes = new byte[BLOCKS * BLOCK_SIZE];
    new Random(file.hashCode()).nextBytes(bytes);
    return bytes;
  }

  private static Process start(List<String> program, String name, Path directory)
      throws IOException {
    List<String> command = new ArrayList<>(program);
    command.add(name);
    for (int file = 0; file < FILES; file++) {
      String output = name + "-" + file;
      command.add(Files.write(directory.resolve(output), contents(output)).toString());
    }
    return new ProcessBuilder(command).inheritIO().start();
  }
}
