#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>

#include "base/format.hpp"
#include "base/text.hpp"
#include "machines.hpp"
#include "support/network.hpp"
#include "support/peer.hpp"
#include "support/test.hpp"
#include "topology/ranking.hpp"

namespace farpoint::test {
namespace {

TEST_CASE("each GPU prefers the NIC on its switch, then its socket's, then the rest") {
  const Topology found = Topology::parse(eight_gpu_machine());
  CHECK(found.matrix().size() == 10);
  CHECK(nic_names(found.nics()) == Strings{"mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"});
  CHECK(shown(found, "cpu:0") == "mlx5_0,mlx5_1 | mlx5_2,mlx5_3");
  CHECK(shown(found, "cpu:1") == "mlx5_2,mlx5_3 | mlx5_0,mlx5_1");
  CHECK(shown(found, "cuda:0") == "mlx5_0 | mlx5_1,mlx5_2,mlx5_3");
  CHECK(shown(found, "cuda:3") == "mlx5_1 | mlx5_0,mlx5_2,mlx5_3");
  CHECK(shown(found, "cuda:7") == "mlx5_3 | mlx5_2,mlx5_0,mlx5_1");
}

TEST_CASE("a GPU's NICs are found by its PCI address, until a matrix replaces the machine's") {
  Topology found = Topology::parse(eight_gpu_machine());
  CHECK(found.gpus().size() == 8);
  CHECK(shown(found, "pci:0000:01:00.0") == shown(found, "cuda:0"));
  CHECK(shown(found, "pci:0000:05:00.0") == "mlx5_1 | mlx5_0,mlx5_2,mlx5_3");
  CHECK(shown(found, "pci:0000:ff:00.0") == shown(found, "*"));

  found.read_json(R"({"cuda:0": [["mlx5_3"], []], "*": [["mlx5_0"], []],
                      "PCI:00000000:0A:00.0": [["mlx5_2"], []]})");
  CHECK(shown(found, "pci:0000:01:00.0") == "mlx5_0 | ");
  CHECK(shown(found, "pci:0000:0a:00.0") == "mlx5_2 | ");
  CHECK(error_of([&] { found.read_json(R"({"pci:0a:00.0": [[], []]})"); }) ==
        errc::invalid_argument);
}

TEST_CASE("locations carry the system's NUMA index, and GPUs count by PCI device and vendor") {
  MachineXml xml;
  xml.socket(0, {xml.host_bridge({xml.gpu("1002"), xml.gpu("1a03"), xml.rdma({"mlx5_0"})})});
  xml.socket(8, {xml.host_bridge({xml.gpu("1002"), xml.gpu(), xml.rdma({"mlx5_1"})})});
  CHECK(Topology::parse(xml.text()).to_json() == R"({
  "cpu:0": [["mlx5_0"], ["mlx5_1"]],
  "cpu:8": [["mlx5_1"], ["mlx5_0"]],
  "cuda:0": [["mlx5_1"], ["mlx5_0"]],
  "rocm:0": [["mlx5_0"], ["mlx5_1"]],
  "rocm:1": [["mlx5_1"], ["mlx5_0"]]
}
)");
}

TEST_CASE("a port that is down is left out, and one of unknown state is used") {
  MachineXml xml;
  xml.socket(0, {xml.host_bridge({xml.rdma({.name = "down", .states = {1}}),
                                  xml.rdma({.name = "second", .states = {1, 4}}),
                                  xml.rdma({.name = "unknown", .states = {}})})});
  const Topology found = Topology::parse(xml.text());
  REQUIRE(nic_names(found.nics()) == Strings{"second", "unknown"});
  CHECK(found.nics()[0].port == 2);
}

TEST_CASE("among equally near NICs the faster wins, and a nearer one wins over both") {
  MachineXml xml;
  xml.socket(0, {xml.host_bridge({xml.rdma({.name = "slow", .speed = 8}), xml.rdma({"fast"})})});
  xml.socket(1, {xml.host_bridge({xml.rdma({.name = "slowest", .speed = 4})})});
  const Topology found = Topology::parse(xml.text());
  CHECK(shown(found, "cpu:0") == "fast | slow,slowest");
  CHECK(shown(found, "cpu:1") == "slowest | fast,slow");
}

TEST_CASE("InfiniBand comes before an Ethernet management port, even a nearer one") {
  MachineXml xml;
  xml.socket(0, {xml.host_bridge({xml.rdma({.name = "a", .infiniband = false}), xml.rdma({"b"})})});
  xml.socket(1, {xml.host_bridge({xml.rdma({.name = "c", .infiniband = false, .speed = 2})})});
  const Topology found = Topology::parse(xml.text());
  CHECK(shown(found, "cpu:0") == "b | a,c");
  CHECK(shown(found, "cpu:1") == "b | a,c");
}

TEST_CASE("Ethernet is used only without a working RDMA port, and docker0 only when named") {
  const int state = GENERATE(1, 4);
  MachineXml xml;
  xml.socket(0, {xml.host_bridge({xml.ethernet("eth0"), xml.ethernet("docker0"),
                                  xml.rdma({.name = "mlx5_0", .states = {state}})})});
  const TempDir dir;
  write_file(dir / "m.xml", xml.text());
  const Topology found = Topology::load(dir / "m.xml");
  CHECK(shown(found, "cpu:0") == (state == 4 ? "mlx5_0 | " : "eth0 | "));
  CHECK(nic_names(found.interfaces()) == Strings{"eth0"});
  CHECK(shown(Topology::load(dir / "m.xml", {"docker0"}), "cpu:0") == "docker0 | ");
  CHECK_THAT(message_of([&] { Topology::load(dir / "m.xml", {"eth9"}); }),
             contains("\"eth9\"") && contains("\"eth0\"") && contains("m.xml"));
}

TEST_CASE("a file that is no topology is refused with the cause") {
  const auto refusal = [](const std::string& text) {
    return message_of([&] { Topology::parse(text); });
  };
  CHECK_THAT(refusal("<html/>"), contains("another kind of XML"));
  CHECK_THAT(refusal(eight_gpu_machine().substr(0, 900)), contains("damaged"));
  CHECK_THAT(refusal(""), contains("neither XML nor valid JSON"));
  const TempDir dir;
  CHECK(error_of([&] { Topology::load(dir / "absent"); }) == errc::not_found);
  CHECK_THAT(message_of([&] { Topology::load(dir.path()); }), contains("Is a directory"));
  CHECK(error_of([] { Topology::load("/dev/zero"); }) == errc::too_large);
}

TEST_CASE("a virtual RDMA device takes the place of the card under its interface") {
  const TempDir sys;
  const auto link = [&](const std::string& from, const std::string& to) {
    std::filesystem::create_directories(sys / to);
    std::filesystem::create_directories(std::filesystem::path(sys / from).parent_path());
    std::filesystem::create_directory_symlink(sys / to, sys / from);
  };
  link("class/net/eth0/device", "devices/pci0000:00/0000:00:01.0/0000:01:00.0");
  link("class/net/eth1/device", "devices/pci0000:80/0000:80:01.0/0000:81:00.0/virtio1");
  link("class/net/bond0/lower_eth1", "class/net/eth1");
  const std::map<std::string, std::string> parents{
      {"rxe0", "bond0"}, {"rxe1", "eth0"}, {"rxe2", "docker0"}};
  for (const auto& [name, parent] : parents) {
    write_file(sys / ("class/infiniband/" + name + "/parent"), parent + "\n");
    write_file(sys / ("class/infiniband/" + name + "/ports/1/state"), "4: ACTIVE\n");
  }
  topology::Machine machine{
      .nodes = {{0, 0, {{0, 10}, {1, 20}}}, {1, 0, {{0, 20}, {1, 10}}}},
      .places = {{"0000:01:00.0", {.nodes = {0}}}, {"0000:81:00.0", {.nodes = {1}}}}};
  machine.devices = topology::read_devices(machine, sys.path(), {});
  const Topology found = TopologyBuilder::from(machine);
  CHECK(shown(found, "cpu:0") == "rxe1 | rxe0");
  CHECK(shown(found, "cpu:1") == "rxe0 | rxe1");
}

TEST_ROLE("discover") { parent.send(join(nic_names(Topology::discover(args).nics()))); }

TEST_CASE("a live host uses its addressed interfaces, and a bridge or loopback only when named") {
  const Netns host;
  const Netns other;
  wire(host, "198.51.100.1/24", other, "198.51.100.2/24", "wire0");
  wire(host, "203.0.113.1/24", other, "203.0.113.2/24", "cut0");
  wire(host, "192.0.2.1/24", other, "192.0.2.2/24", "bare0");
  host.run({"sh", "-ec",
            "ip link set cut0 down; ip address flush dev bare0; ip link add br-12ab type bridge; "
            "ip link add port0 type veth peer name port1; ip link set port0 master br-12ab up; "
            "ip link set port1 up; ip address add 172.17.0.1/16 dev br-12ab; "
            "ip link set br-12ab up"});
  const auto discover = [&](const Strings& devices) {
    return Peer("discover", {.args = devices, .prefix = host.prefix()}).receive();
  };
  if (!host.run({"find", "/sys/class", "-path", "*/infiniband/*"}).empty()) {
    not_applicable("this machine's RDMA devices show in every namespace");
  }
  REQUIRE(eventually([&] { return host.run({"cat", "/sys/class/net/br-12ab/carrier"}) == "1\n"; }));
  CHECK(discover({}) == "wire0");
  CHECK(discover({"lo", "br-12ab"}) == "br-12ab, lo");
}

class Page {
 public:
  Page() : data_(mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {}
  ~Page() { munmap(data_, 1); }
  char* data() const { return static_cast<char*>(data_); }

 private:
  void* data_;
};

TEST_CASE("an address has a location once its page is there") {
  const Page page;
  CHECK(location_of(page.data()) == "*");
  CHECK(location_of(nullptr) == "*");
  CHECK(error_of([&] { bind_memory(page.data(), 1, "cuda:0"); }) == errc::invalid_argument);
  CHECK(error_of([&] { bind_memory(page.data(), 1, "cpu:4000"); }) == errc::not_found);
  page.data()[0] = 1;
  if (syscall(SYS_move_pages, 0, 0UL, nullptr, nullptr, nullptr, 0) != 0) {
    CHECK(location_of(page.data()) == "*");
    skip("this kernel or container does not allow move_pages");
  }
  const std::string location = location_of(page.data() + 100);
  CHECK(location.starts_with("cpu:"));
  CHECK(Topology::discover({"lo"}).matrix().contains(location));
}

TEST_CASE("each NUMA node's memory prefers the Soft-RoCE device on its own card", "[.guest-numa]") {
  const Topology found = Topology::discover();
  const Page page;
  page.data()[0] = 1;
  for (const int node : {0, 1}) {
    const std::string location = fmt::format("cpu:{}", node);
    bind_memory(page.data(), 1, location);
    REQUIRE(location_of(page.data()) == location);
    REQUIRE(read_file(fmt::format("/sys/class/net/eth{}/device/../numa_node", node)) ==
            fmt::format("{}\n", node));
    CHECK(shown(found, location) == fmt::format("rxe{} | rxe{}", node, 1 - node));
  }
}

/// Public topology files, which the project does not carry. docs/topology.md lists them.
Topology real_machine(const std::string& file) {
  const std::string folder = environment("FARPOINT_TEST_TOPOLOGIES");
  if (folder.empty()) not_applicable("FARPOINT_TEST_TOPOLOGIES names no folder of real machines");
  Topology found = Topology::load(folder + "/" + file);
  CHECK(Topology::parse(found.to_json()).to_json() == found.to_json());
  return found;
}

TEST_CASE("real machines get their right answers") {
  const Topology lassen = real_machine("mpibind-coral-lassen.xml");
  for (const char* location : {"cpu:0", "cuda:0", "cuda:1"}) {
    CHECK(lassen.matrix().at(location).preferred == Strings{"mlx5_0", "mlx5_1"});
  }
  for (const char* location : {"cpu:8", "cuda:2", "cuda:3"}) {
    CHECK(lassen.matrix().at(location).preferred == Strings{"mlx5_2", "mlx5_3"});
  }

  const Topology ulna = real_machine("mpibind-arm64-ulna-hwloc1.xml");
  CHECK_THAT(ulna.to_json(), !contains("mlx5_2"));
  CHECK(ulna.matrix().at("cpu:1").preferred == Strings{"mlx5_3"});

  const Topology corona = real_machine("mpibind-epyc-corona-p2.xml");
  REQUIRE(corona.nics().size() == 1);
  CHECK(corona.matrix().size() == 2 + 8);
  CHECK(corona.matrix().contains("rocm:7"));
  for (const auto& [location, choice] : corona.matrix()) {
    CHECK(choice.preferred == nic_names(corona.nics()));
  }

  const Topology p4d = real_machine("nixl-p4d.24xl-topo.xml");
  const Strings efa{"rdmap16s27", "rdmap32s27", "rdmap144s27", "rdmap160s27"};
  CHECK(p4d.matrix().size() == 2 + 8);
  for (std::size_t gpu = 0; gpu < 8; ++gpu) {
    CHECK(p4d.matrix().at(fmt::format("cuda:{}", gpu)).preferred == Strings{efa[gpu / 2]});
  }

  const Topology hbv4 = real_machine("prrte-azure-hbv4.xml");
  CHECK(hbv4.matrix().size() == 4);
  for (const auto& [location, choice] : hbv4.matrix()) {
    CHECK(shown(hbv4, location) == "mlx5_ib0 | mlx5_an0");
  }

  const Topology ndv4 = Topology::parse(
      read_file(environment("FARPOINT_TEST_TOPOLOGIES") + "/azure-ndv4-nccl-topo.xml"));
  CHECK(ndv4.matrix().size() == 4 + 8);
  CHECK(ndv4.nics().size() == 8);
  for (const auto& [location, choice] : ndv4.matrix()) CHECK(choice.preferred.size() == 2);

  const std::string many = environment("FARPOINT_TEST_TOPOLOGIES") + "/hwloc-16intel64-manyVFs.xml";
  std::multiset<std::string> reported;
  for (const topology::Device& device : topology::machine_from_xml(read_file(many)).devices) {
    if (device.nic.kind == NicKind::rdma && device.nic.port == 1) reported.insert(device.nic.name);
  }
  CHECK(reported == std::multiset<std::string>{"usnic_0", "usnic_1", "usnic_2"});
  CHECK(nic_names(Topology::load(many).nics()) == Strings{"usnic_0", "usnic_1", "usnic_2"});
}

}  // namespace
}  // namespace farpoint::test
