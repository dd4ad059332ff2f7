#include "topology/thread_places.hpp"

#include <filesystem>

#include "support/test.hpp"

namespace farpoint::test {
namespace {

using topology::Cpus;
using topology::place_threads;
using Places = std::vector<topology::ThreadPlace>;

TEST_CASE("progress threads share out the NICs, and stay near them", "[topology]") {
  const Cpus left{0, 1};
  const Cpus right{2, 3};
  const Cpus all{0, 1, 2, 3};
  const std::vector<topology::NicCpus> nics{{"a", left}, {"b", right}, {"c", left}, {"d", right}};
  CHECK(place_threads(2, nics, all) == Places{{{"a", "c"}, left}, {{"b", "d"}, right}});
  CHECK(place_threads(4, nics, all) ==
        Places{{{"a"}, left}, {{"c"}, left}, {{"b"}, right}, {{"d"}, right}});
  CHECK(place_threads(2, {{"b", right}}, all) == Places{{{"b"}, right}, {{"b"}, right}});
}

TEST_CASE("a progress thread keeps to the allowed CPUs, and is left free where those are too few",
          "[topology]") {
  CHECK(place_threads(2, {{"a", {0, 1}}, {"b", {2, 3}}}, {1, 4}) ==
        Places{{{"a"}, {1}}, {{"b"}, {}}});
  CHECK(place_threads(2, {{"a", {0, 1}}}, {1, 2, 3}) == Places{{{"a"}, {}}, {{"a"}, {}}});
  CHECK(place_threads(2, {}, {0, 1}) == Places(2));
}

TEST_CASE("the CPUs near a NIC are those of its card", "[topology]") {
  const TempDir sysfs;
  const std::string card = sysfs / "devices/pci0000:00/0000:3b:00.0";
  write_file(card + "/local_cpulist", "2-4,18\n");
  write_file(card + "/infiniband/mlx5_0/node_type", "");
  for (const char* folder : {"bus/pci/devices", "class/infiniband"})
    std::filesystem::create_directories(sysfs / folder);
  std::filesystem::create_symlink(card, sysfs / "bus/pci/devices/0000:3b:00.0");
  std::filesystem::create_symlink(card + "/infiniband/mlx5_0", sysfs / "class/infiniband/mlx5_0");
  CHECK(topology::cpus_near(sysfs.path(), "mlx5_0", "") == Cpus{2, 3, 4, 18});
  CHECK(topology::cpus_near(sysfs.path(), "rxe0", "eth0").empty());
}

}  // namespace
}  // namespace farpoint::test
