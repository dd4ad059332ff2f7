#include <sys/resource.h>
#include <sys/statvfs.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>

#include "base/system.hpp"
#include "commands.hpp"
#include "diagnosis.hpp"
#include "farpoint/base/version.hpp"
#include "table.hpp"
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

void print_info_json(const MachineFacts& facts) {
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
  const Json all{{"version", version()},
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
  print("{}\n", all.dump(-1, ' ', true, Json::error_handler_t::replace));
}

void print_info(const MachineFacts& facts) {
  print("Farpoint {} on UCX {}, {} verbs\n\n", version(), facts.ucx_version,
        facts.ucx_has_verbs ? "with" : "without");
  std::vector<std::vector<std::string>> rows{{"UCX TRANSPORT", "DEVICES"}};
  for (const auto& [transport, devices] : devices_by_transport(facts))
    rows.push_back({transport, escape(join(devices))});
  print("{}A node's tcp is its own socket; it uses UCX's tcp only for the path direct.\n\n",
        format_table(rows));

  rows = {{"RDMA PORT", "STATE", "GIDS, BEST FIRST"}};
  for (const MachineFacts::NicPort& port : facts.ports)
    rows.push_back({escape(fmt::format("{}:{}", port.device, port.number)),
                    port.active ? "up" : "down", join(gids_of(port))});
  print("{}\n", facts.ports.empty() ? "No RDMA device.\n" : format_table(rows));

  print(
      "{}\n",
      format_table(
          {{"LIMIT", "VALUE"},
           {"locked memory", facts.locked_memory ? format_size(*facts.locked_memory) : "unlimited"},
           {"open files", facts.open_files ? std::to_string(*facts.open_files) : "unlimited"},
           {"mappings", std::to_string(facts.mappings)},
           {"free in /dev/shm", format_size(facts.free_shm)}}));
  const std::vector<Problem> problems = diagnose(facts);
  if (problems.empty()) print("Nothing is wrong.\n");
  for (const Problem& problem : problems)
    print("Problem: {}.\n  To mend it, {}.\n", escape(problem.what), problem.cure);
}

}  // namespace

Command info_command() {
  const auto json = std::make_shared<bool>();
  return {
      .name = "info",
      .summary = "Show this machine's UCX, devices and limits, and what is wrong",
      .example = "farpoint info",
      .options = {{"--json", "", "Print one JSON object on one line", into(*json)}},
      .run = [json] { (*json ? print_info_json : print_info)(read_facts()); },
  };
}

}  // namespace farpoint::tools
