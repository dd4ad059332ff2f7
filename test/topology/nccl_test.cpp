// NCCL's topology XML, by itself and as a description of a machine's own devices.

#include "base/format.hpp"
#include "machines.hpp"
#include "support/test.hpp"
#include "topology/nccl_xml.hpp"
#include "topology/ranking.hpp"

namespace farpoint::test {
namespace {

/// The GPUs are not listed in PCI order, and only one NIC has a name.
constexpr const char* cloud_xml = R"(<!-- Not hwloc's <topology>. -->
<system version="1">
  <cpu numaid="0">
    <pci busid="ee00:00:01.0" class="0x060400">
      <pci busid="00B0:00:00.0" class="0x030200"/>
      <pci busid="0a01:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
    </pci>
    <pci busid="ee00:00:02.0" class="0x060400">
      <pci busid="00a0:00:00.0" class="0x030200"><gpu dev="0"><nvlink count="2"/></gpu></pci>
      <pci busid="0a02:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
    </pci>
  </cpu>
  <cpu numaid="1">
    <pci busid="00c0:00:00.0" class="0x030200" vendor="0x1002"/>
    <pci busid="0a03:00:00.0" class="0x020700" link_speed="Unknown" link_width="0">
      <nic><net name="ib_far" port="1" speed="200000"/></nic>
    </pci>
  </cpu>
</system>
)";

/// What a VM shows: every device on a bus of its own, and near to every NUMA node.
topology::Machine flat_machine() {
  const auto at = [](const char* address) {
    return topology::Place{.nodes = {0, 1}, .bridges = {address}, .pci_address = address};
  };
  return {.nodes = {{0, 0, {{0, 10}, {1, 20}}}, {1, 0, {{0, 20}, {1, 10}}}},
          .gpus = {{"cuda:0", "", at("00a0:00:00.0")}, {"cuda:1", "", at("00b0:00:00.0")}},
          .devices = {{{"ib0"}, at("0a01:00:00.0")},
                      {{"ib1"}, at("0a02:00:00.1")},
                      {{"ib2"}, at("0a03:00:00.0")}}};
}

Topology placed(const topology::Machine& machine, std::string_view xml) {
  return TopologyBuilder::from(
      topology::with_nccl_places(machine, topology::parse_nccl_xml(xml).value()));
}

TEST_CASE("NCCL's XML alone gives a machine, whose unnamed NICs are called by their address") {
  const Topology found = Topology::parse(cloud_xml);
  CHECK(found.to_json() == R"({
  "cpu:0": [["0a01:00:00.0", "0a02:00:00.0"], ["ib_far"]],
  "cpu:1": [["ib_far"], ["0a01:00:00.0", "0a02:00:00.0"]],
  "cuda:0": [["0a02:00:00.0"], ["0a01:00:00.0", "ib_far"]],
  "cuda:1": [["0a01:00:00.0"], ["0a02:00:00.0", "ib_far"]],
  "rocm:0": [["ib_far"], ["0a01:00:00.0", "0a02:00:00.0"]]
}
)");
  CHECK(found.choice("pci:00b0:00:00.0") == found.choice("cuda:1"));
  CHECK(static_cast<int>(found.nics().front().gbps) == 504);
  CHECK(found.nics().back().gbps == 200);
}

TEST_CASE("NCCL's XML may come from any editor") {
  const std::string text = cloud_xml;
  std::string utf16 = "\xff\xfe";
  for (const char each : text) utf16 += {each, '\0'};
  for (const std::string& saved :
       {"\xef\xbb\xbf" + text, "\r\n<?xml version=\"1.0\"?>\r\n" + text, utf16}) {
    CHECK(Topology::parse(saved).to_json() == Topology::parse(text).to_json());
  }
}

TEST_CASE("NCCL's XML places the devices of a machine that hides its PCI tree") {
  CHECK(shown(TopologyBuilder::from(flat_machine()), "cuda:0") == "ib0,ib1,ib2 | ");
  const Topology found = placed(flat_machine(), cloud_xml);
  CHECK(shown(found, "cuda:0") == "ib1 | ib0,ib2");
  CHECK(shown(found, "pci:00b0:00:00.0") == "ib0 | ib1,ib2");
  CHECK(shown(found, "cpu:1") == "ib2 | ib0,ib1");
  CHECK_FALSE(found.matrix().contains("rocm:0"));
}

TEST_CASE("NCCL's XML may name only a bridge, no classes, and NUMA nodes that are not there") {
  topology::Machine machine = flat_machine();
  machine.devices[2].place.bridges = {"0a03:00", "0a03:00:07.0"};
  const Topology found = placed(machine, R"(<system><cpu numaid="7"><pci busid="0:0:1.0">
      <pci busid="00a0:00:00.0"/><pci busid="0a03:00:07.0"/></pci></cpu></system>)");
  CHECK(shown(found, "cuda:0") == "ib2 | ib0,ib1");
  CHECK(shown(found, "cuda:1") == "ib0,ib1,ib2 | ");
}

TEST_CASE("a damaged NCCL file is refused with the line and the cause") {
  const auto refusal = [](const std::string& inside) {
    return message_of([&] { Topology::parse("\n<system>\n" + inside + "</system>"); });
  };
  CHECK_THAT(refusal("<cpu numaid='0'>"), contains("line 3") && contains("mismatched tag"));
  CHECK_THAT(refusal("<cpu/>"), contains("line 3") && contains("numaid"));
  CHECK_THAT(refusal("<cpu numaid='one'/>"), contains("numaid=\"one\""));
  CHECK_THAT(refusal("<pci busid='0:0:0.0'/>"), contains("inside a <cpu>"));
  CHECK_THAT(refusal("<cpu numaid='0'><pci busid='3b:00'/></cpu>"), contains("\"3b:00\""));
  std::string deep;
  for (int level = 0; level < 100; ++level) deep += "<a>";
  CHECK_THAT(refusal(deep), contains("levels"));
}

TEST_CASE("NCCL_TOPO_FILE is applied, and a fault in it leaves the machine as it is") {
  const TempDir dir;
  write_file(dir / "good.xml", cloud_xml);
  write_file(dir / "cut.xml", std::string(cloud_xml).substr(0, 200));
  const auto first_gpus_nics = [&](const std::string& file) {
    const ScopedEnv variable("NCCL_TOPO_FILE", dir / file);
    return shown(TopologyBuilder::from(topology::with_nccl_file(flat_machine())), "cuda:0");
  };
  CHECK(first_gpus_nics("good.xml") == "ib1 | ib0,ib2");
  CHECK(first_gpus_nics("cut.xml") == "ib0,ib1,ib2 | ");

  const Output absent = run({build_path("tools/farpoint"), "topo", "--devices", "lo"},
                            {.env = {"NCCL_TOPO_FILE=" + dir / "absent.xml"}});
  CHECK(absent.status == 0);
  CHECK_THAT(absent.err, contains("absent.xml"));
  CHECK(nic_names(Topology::load(dir / "good.xml", {"lo"}).nics()) == Strings{"lo"});
}

}  // namespace
}  // namespace farpoint::test
