#include "farpoint/topology/gid.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <span>
#include <tuple>

#include "base/format.hpp"
#include "topology/sysfs.hpp"

namespace farpoint {
namespace {

bool all_zero(std::span<const std::uint8_t> bytes) {
  return std::ranges::all_of(bytes, [](std::uint8_t byte) { return byte == 0; });
}

bool is_ipv4(const Gid& gid) {
  return all_zero(std::span(gid.value).first(10)) && gid.value[10] == 0xff && gid.value[11] == 0xff;
}

bool is_link_local(const Gid& gid) {
  if (is_ipv4(gid)) return gid.value[12] == 169 && gid.value[13] == 254;
  return gid.value[0] == 0xfe && (gid.value[1] & 0xc0U) == 0x80;
}

/// An unused InfiniBand entry is not all zero: it keeps the default subnet prefix.
bool is_empty(const Gid& gid) {
  return all_zero(gid.value) || (is_link_local(gid) && all_zero(std::span(gid.value).last(8)));
}

std::string port_directory(const std::string& device, int port, const std::string& sysfs) {
  return fmt::format("{}/class/infiniband/{}/ports/{}", sysfs, device, port);
}

}  // namespace

std::string to_string(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(AF_INET6, gid.value.data(), text.data(), text.size());
  return fmt::format("{} (index {})", text.data(), gid.index);
}

std::vector<Gid> rank_gids(std::vector<Gid> table) {
  std::erase_if(table, is_empty);
  std::ranges::sort(table, {}, [](const Gid& gid) {
    return std::tuple(gid.type != GidType::roce_v2, is_link_local(gid), gid.overlay, !is_ipv4(gid),
                      gid.index);
  });
  return table;
}

std::vector<Gid> read_gids(const std::string& device, int port, const std::string& sysfs) {
  using topology::read_attribute;
  const std::string directory = port_directory(device, port, sysfs);
  std::vector<Gid> table;
  for (const std::string& index : topology::list_directory(directory + "/gids")) {
    const auto attribute = [&](const char* folder) {
      return read_attribute(fmt::format("{}/{}/{}", directory, folder, index));
    };
    Gid gid{.index = std::stoi(index)};
    if (inet_pton(AF_INET6, attribute("gids").c_str(), gid.value.data()) != 1) continue;
    if (is_empty(gid)) continue;
    if (attribute("gid_attrs/types") == "RoCE v2") gid.type = GidType::roce_v2;
    gid.interface = attribute("gid_attrs/ndevs");
    gid.overlay = !gid.interface.empty() && topology::is_overlay(sysfs, gid.interface);
    table.push_back(std::move(gid));
  }
  return table;
}

bool port_active(const std::string& device, int port, const std::string& sysfs) {
  return topology::read_attribute(port_directory(device, port, sysfs) + "/state").starts_with("4:");
}

ReprobePlan plan_reprobe(const ReprobeRequest& request,
                         const std::function<std::vector<Gid>()>& read_table) {
  using enum ReprobePlan::Action;
  if (request.pinned) return {pinned, request.current};
  if (request.expected != request.current) return {stale, request.current};
  for (const Gid& gid : rank_gids(read_table())) {
    if (std::ranges::count(request.tried, gid) > 0) continue;
    return {gid == request.current ? keep : rebuild, gid};
  }
  return {exhausted, request.current};
}

}  // namespace farpoint
