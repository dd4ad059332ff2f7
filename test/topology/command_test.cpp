// farpoint topo.
#include "machines.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

Output topo(Strings arguments, const Strings& env = {}) {
  arguments.insert(arguments.begin(), {build_path("tools/farpoint"), "topo"});
  return run(arguments, {.env = env});
}

TEST_CASE("topo prints the tree, each location's NICs, and why others are left out") {
  MachineXml xml;
  xml.socket(
      0,
      {xml.host_bridge({xml.pci_switch({xml.gpu(), xml.rdma({"mlx5_0"})}), xml.ethernet("eth0")})});
  xml.socket(1, {xml.host_bridge({xml.rdma({"mlx5_1"}), xml.ethernet("docker0"),
                                  xml.rdma({.name = "mlx5_2", .states = {1}})})});
  const TempDir dir;
  write_file(dir / "m.xml", xml.text());
  CHECK(topo({"--input", dir / "m.xml"}).out == R"(machine  2 NUMA nodes, 1 GPU, 2 NICs in use
├─ cpu:0  64 GiB
│  └─ switch 0000:03:01.0
│     ├─ cuda:0  0000:01:00.0
│     └─ mlx5_0  InfiniBand, PCIe 128 Gb/s, 0000:02:00.0
└─ cpu:1  64 GiB
   └─ mlx5_1  InfiniBand, PCIe 128 Gb/s, 0000:06:00.0

LOCATION   PREFERRED   OTHERS
cpu:0      mlx5_0      mlx5_1
cpu:1      mlx5_1      mlx5_0
cuda:0     mlx5_0      mlx5_1

LEFT OUT   WHY
docker0    a container bridge or overlay
eth0       the machine has RDMA
mlx5_2     down
)");
}

TEST_CASE("topo takes either format from --input and from FARPOINT_TOPOLOGY") {
  const TempDir dir;
  const std::string matrix = Topology::parse(eight_gpu_machine()).to_json();
  const std::string here = "{\n  \"cpu:0\": [[\"lo\"], []]\n}\n";
  write_file(dir / "xml", eight_gpu_machine());
  write_file(dir / "json", matrix);
  write_file(dir / "here", here);
  CHECK(topo({"--json", "--input", dir / "xml"}).out == matrix);
  CHECK(topo({"--json", "--input", dir / "json"}).out == matrix);
  CHECK(topo({"--json"}, {"FARPOINT_TOPOLOGY=" + dir / "xml"}).out == matrix);
  CHECK(topo({"--json"}, {"FARPOINT_TOPOLOGY=" + dir / "here"}).out == here);
  CHECK(topo({"--json", "--devices", "lo"}).out == Topology::discover({"lo"}).to_json());
}

TEST_CASE("topo and info read UCX_NET_DEVICES as a node does") {
  const Strings env{"UCX_NET_DEVICES=absent0:1,lo"};
  const Output listed = topo({"--json"}, env);
  CHECK(listed.out == Topology::discover({"lo"}).to_json());
  CHECK_THAT(listed.err, contains("UCX_NET_DEVICES names \"absent0:1\""));
  CHECK_THAT(run({build_path("tools/farpoint"), "info"}, {.env = env}).out,
             contains("UCX_NET_DEVICES names absent0:1,"));
  CHECK(topo({"--json"}, {"UCX_NET_DEVICES=^absent0"}).out == Topology::discover().to_json());
  CHECK(topo({"--json"}, {"FARPOINT_DEVICES=absent0,lo"}).status == 1);
}

TEST_CASE("topo draws a mark for each location and NIC, and names stay text") {
  const TempDir dir;
  write_file(dir / "m.json", R"({"cpu:0": [["<a>&\u001b"], ["b", "c"]], "cuda:0": [["b"], []]})");
  const Output done = topo({"--input", dir / "m.json", "--svg", dir / "m.svg"});
  REQUIRE(done.status == 0);
  CHECK_THAT(done.out, contains("<a>&\\x1b") && !contains("\x1b"));
  const std::string picture = read_file(dir / "m.svg");
  CHECK_THAT(picture, contains(">&lt;a&gt;&amp;\\x1b</text>") && !contains("<a>"));
  const auto count = [&](const char* mark) {
    int found = 0;
    for (auto at = picture.find(mark); at != std::string::npos; at = picture.find(mark, at + 1)) {
      ++found;
    }
    return found;
  };
  // The legend has two large marks and a small one.
  CHECK(count(" r='8'") == 2 + 2);
  CHECK(count(" r='4'") == 2 + 1);
}

TEST_CASE("topo fails with the file and the cause") {
  const TempDir dir;
  write_file(dir / "bad.json", R"({"cpu:0": ["mlx5_0"]})");
  const Output bad = topo({"--input", dir / "bad.json"});
  CHECK(bad.status == 1);
  CHECK(bad.out.empty());
  CHECK_THAT(bad.err, contains("bad.json") && contains("\"cpu:0\""));
  const Output unwritable = topo({"--svg", dir / "no/such.svg"});
  CHECK(unwritable.status == 1);
  CHECK_THAT(unwritable.err, contains("such.svg") && contains("No such file"));
}

}  // namespace
}  // namespace farpoint::test
