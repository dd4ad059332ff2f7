package io.farpoint.test;

import static io.farpoint.test.Support.PATIENCE;
import static io.farpoint.test.Support.outcome;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.Endpoint;
import io.farpoint.FarpointException;
import io.farpoint.Grant;
import io.farpoint.Node;
import io.farpoint.NodeOptions;
import io.farpoint.RemoteSegment;
import io.farpoint.TransferOptions;
import java.io.IOException;
import java.lang.ref.Reference;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests that need a JVM of their own. */
class ProcessTest {
  @TempDir Path directory;

  /** Loads UCX while compiled code takes null pointer faults, and exits with a node still open. */
  static final class Busy {
    private static volatile Object nothing;
    private static volatile long faults;

    public static void main(String[] args) throws IOException {
      Thread thread = new Thread(() -> {
        while (true) {
          try {
            touch(nothing);
          } catch (NullPointerException e) {
            faults++;
          }
        }
      });
      thread.setDaemon(true);
      thread.start();
      while (faults < 20_000) Thread.yield();
      Node node = Node.open(NodeOptions.named("busy"));
      node.connect("busy").thenRun(System::gc).join();
      node.nextNotification();
      for (long seen = faults; faults < seen + 20_000;) Thread.yield();
      System.out.println("survived");
    }

    private static Class<?> touch(Object object) {
      return object.getClass();
    }
  }

  /** Maps a segment under a grant, and then stops itself. */
  static final class Silent {
    public static void main(String[] args) throws Exception {
      Endpoint owner = Node.open(NodeOptions.named("silent")).connect("owner").join();
      TransferOptions granted = new TransferOptions().grant(Long.parseLong(args[0]));
      RemoteSegment kv = owner.open("kv").join();
      owner.put(Support.zeros(8), kv, 0, granted).join();
      new ProcessBuilder("sh", "-c", "kill -STOP $PPID").start().waitFor();
      Thread.sleep(2 * PATIENCE.toMillis());
      Reference.reachabilityFence(kv);
    }
  }

  /** Prints how a revocation and a close end, when such a peer does not answer. */
  static final class Owner {
    public static void main(String[] args) throws Exception {
      Node node = Node.open(NodeOptions.named("owner"));
      Grant grant = node.allocate("kv", 4096).grant();
      Process peer = new ProcessBuilder(System.getProperty("java.home") + "/bin/java",
          "-Djava.library.path=", "-cp", System.getProperty("java.class.path"),
          Silent.class.getName(), "" + grant.id())
                         .start();
      try {
        grant.landed(1).join();
        Path state = Path.of("/proc/" + peer.pid() + "/stat");
        while (!Files.readString(state).contains(") T ")) Thread.sleep(1);
        System.out.println(outcome(grant.revoke(Duration.ofMillis(10))));
        node.close(Duration.ofMillis(10));
      } catch (FarpointException e) {
        System.out.println(e.code());
      } finally {
        peer.destroyForcibly();
      }
      node.close();
      Node.open(NodeOptions.named("owner")).close();
    }
  }

  /** Prints how a put ends if it waits for nothing, for a CUDA stream, and for a null event. */
  static final class AfterGpuWork {
    public static void main(String[] args) {
      try (Nodes n = new Nodes(Row.TCP)) {
        for (TransferOptions options :
            List.of(new TransferOptions(), new TransferOptions().unsafeAfterStream(0),
                new TransferOptions().unsafeAfterEvent(0)))
          System.out.println(outcome(n.endpoint.put(Support.zeros(8), n.remote, 0, options)));
      }
    }
  }

  @Test
  void ucxMayLoadLateInABusyJvm() throws Exception {
    assertEquals("survived\n", new Jvm(directory).run(0, Busy.class.getName()));
    // With this, UCX would keep SIGSEGV for good and not only while it loads.
    assertEquals("survived\n",
        new Jvm(directory).with("UCX_HANDLE_ERRORS", "bt").run(0, Busy.class.getName()));
  }

  @Test
  void aUcxThatCannotBeLoadedGivesAdvice() throws Exception {
    Files.createFile(directory.resolve("libucp.so.0"));
    String output = new Jvm(directory)
                        .with("LD_LIBRARY_PATH", directory.toString())
                        .run(1, Busy.class.getName());
    assertTrue(output.contains("libucp.so.0") && output.contains("Install UCX"), output);
  }

  @Test
  void aRevocationAndACloseSayThatAPeerMayStillWrite() throws Exception {
    assertEquals("TIMED_OUT\nTIMED_OUT\n", new Jvm(directory).run(0, Owner.class.getName()));
  }

  @Test
  void aTransferCannotWaitForGpuWorkWithoutAGpu() throws Exception {
    assertEquals("ok\nUNSUPPORTED\nINVALID_ARGUMENT\n",
        new Jvm(directory).with("CUDA_VISIBLE_DEVICES", "").run(0, AfterGpuWork.class.getName()));
  }

  @Test
  void theShuffleChecksItsBlocksAndReportsTheLostMapper() throws Exception {
    String output = new Jvm(directory).run(
        0, "Shuffle", Jvm.BUILD.resolve("mapper").toString(), directory.toString());
    List<String> expected =
        List.of("cpp-mapper: 64 blocks are right", "java-mapper: 64 blocks are right",
            "doomed-mapper: lost after 16 blocks", "the job lost doomed-mapper");
    assertEquals(expected, output.lines().toList());
  }
}
