package io.farpoint.test;

import static io.farpoint.test.Support.collectUntil;
import static io.farpoint.test.Support.fails;
import static io.farpoint.test.Support.pattern;
import static io.farpoint.test.Support.require;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.farpoint.Batch;
import io.farpoint.Endpoint;
import io.farpoint.ErrorCode;
import io.farpoint.Farpoint;
import io.farpoint.Node;
import io.farpoint.NodeOptions;
import io.farpoint.Queue;
import io.farpoint.RemoteSegment;
import io.farpoint.Segment;
import io.farpoint.ucp.Context;
import io.farpoint.ucp.ContextOptions;
import io.farpoint.ucp.EndpointOptions;
import io.farpoint.ucp.Memory;
import io.farpoint.ucp.Request;
import io.farpoint.ucp.Worker;
import java.io.File;
import java.io.IOException;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Where the native library comes from, and what is left when a class loader goes. */
class LoadingTest {
  private static final List<String> LIBRARIES =
      List.of("libfarpoint_loader.so", "libfarpoint_jni.so");

  @TempDir Path directory;

  /** Uses both APIs, and keeps all that it has closed in a static field, as applications do. */
  public static final class Application implements Runnable, Supplier<ByteBuffer> {
    /** Its first entry loads the library. */
    private static final List<Object> KEPT = new ArrayList<>(List.of(Context.version()));

    private final Node node = Node.open(new NodeOptions());
    private final Segment segment = node.allocate("data", 4096);

    @Override
    public void run() {
      fails(ErrorCode.NAME_TAKEN, () -> node.allocate("data", 8));
      CompletableFuture<String> called = node.nextNotification().thenApply(note -> note.text());
      Endpoint endpoint = node.connect(node.self().name()).join();
      RemoteSegment remote = endpoint.open("data").join();
      Batch batch = new Batch().add(pattern(4096, 1), remote, 0);
      try (Queue queue = node.queue()) {
        queue.add(endpoint.put(batch), 1);
        endpoint.notify("done");
        assertEquals("done", called.join());
        assertEquals(pattern(4096, 1), segment.buffer());
        KEPT.addAll(List.of(this, endpoint, remote, batch, queue, segment.buffer(), segment.grant(),
            segment.memory(), node.expose("exposed", pattern(8, 1)), node.nextNotification()));
      }
      try (Context context =
               new Context(new ContextOptions().set("TLS", "tcp").set("NET_DEVICES", "lo"));
           Memory memory = context.allocate(4096); Worker worker = context.newWorker()) {
        var self = worker.connect(worker.address(), new EndpointOptions().peerErrorHandling(false));
        self.flush().await();
        self.closeGracefully(new Request()).await();
        KEPT.addAll(List.of(context, memory, memory.buffer(), memory.pack(), worker, self));
      }
    }

    /** Closes the node, and returns a buffer that outlives the application. */
    @Override
    public ByteBuffer get() {
      try (node) {
        return segment.buffer();
      }
    }
  }

  /** Deploys ten applications, two at a time, and prints what the last eight have left behind. */
  static final class Server {
    public static void main(String[] args) throws Exception {
      List<WeakReference<ClassLoader>> loaders = new ArrayList<>();
      List<ByteBuffer> buffers = new ArrayList<>();
      long descriptors = 0;
      for (int round = 0; round < 5; round++) {
        deployTwo(loaders, buffers);
        collectUntil(() -> loaders.stream().allMatch(each -> each.refersTo(null)));
        for (ByteBuffer each : buffers) each.putLong(0, round);
        buffers.clear();
        collectUntil(() -> threads().stream().noneMatch(name -> name.matches("(fp|Cleaner)-.*")));
        if (round == 0) descriptors = descriptors();
      }
      // The JVM opens files of its own for a moment.
      long first = descriptors;
      collectUntil(() -> descriptors() <= first);
      System.out.println("libraries " + mappedFiles("libfarpoint").size());
      System.out.println("segments " + mappedFiles("memfd:").size());
      System.out.println("files " + new File(System.getProperty("farpoint.tmpdir")).list().length);
    }

    private static void deployTwo(
        List<WeakReference<ClassLoader>> loaders, List<ByteBuffer> buffers) throws Exception {
      List<URL> path = new ArrayList<>();
      for (String each : System.getProperty("java.class.path").split(":"))
        path.add(new File(each).toURI().toURL());
      URL[] urls = path.toArray(new URL[0]);
      try (var first = new URLClassLoader(urls, ClassLoader.getPlatformClassLoader());
           var second = new URLClassLoader(urls, ClassLoader.getPlatformClassLoader())) {
        List<CompletableFuture<Class<?>>> loading = new ArrayList<>();
        for (ClassLoader loader : List.of(first, second)) {
          loaders.add(new WeakReference<>(loader));
          loading.add(
              CompletableFuture.supplyAsync(() -> load(loader), task -> new Thread(task).start()));
        }
        List<Object> applications = new ArrayList<>();
        for (Class<?> type : loading.stream().map(CompletableFuture::join).toList())
          applications.add(type.getConstructor().newInstance());
        for (Object each : applications) {
          ((Runnable) each).run();
          buffers.add((ByteBuffer) ((Supplier<?>) each).get());
        }
      }
    }

    private static Class<?> load(ClassLoader loader) {
      try {
        return Class.forName(Application.class.getName(), true, loader);
      } catch (ReflectiveOperationException e) {
        throw new AssertionError(e);
      }
    }

    /** Leaves out the jars, which the JVM opens when it first needs them. */
    private static long descriptors() {
      long count = 0;
      for (File each : new File("/proc/self/fd").listFiles()) {
        try {
          if (!Files.readSymbolicLink(each.toPath()).toString().endsWith(".jar")) count++;
        } catch (IOException closed) {
          // It was the listing's own.
        }
      }
      return count;
    }

    private static List<String> threads() {
      List<String> names = new ArrayList<>();
      for (File task : new File("/proc/self/task").listFiles()) {
        try {
          names.add(Files.readString(task.toPath().resolve("comm")).trim());
        } catch (IOException ending) {
          // A thread that ends can hide another from the listing, so look again.
          names.add("fp-ending");
        }
      }
      return names;
    }
  }

  /** Prints the file from which the library was mapped. */
  static final class Origin {
    public static void main(String[] args) throws IOException {
      Node.open(new NodeOptions()).close();
      mappedFiles("libfarpoint").forEach(System.out::println);
    }
  }

  private static List<String> mappedFiles(String name) throws IOException {
    return Files.readAllLines(Path.of("/proc/self/maps"))
        .stream()
        .filter(line -> line.contains(name))
        .map(line -> line.substring(line.indexOf('/')))
        .distinct()
        .toList();
  }

  private Path folder(String name) throws IOException {
    return Files.createDirectory(directory.resolve(name));
  }

  /** Copies the libraries, and gives the one named {@code other} another version. */
  private Path libraries(String name, String other) throws IOException {
    Path folder = folder(name);
    for (String each : LIBRARIES) {
      String code = Files.readString(Jvm.BUILD.resolve(each), StandardCharsets.ISO_8859_1);
      String version = Farpoint.version();
      if (each.equals(other))
        code = code.replace(version + "\0", "9" + version.substring(1) + "\0");
      Files.writeString(folder.resolve(each), code, StandardCharsets.ISO_8859_1);
    }
    return folder;
  }

  @Test
  void aRedeployedApplicationLeavesNothingBehind() throws Exception {
    String temporary = "-Dfarpoint.tmpdir=" + folder("tmp");
    String expected = "libraries 1\nsegments 0\nfiles 0\n";
    assertEquals(expected, new Jvm(directory).run(0, temporary, Server.class.getName()));
    assertEquals(expected,
        new Jvm(directory).run(
            0, temporary, "-Djava.library.path=" + Jvm.BUILD, Server.class.getName()));
  }

  @Test
  void aTemporaryFolderThatIsNoexecHasTwoCures() throws Exception {
    require(new ProcessBuilder("unshare", "--mount", "true").start().waitFor() == 0,
        "this user cannot make a mount namespace");
    Path noexec = folder("noexec");
    Jvm jvm = new Jvm(directory).through("unshare", "--mount", "sh", "-c",
        "mount -t tmpfs -o noexec none \"$0\" && exec \"$@\"", noexec.toString());
    String temporary = "-Djava.io.tmpdir=" + noexec;
    String main = Origin.class.getName();

    String error = jvm.run(1, temporary, main);
    for (String part : List.of(noexec + ": the folder is mounted noexec", "-Dfarpoint.tmpdir",
             "on java.library.path"))
      assertTrue(error.contains(part), error);
    Path other = folder("other");
    assertTrue(jvm.run(0, temporary, "-Dfarpoint.tmpdir=" + other, main).startsWith(other + "/"));
    Path installed = libraries("installed", null);
    assertEquals(installed.resolve("libfarpoint_jni.so") + "\n",
        jvm.run(0, temporary, "-Djava.library.path=/absent:" + installed, main));
  }

  @Test
  void aLibraryOfAnotherVersionIsPassedOver() throws Exception {
    Path other = libraries("other", "libfarpoint_loader.so");
    Path temporary = folder("tmp");
    String main = Origin.class.getName();
    String origin = new Jvm(directory).run(
        0, "-Djava.library.path=" + other, "-Dfarpoint.tmpdir=" + temporary, main);
    assertTrue(origin.startsWith(temporary + "/") && origin.lines().count() == 1, origin);

    Path mixed = libraries("mixed", "libfarpoint_jni.so");
    String error = new Jvm(directory).run(
        1, "-Djava.library.path=" + other + ":" + mixed, "-Dfarpoint.tmpdir=/absent", main);
    for (String part : List.of(other + " on java.library.path: the library has version 9",
             mixed + " on java.library.path: libfarpoint_jni.so is not of version", "/absent"))
      assertTrue(error.contains(part), error);
  }
}
