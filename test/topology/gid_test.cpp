#include "farpoint/topology/gid.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "support/test.hpp"
#include "topology/gid_subnets.hpp"

namespace farpoint::test {
namespace {

Gid gid_at(int index, const char* address, GidType type = GidType::roce_v2) {
  Gid gid{.index = index, .type = type};
  REQUIRE(inet_pton(AF_INET6, address, gid.value.data()) == 1);
  return gid;
}

Gid on_overlay(Gid gid) {
  gid.overlay = true;
  return gid;
}

std::vector<int> indexes(const std::vector<Gid>& gids) {
  std::vector<int> found;
  for (const Gid& gid : gids) found.push_back(gid.index);
  return found;
}

TEST_CASE("UCX_IB_ROCE_SUBNETS keeps the RoCE GIDs in its subnets, or those outside them") {
  std::vector<Gid> table{gid_at(0, "fe80::1"), gid_at(1, "::ffff:10.1.127.9"),
                         gid_at(2, "::ffff:10.1.128.9"), gid_at(3, "fd00:1::9")};
  const auto kept = [&](const char* list) {
    return indexes(topology::GidSubnets(list).filter(table));
  };
  CHECK(kept("10.9.0.0/16").size() == 4);  // Without an interface, they are InfiniBand's.
  for (Gid& gid : table) gid.interface = "eth0";
  CHECK(kept("").size() == 4);
  CHECK(kept("all").size() == 4);
  CHECK(kept("10.1.128.0/17") == std::vector{2});
  CHECK(kept("10.1.0.7/17, fd00::/8") == std::vector{1, 3});
  CHECK(kept("^10.0.0.0/8") == std::vector{0, 3});
  CHECK(kept("::/0") == std::vector{0, 3});
  for (const char* bad : {"10.1.0.0", "10.1.0.0/33", "eth0/8", "/"})
    CHECK_THAT(message_of([&] { kept(bad); }), contains("UCX_IB_ROCE_SUBNETS") && contains(bad));
  CHECK(topology::host_of(table[0]).empty());
  CHECK(topology::host_of(table[2]) == "10.1.128.9");
}

TEST_CASE("GIDs rank by RoCE version, then reach, then interface, and empty ones are skipped") {
  std::vector<Gid> table{gid_at(0, "fe80::1", GidType::roce_v1),
                         gid_at(1, "::ffff:192.0.2.1", GidType::roce_v1),
                         on_overlay(gid_at(2, "fe80::2")),
                         gid_at(3, "fe80::1"),
                         gid_at(4, "::ffff:169.254.0.1"),
                         on_overlay(gid_at(5, "::ffff:172.17.0.1")),
                         gid_at(6, "::"),
                         gid_at(7, "fe80::"),
                         gid_at(8, "2001:db8::1"),
                         gid_at(9, "::ffff:10.0.0.1"),
                         gid_at(10, "::ffff:192.0.2.1")};
  const std::vector best_first{9, 10, 8, 5, 4, 3, 2, 1, 0};
  CHECK(indexes(rank_gids(table)) == best_first);
  std::ranges::reverse(table);
  CHECK(indexes(rank_gids(table)) == best_first);
  CHECK(rank_gids({}).empty());
}

TEST_CASE("a reprobe moves to the best untried GID") {
  using enum ReprobePlan::Action;
  const Gid best = gid_at(3, "::ffff:10.0.0.1");
  const Gid worse = gid_at(1, "fe80::1");
  const auto plan = [&](const Gid& current, const std::vector<Gid>& tried) {
    const ReprobePlan made = plan_reprobe({current, current, tried}, [&] {
      return std::vector{worse, best};
    });
    return std::pair(made.action, made.gid);
  };
  CHECK(plan(best, {}) == std::pair(keep, best));
  CHECK(plan(worse, {}) == std::pair(rebuild, best));
  CHECK(plan(best, {best}) == std::pair(rebuild, worse));
  CHECK(plan(worse, {best, worse}) == std::pair(exhausted, worse));
  // A new address at the old index is another selection.
  const Gid former = gid_at(3, "::ffff:10.0.0.2");
  CHECK(plan(former, {former}) == std::pair(rebuild, best));
}

TEST_CASE("a pinned index or a stale expectation reads no table") {
  const Gid current = gid_at(1, "fe80::1");
  const auto unread = []() -> std::vector<Gid> { throw std::logic_error("the table was read"); };
  CHECK(plan_reprobe({current, current, {current}, true}, unread).action ==
        ReprobePlan::Action::pinned);
  for (const Gid& expected : {gid_at(2, "fe80::1"), gid_at(1, "fe80::2")}) {
    const ReprobePlan plan = plan_reprobe({current, expected}, unread);
    CHECK(plan.action == ReprobePlan::Action::stale);
    CHECK(plan.gid == current);
  }
}

TEST_CASE("a GID table is read from sysfs with its types and interfaces") {
  const TempDir sys;
  const auto entry = [&](const std::string& index, const char* value, const char* type,
                         const char* interface) {
    const std::string port = sys / "class/infiniband/mlx5_0/ports/1/";
    write_file(port + "gids/" + index, value);
    write_file(port + "gid_attrs/types/" + index, type);
    write_file(port + "gid_attrs/ndevs/" + index, interface);
  };
  entry("0", "0000:0000:0000:0000:0000:ffff:0a00:0001\n", "IB/RoCE v1\n", "eth0\n");
  entry("1", "0000:0000:0000:0000:0000:0000:0000:0000\n", "", "");
  entry("2", "0000:0000:0000:0000:0000:ffff:0af4:0001\n", "RoCE v2\n", "flannel.1\n");
  entry("10", "0000:0000:0000:0000:0000:ffff:0a00:0001\n", "RoCE v2\n", "eth0\n");
  const std::vector<Gid> table = read_gids("mlx5_0", 1, sys.path());
  REQUIRE(indexes(table) == std::vector{0, 2, 10});
  CHECK(indexes(rank_gids(table)) == std::vector{10, 2, 0});
  CHECK(to_string(table[2]) == "::ffff:10.0.0.1 (index 10)");
  CHECK(read_gids("mlx5_0", 2, sys.path()).empty());
}

TEST_CASE("Soft-RoCE's best GID is its interface's IPv4 address", "[.guest]") {
  const std::vector<Gid> ranked = rank_gids(read_gids("rxe1", 1));
  REQUIRE(ranked.size() >= 2);
  CHECK_THAT(to_string(ranked[0]), contains("::ffff:198.51.100.2 "));
  CHECK(ranked[0].interface == "eth1");
  CHECK(port_active("rxe1", 1));
}

}  // namespace
}  // namespace farpoint::test
