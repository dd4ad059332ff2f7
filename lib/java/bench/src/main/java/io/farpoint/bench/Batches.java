package io.farpoint.bench;

import io.farpoint.Batch;
import io.farpoint.Endpoint;
import io.farpoint.Memory;
import io.farpoint.Node;
import io.farpoint.NodeOptions;
import io.farpoint.Path;
import io.farpoint.RemoteSegment;
import java.nio.ByteBuffer;
import java.util.stream.LongStream;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/** What {@code farpoint perf -t put -s 4k --blocks 256} does, against {@code farpoint expose}. */
@State(Scope.Thread)
public class Batches {
  private static final int BLOCKS = 256;
  private static final int BLOCK = 4096;
  private static final int EXTENT = 2 * BLOCKS * BLOCK;

  @Param({"shm", "tcp"}) public String transport;

  private Process owner;
  private Node node;
  private Endpoint endpoint;
  private Batch batch;

  @Setup
  public void start() throws Exception {
    owner = new ProcessBuilder(Comparison.BUILD + "/tools/farpoint", "expose", "owner/data",
        "--size", "" + EXTENT, "--transports", transport)
                .inheritIO()
                .start();
    node = Node.open(new NodeOptions().transports(transport));
    endpoint = node.connect("owner").join();
    RemoteSegment remote = endpoint.open("data").join();
    if ((remote.path() == Path.MAPPED) != transport.equals("shm")) {
      throw new IllegalStateException("the path over " + transport + " is " + remote.path());
    }
    Memory local =
        node.registerMemory(ByteBuffer.allocateDirect(EXTENT + 2 * BLOCK).alignedSlice(BLOCK));
    long[] offsets = LongStream.range(0, BLOCKS).map(block -> 2 * block * BLOCK).toArray();
    batch = new Batch().add(local, remote, BLOCK, offsets, offsets);
    Comparison.pinWith(owner);
  }

  @TearDown
  public void stop() throws InterruptedException {
    node.close();
    owner.destroy();
    owner.waitFor();
  }

  @Benchmark
  public void put() {
    endpoint.put(batch);
    endpoint.flush().join();
  }
}
