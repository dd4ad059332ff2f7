// Parses the output of ucp_ep_print_info, because no version of UCP has a query for lane roles.

#include <algorithm>
#include <optional>
#include <sstream>

#include "ucp/printed.hpp"
#include "ucp/state.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

// Parses a line such as this one:
// "#  lane[0]:  2:rc_verbs/rxe0:1.0 md[1]  -> md[1]/ib/sysdev[255] rma_bw#0 am am_bw#0 wireup"
std::optional<Lane> parse_lane(const std::string& line) {
  std::istringstream words(line);
  std::string hash;
  std::string label;
  std::string resource;
  words >> hash >> label >> resource;
  const std::size_t colon = resource.find(':');
  const std::size_t slash = resource.find('/');
  // A connection manager's lane has no resource.
  if (!label.starts_with("lane[") || slash == std::string::npos) return std::nullopt;

  Lane lane{.transport = resource.substr(colon + 1, slash - colon - 1),
            .device = resource.substr(slash + 1, resource.rfind('.') - slash - 1)};
  for (std::string role; words >> role;) {
    lane.messages |= role == "am" || role == "tag_offload" || role.starts_with("am_bw#");
    lane.rma |= role.starts_with("rma_bw#") || role.starts_with("amo#");
  }
  return lane;
}

}  // namespace

std::vector<Lane> Endpoint::lanes() const {
  const EndpointState& endpoint = require(state_, "Endpoint");
  const Lock lock(*endpoint.worker);
  std::vector<Lane> found;
  if (!endpoint.status.ok()) return found;
  std::istringstream lines(printed([&](FILE* out) { ucp_ep_print_info(endpoint.native, out); }));
  for (std::string line; std::getline(lines, line);) {
    if (auto lane = parse_lane(line)) found.push_back(std::move(*lane));
  }
  return found;
}

std::vector<std::string> Endpoint::transports() const {
  std::vector<std::string> names;
  for (const Lane& lane : lanes()) {
    if (lane.carries_data() && std::ranges::count(names, lane.transport) == 0)
      names.push_back(lane.transport);
  }
  return names;
}

}  // namespace farpoint::ucp
