#include "farpoint/topology/topology.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/system.hpp"
#include "topology/device_list.hpp"
#include "topology/file.hpp"
#include "topology/ranking.hpp"

namespace farpoint {
namespace {

/// Memory whose location is unknown prefers every NIC that some location prefers.
NicChoice any_location(const NicMatrix& matrix, const std::vector<Nic>& nics) {
  std::set<std::string_view> preferred;
  for (const auto& [location, choice] : matrix) {
    preferred.insert(choice.preferred.begin(), choice.preferred.end());
  }
  NicChoice all;
  for (const Nic& nic : nics) {
    (preferred.contains(nic.name) ? all.preferred : all.others).push_back(nic.name);
  }
  return all;
}

}  // namespace

std::string topology::read_topology_file(const std::string& file) {
  constexpr std::size_t max_bytes = 64 << 20;
  const std::string what = "cannot read the topology file " + quote(file);
  const Fd input = checked_fd(open(file.c_str(), O_RDONLY | O_CLOEXEC), what);
  std::string text;
  std::vector<char> block(1 << 16);
  while (text.size() <= max_bytes) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(input.get(), block.data(), block.size()));
    if (got < 0) throw system_error(what);
    if (got == 0) return text;
    text.append(block.data(), got);
  }
  throw make_error(errc::too_large, "{}: it has more than {}", what, format_size(max_bytes));
}

bool topology::is_xml(std::string_view text) {
  using namespace std::string_view_literals;
  // This skips the byte-order marks of UTF-8 and UTF-16 too.
  const std::size_t first = text.find_first_not_of(" \t\r\n\xef\xbb\xbf\xfe\xff\0"sv);
  return first != std::string_view::npos && text[first] == '<';
}

Topology TopologyBuilder::from_matrix(std::string_view text,
                                      const std::vector<std::string>& devices) {
  Topology loaded = Topology::discover(devices);
  const std::vector<Nic> named = loaded.nics_;
  loaded.read_json(text);
  const topology::DeviceList list(devices);
  if (list.names_devices()) loaded.nics_ = named;
  std::erase_if(loaded.nics_, [&](const Nic& nic) { return list.excludes(nic); });
  const auto not_named = [&](const std::string& name) {
    return topology::find_nic(loaded.nics_, name) == nullptr;
  };
  for (auto& [location, choice] : loaded.matrix_) {
    std::erase_if(choice.preferred, not_named);
    std::erase_if(choice.others, not_named);
  }
  return loaded;
}

Topology Topology::discover(const std::vector<std::string>& devices) {
  return TopologyBuilder::from(topology::this_machine(), devices);
}

Topology Topology::load(const std::string& file, const std::vector<std::string>& devices) {
  return topology::with_file(file, [&](std::string_view text) {
    if (topology::is_xml(text)) {
      return TopologyBuilder::from(topology::this_machine_by_xml(text), devices);
    }
    return TopologyBuilder::from_matrix(text, devices);
  });
}

Topology Topology::parse(std::string_view text) {
  if (topology::is_xml(text)) return TopologyBuilder::from(topology::machine_from_xml(text));
  Topology parsed;
  parsed.read_json(text);
  return parsed;
}

NicChoice Topology::choice(std::string_view location) const {
  const auto unusable = [&](const std::string& name) {
    return disabled_.contains(name) || !nics_[index_of(name)].up;
  };
  NicChoice chosen;
  const auto take = [&](const NicChoice& from) {
    chosen = from;
    std::erase_if(chosen.preferred, unusable);
    std::erase_if(chosen.others, unusable);
    if (chosen.preferred.empty()) chosen.preferred.swap(chosen.others);
    return !chosen.preferred.empty();
  };
  if (const auto gpu = gpus_.find(location); gpu != gpus_.end()) location = gpu->second;
  for (const std::string_view key : {location, std::string_view("*")}) {
    const auto entry = matrix_.find(key);
    if (entry != matrix_.end() && take(entry->second)) return chosen;
  }
  take(any_location(matrix_, nics_));
  return chosen;
}

std::optional<std::size_t> Topology::select(std::string_view location, std::size_t attempt) {
  const auto [turn, first_use] = turns_.try_emplace(std::string(location));
  if (attempt == 0 && !first_use) ++turn->second;
  return select(location, attempt, turn->second);
}

std::optional<std::size_t> Topology::select(std::string_view location, std::size_t attempt,
                                            std::size_t turn) const {
  auto [order, others] = choice(location);
  if (order.empty()) return std::nullopt;
  std::ranges::rotate(order, order.begin() + static_cast<std::ptrdiff_t>(turn % order.size()));
  order.insert(order.end(), others.begin(), others.end());
  return index_of(order[attempt % order.size()]);
}

void Topology::disable(std::string_view nic) { disabled_.insert(nics_[index_of(nic)].name); }

void Topology::enable(std::string_view nic) { disabled_.erase(nics_[index_of(nic)].name); }

std::size_t Topology::index_of(std::string_view nic) const {
  const auto found = std::ranges::find(nics_, nic, &Nic::name);
  if (found == nics_.end()) {
    throw make_error(errc::not_found, "the topology has no NIC {}; it has {}", quote(nic),
                     topology::names_of(nics_));
  }
  return found - nics_.begin();
}

}  // namespace farpoint
