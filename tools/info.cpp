#include <memory>

#include "commands.hpp"
#include "farpoint/base/version.hpp"
#include "machine_facts.hpp"
#include "table.hpp"

namespace farpoint::tools {
namespace {

void print_info_json(const MachineFacts& facts) {
  print("{}\n", facts_json(facts).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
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
