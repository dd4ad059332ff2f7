#include "machine_facts.hpp"

#include <sys/resource.h>
#include <sys/statvfs.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "base/system.hpp"
#include "farpoint/base/version.hpp"
#include "topology/device_list.hpp"
#include "ucp/resources.hpp"

namespace farpoint::tools {
namespace {

/// Returns the sorted names in a folder, or none if the folder does not exist.
std::set<std::string> names_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent))
    names.insert(entry.path().filename());
  return names;
}

std::optional<std::uint64_t> soft_limit(decltype(RLIMIT_NOFILE) resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? std::nullopt
                                         : std::optional<std::uint64_t>(limit.rlim_cur);
}

}  // namespace

MachineFacts read_facts() {
  MachineFacts facts;
  facts.ucx_version = ucp::version();
  facts.ucx_has_verbs = ucp::detail::has_verbs();
  facts.resources = ucp::resources();
  const std::filesystem::path devices = "/sys/class/infiniband";
  for (const std::string& device : names_in(devices)) {
    for (const std::string& name : names_in(devices / device / "ports")) {
      const int port = std::stoi(name);
      facts.ports.push_back(
          {device, port, port_active(device, port), rank_gids(read_gids(device, port))});
    }
  }
  if (environment("FARPOINT_DEVICES").empty())
    facts.unavailable_devices = topology::unavailable_ucx_devices();
  facts.locked_memory = soft_limit(RLIMIT_MEMLOCK);
  facts.open_files = soft_limit(RLIMIT_NOFILE);
  std::ifstream("/proc/sys/vm/max_map_count") >> facts.mappings;
  if (struct statvfs shm{}; statvfs("/dev/shm", &shm) == 0)
    facts.free_shm = shm.f_bavail * shm.f_frsize;
  return facts;
}

std::map<std::string, std::vector<std::string>> devices_by_transport(const MachineFacts& facts) {
  std::map<std::string, std::vector<std::string>> devices;
  for (const ucp::Resource& resource : facts.resources)
    devices[resource.transport].push_back(resource.device);
  return devices;
}

std::vector<std::string> gids_of(const MachineFacts::NicPort& port) {
  std::vector<std::string> gids;
  for (const Gid& gid : port.gids) gids.push_back(to_string(gid));
  return gids;
}

nlohmann::ordered_json facts_json(const MachineFacts& facts) {
  using Json = nlohmann::ordered_json;
  const auto limit = [](std::optional<std::uint64_t> value) {
    return value ? Json(*value) : Json();
  };
  Json ports = Json::array();
  for (const MachineFacts::NicPort& port : facts.ports)
    ports.push_back({{"device", port.device},
                     {"port", port.number},
                     {"active", port.active},
                     {"gids", gids_of(port)}});
  Json problems = Json::array();
  for (const Problem& problem : diagnose(facts))
    problems.push_back({{"what", problem.what}, {"cure", problem.cure}});
  return {{"version", version()},
          {"ucx_version", facts.ucx_version},
          {"verbs", facts.ucx_has_verbs},
          {"transports", devices_by_transport(facts)},
          {"ports", ports},
          {"limits",
           {{"locked_memory", limit(facts.locked_memory)},
            {"open_files", limit(facts.open_files)},
            {"mappings", facts.mappings},
            {"free_shm", facts.free_shm}}},
          {"problems", problems}};
}

}  // namespace farpoint::tools
