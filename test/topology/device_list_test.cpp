// Lists of devices, in Farpoint's words and in UCX's.
#include "topology/device_list.hpp"

#include "base/text.hpp"
#include "machines.hpp"
#include "support/test.hpp"
#include "topology/ranking.hpp"

namespace farpoint::test {
namespace {

topology::Machine mixed_machine() {
  MachineXml xml;
  xml.socket(
      0, {xml.host_bridge({xml.ethernet("eth0"), xml.ethernet("eth1"), xml.ethernet("docker0"),
                           xml.ethernet("cni0"), xml.rdma({.name = "mlx5_0", .states = {4, 4}}),
                           xml.rdma({"mlx5_1"}), xml.rdma({.name = "mlx5_2", .states = {1}})})});
  return topology::machine_from_xml(xml.text());
}

/// `NICs | interfaces`
std::string chosen_by(std::string_view list) {
  const Topology found = TopologyBuilder::from(mixed_machine(), split_list(list));
  Strings nics;
  for (const Nic& nic : found.nics()) nics.push_back(nic.name + (nic.port == 2 ? ":2" : ""));
  return join(nics, ",") + " | " + join(nic_names(found.interfaces()), ",");
}

TEST_CASE("UCX_NET_DEVICES chooses the NICs that UCX would take from the default choice") {
  const auto [value, expected] = GENERATE(table<std::string, std::string>({
      {"", "mlx5_0,mlx5_1 | eth0,eth1"},
      {"all", "mlx5_0,mlx5_1 | eth0,eth1"},
      {"^docker0", "mlx5_0,mlx5_1 | eth0,eth1"},
      {"^absent0,eth0", "mlx5_0,mlx5_1 | eth1"},
      {" ^ eth0 , ^mlx5_1,", "mlx5_0 | eth1"},
      {"^mlx5_0:1", "mlx5_0:2,mlx5_1 | eth0,eth1"},
      {"^mlx5_[0-1]", "eth0,eth1 | eth0,eth1"},
      {"mlx5_1:1,mlx5_9:1", "mlx5_1 | eth0,eth1"},
      {"mlx5_[1-4000000000]:1,eth1", "eth1,mlx5_1 | eth1"},
      {"mlx5_2:1,docker0,all,^eth0", "docker0 | docker0"},
      {"absent0,eth[1-0],eth[0", " | "},
  }));
  CAPTURE(value);
  CHECK(chosen_by(topology::devices_from_ucx(value)) == expected);
}

TEST_CASE("a list of devices refuses an absent name, and names mixed with exclusions") {
  CHECK(error_of([] { chosen_by("eth0,absent0"); }) == errc::not_found);
  CHECK_THAT(message_of([] { chosen_by("eth0,^eth1"); }), contains("both names and excludes"));
}

TEST_CASE("a device that is listed and not used has its reason") {
  const auto reason = [](const Strings& list, const std::string& name) {
    for (const auto& [device, why] : topology::select_devices(mixed_machine(), list).left_out) {
      if (device.nic.name == name) return why;
    }
    return std::string("used");
  };
  CHECK(reason({"^mlx5_1"}, "mlx5_1") == "excluded");
  CHECK(reason({"mlx5_2?"}, "mlx5_2") == "down");
  CHECK(topology::DeviceList({"eth0?", "mlx5_2?", "x?"}).unavailable(mixed_machine().devices) ==
        Strings{"mlx5_2", "x"});
}

TEST_CASE("an exclusion keeps the other NICs of a matrix file") {
  const TempDir dir;
  write_file(dir / "m.json", R"({"cpu:0": [["lo"], []]})");
  CHECK(shown(Topology::load(dir / "m.json", {"^docker0"}), "cpu:0") == "lo | ");
  CHECK(Topology::load(dir / "m.json", {"^lo"}).nics().empty());
}

}  // namespace
}  // namespace farpoint::test
