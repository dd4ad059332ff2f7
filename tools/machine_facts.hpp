#pragma once

// Reads the facts about this machine that `info` shows and `check` puts into its report.

#include <map>
#include <nlohmann/json.hpp>

#include "diagnosis.hpp"

namespace farpoint::tools {

MachineFacts read_facts();
std::map<std::string, std::vector<std::string>> devices_by_transport(const MachineFacts& facts);
std::vector<std::string> gids_of(const MachineFacts::NicPort& port);
/// Returns what `farpoint info --json` prints.
nlohmann::ordered_json facts_json(const MachineFacts& facts);

}  // namespace farpoint::tools
