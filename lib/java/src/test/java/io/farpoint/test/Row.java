package io.farpoint.test;

import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.farpoint.NodeOptions;
import io.farpoint.ucp.Context;
import io.farpoint.ucp.ContextOptions;
import io.farpoint.ucp.Feature;
import java.util.EnumSet;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/** A transport of the matrix, as in test/support/matrix.cpp. */
record Row(String name, String ucxTransport, boolean onNic) {
  static final Row SELF = new Row("self", "self", false);
  static final Row TCP = new Row("tcp", "tcp", false);
  static final Row SHM = new Row("shm", "posix", false);
  private static final List<Row> ALL = List.of(SELF, SHM, TCP, new Row("rc_v", "rc_verbs", true),
      new Row("ud_v", "ud_verbs", true), new Row("rc_x", "rc_mlx5", true),
      new Row("ud_x", "ud_mlx5", true), new Row("dc_x", "dc_mlx5", true));

  static Stream<Row> chosen() {
    boolean all = System.getenv().getOrDefault("FARPOINT_TEST_ROWS", "").isEmpty();
    return ALL.stream().filter(
        row -> all || row.in("FARPOINT_TEST_ROWS") || row.in("FARPOINT_TEST_REQUIRE"));
  }

  private boolean in(String variable) {
    return List.of(System.getenv().getOrDefault(variable, "").split(",")).contains(name);
  }

  boolean isSelf() {
    return name.equals("self");
  }

  /**
   * Returns the device to use. Only a row that needs a NIC, and is not required, may be skipped.
   */
  String device() {
    Optional<Context.Resource> found = Context.resources()
                                           .stream()
                                           .filter(each -> each.transport().equals(ucxTransport))
                                           .findFirst();
    String absent = "UCX finds no device for " + ucxTransport;
    if (!onNic || in("FARPOINT_TEST_REQUIRE")) assertTrue(found.isPresent(), absent);
    assumeTrue(found.isPresent(), absent);
    return onNic ? found.get().device() : "lo";
  }

  ContextOptions contextOptions() {
    ContextOptions options = new ContextOptions().set("TLS", name).set("NET_DEVICES", device());
    if (onNic && Context.version().startsWith("1.13."))
      options.setDefault("UD_VERBS_ETH_DGID_CHECK", "n");
    options.setDefault("FENCE_MODE", "weak");
    // UCX's self transport cannot wake a worker.
    return !isSelf()
        ? options
        : options.features(EnumSet.complementOf(EnumSet.of(Feature.WAKEUP, Feature.EXPORTED_MEMORY))
                               .toArray(Feature[] ::new));
  }

  NodeOptions nodeOptions(String node, String job) {
    return NodeOptions.named(node)
        .rendezvous("mem://" + job)
        .transports(name)
        .devices(device().split(":")[0])
        .timeout(Support.PATIENCE);
  }

  @Override
  public String toString() {
    return name;
  }
}
