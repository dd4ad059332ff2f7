#include "support/matrix.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "support/harness.hpp"

namespace farpoint::test {
namespace {

struct Definition {
  const char* name;
  const char* needs;  // UCX must offer one of these transports.
  bool on_its_nic;    // Whether it uses the NIC that has the transport, instead of `lo`.
  const char* ucx_tls;
  const char* ucx_transport;
  const char* transports;
  const char* memory;
};

// clang-format off
constexpr auto definitions = std::to_array<Definition>({
  {"self",      "self",             false, "self",                   "self",                  "self",     "host"},
  {"shm",       "sysv,posix",       false, "shm",                    "sysv,posix",            "shm",      "host"},
  {"tcp",       "tcp",              false, "tcp",                    "tcp",                   "tcp",      "host"},
  {"rc_v",      "rc_verbs",         true,  "rc_v",                   "rc_verbs",              "rc_v",     "host"},
  {"ud_v",      "ud_verbs",         true,  "ud_v",                   "ud_verbs",              "ud_v",     "host"},
  {"rc_x",      "rc_mlx5",          true,  "rc_x",                   "rc_mlx5",               "rc_x",     "host"},
  {"ud_x",      "ud_mlx5",          true,  "ud_x",                   "ud_mlx5",               "ud_x",     "host"},
  {"dc_x",      "dc_mlx5",          true,  "dc_x",                   "dc_mlx5",               "dc_x",     "host"},
  {"srd",       "srd",              true,  "srd",                    "srd",                   "srd",      "host"},
  {"shm+ib",    "rc_verbs,rc_mlx5", true,  "shm,ib",                 "sysv,posix",            "shm,rc",   "host"},
  {"ugni",      "ugni_rdma",        true,  "ugni",                   "ugni_rdma,ugni_smsg",   "ugni",     "host"},
  {"cuda_copy", "cuda_copy",        false, "tcp,cuda_copy",          "tcp,cuda_copy",         "tcp",      "cuda"},
  {"cuda_ipc",  "cuda_ipc",         false, "tcp,cuda_copy,cuda_ipc", "tcp,cuda_ipc",          "tcp",      "cuda"},
  {"rocm",      "rocm_copy",        false, "tcp,rocm",               "tcp,rocm_copy,rocm_ipc", "tcp",     "rocm"},
});
// clang-format on

constexpr const char* resources_variable = "FARPOINT_TEST_UCX_RESOURCES";

bool listed(std::string_view list, std::string_view item) {
  return std::ranges::count(split_list(list), item) > 0;
}

// This runs in a process of its own, so that UCX is not yet initialised when a test starts.
TEST_ROLE("support.resources") {
  Strings found;
  for (const auto& [transport, device] : harness::ucx_resources()) {
    found.push_back((transport + "/").append(device));
  }
  parent.send(join(found, ","));
}

/// Everything that UCX offers, as `transport/device`. Peers inherit it through the environment.
Strings resources() {
  if (environment(resources_variable).empty()) {
    Peer probe("support.resources");
    setenv(resources_variable, probe.receive().c_str(), 1);
    probe.finish();
  }
  return split_list(environment(resources_variable));
}

const Definition& definition(std::string_view name) {
  for (const Definition& each : definitions) {
    if (each.name == name) return each;
  }
  throw std::runtime_error("the matrix has no row " + quote(name));
}

}  // namespace

bool Row::expects(std::string_view transport) const { return listed(ucx_transport, transport); }

Row row(std::string_view name) {
  const Definition& defined = definition(name);
  Row made{.name = defined.name,
           .ucx_tls = defined.ucx_tls,
           .ucx_devices = "lo",
           .ucx_transport = defined.ucx_transport,
           .transports = defined.transports,
           .devices = "lo",
           .memory = defined.memory};
  for (const std::string& resource : resources()) {
    const std::size_t slash = resource.find('/');
    if (!listed(defined.needs, resource.substr(0, slash))) continue;
    if (defined.on_its_nic) {
      made.ucx_devices = resource.substr(slash + 1);
      made.devices = made.ucx_devices.substr(0, made.ucx_devices.find(':'));
    }
    return made;
  }
  made.absent = "UCX finds no device for " + join(split_list(defined.needs), " or ");
  return made;
}

void for_each_row(const Feature& feature, const std::function<void(const Row&)>& body) {
  const std::string chosen = environment("FARPOINT_TEST_ROWS");
  const std::string required = environment("FARPOINT_TEST_REQUIRE");
  // A misspelt name would otherwise turn a check off unnoticed.
  for (const auto& name : split_list(join({chosen, required, feature.rows, feature.except}))) {
    definition(name);
  }
  harness::begin_matrix();
  for (const Definition& each : definitions) {
    if (!feature.rows.empty() && !listed(feature.rows, each.name)) continue;
    if (listed(feature.except, each.name)) continue;
    if (!chosen.empty() && !listed(chosen, each.name) && !listed(required, each.name)) continue;
    SECTION(each.name) {
      harness::begin_row(feature.layer == Layer::thin ? "thin" : "node", feature.feature,
                         each.name);
      const Row current = row(each.name);
      if (!current.absent.empty()) {
        if (each.on_its_nic || current.memory != "host") not_applicable(current.absent);
        skip(current.absent);
      }
      body(current);
    }
  }
}

void ucx_cannot(const std::string& reason) { harness::mark(harness::Outcome::cannot, reason); }

}  // namespace farpoint::test
