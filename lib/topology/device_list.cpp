#include "topology/device_list.hpp"

#include <algorithm>
#include <mutex>

#include "base/log.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "topology/ranking.hpp"

namespace farpoint::topology {
namespace {

/// UCX reads no more items than this from a list.
constexpr std::size_t max_ucx_items = 128;

/// Appends the names that an item such as `mlx5_[0-3]:1` stands for. An item without a valid range
/// stands for itself.
void expand_range(const std::string& item, std::vector<std::string>& names) {
  const std::size_t open = item.find('[');
  const std::size_t dash = item.find('-', open);
  const std::size_t close = item.find(']', dash);
  const auto number = [&](std::size_t after, std::size_t before) -> std::optional<unsigned> {
    if (close == std::string::npos) return std::nullopt;
    return parse_integer<unsigned>(item.substr(after + 1, before - after - 1));
  };
  const auto first = number(open, dash);
  const auto last = number(dash, close);
  if (!first || !last || *last < *first) return names.push_back(item);
  for (std::uint64_t each = *first; each <= *last && names.size() < max_ucx_items; ++each)
    names.push_back(fmt::format("{}{}{}", item.substr(0, open), each, item.substr(close + 1)));
}

/// Returns the ports that could carry traffic now, whether or not they are chosen by default.
std::vector<Nic> available_ports(const std::vector<Device>& devices) {
  std::vector<Nic> ports;
  for (const Device& device : devices) {
    if (device.nic.up && device.excluded_because != no_address_reason) ports.push_back(device.nic);
  }
  return ports;
}

std::string without_mark(const std::string& name) { return name.substr(0, name.size() - 1); }

}  // namespace

DeviceList::DeviceList(const std::vector<std::string>& items) {
  const bool excluding = !items.empty() && items.front().starts_with('^');
  for (const std::string& item : items) {
    if (excluding) {
      for (std::string& name : split_list(item.substr(item.starts_with('^') ? 1 : 0)))
        excluded_.push_back(std::move(name));
    } else if (item.starts_with('^')) {
      throw make_error(errc::invalid_argument,
                       "the list of devices {} both names and excludes; write either the devices "
                       "to use, or ^ and then the devices to leave out",
                       quote(join(items, ",")));
    } else {
      named_.push_back(item);
    }
  }
}

bool DeviceList::excludes(const Nic& nic) const {
  return std::ranges::any_of(
      excluded_, [&](const std::string& name) { return find_nic({nic}, name) != nullptr; });
}

std::vector<Nic> DeviceList::named_ports(const std::vector<Device>& devices) const {
  std::vector<Nic> all;
  for (const Device& device : devices) all.push_back(device.nic);
  const std::vector<Nic> available = available_ports(devices);
  std::vector<Nic> ports;
  for (const std::string& name : named_) {
    const bool optional = name.ends_with('?');
    if (const Nic* nic = optional ? find_nic(available, without_mark(name)) : find_nic(all, name)) {
      ports.push_back(*nic);
    } else if (!optional) {
      throw make_error(errc::not_found, "there is no device {}; the machine has {}", quote(name),
                       names_of(all));
    }
  }
  return ports;
}

std::vector<std::string> DeviceList::unavailable(const std::vector<Device>& devices) const {
  const std::vector<Nic> available = available_ports(devices);
  std::vector<std::string> names;
  for (const std::string& name : named_) {
    if (name.ends_with('?') && find_nic(available, without_mark(name)) == nullptr)
      names.push_back(without_mark(name));
  }
  return names;
}

std::string devices_from_ucx(std::string_view value) {
  value.remove_prefix(std::min(value.find_first_not_of(" \t"), value.size()));
  const bool excluding = value.starts_with('^');
  std::vector<std::string> names;
  for (const std::string& item : split_list(value.substr(excluding ? 1 : 0)))
    expand_range(item, names);
  // UCX gives `all` a meaning only in the first place, where it also overrides a `^`.
  if (names.empty() || lower_case(names.front()) == "all") return {};
  if (excluding) return "^" + join(names, ",");
  // Any other name with a `^` is one that no device has.
  std::erase_if(names, [](const std::string& name) { return name == "all" || name[0] == '^'; });
  return names.empty() ? "" : join(names, "?,") + "?";
}

std::vector<std::string> unavailable_ucx_devices() {
  const DeviceList list(split_list(devices_from_ucx(environment("UCX_NET_DEVICES"))));
  if (!list.names_devices()) return {};
  return list.unavailable(read_devices({}, "/sys", addressed_interfaces()));
}

std::string ucx_net_devices() {
  static std::once_flag warned;
  std::call_once(warned, [] {
    for (const std::string& name : unavailable_ucx_devices()) {
      log::warn("UCX_NET_DEVICES names {}, which is absent, down or without an address",
                quote(name));
    }
  });
  return devices_from_ucx(environment("UCX_NET_DEVICES"));
}

}  // namespace farpoint::topology
