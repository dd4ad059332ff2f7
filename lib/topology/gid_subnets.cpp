#include "topology/gid_subnets.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include "base/format.hpp"
#include "base/network.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace farpoint::topology {
namespace {

IpAddress ip_address_in(const Gid& gid) {
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  std::memcpy(&address.sin6_addr, gid.value.data(), gid.value.size());
  return IpAddress(reinterpret_cast<const sockaddr*>(&address));
}

}  // namespace

GidSubnets::GidSubnets(std::string_view text) : excluding_(text.starts_with('^')) {
  const std::vector<std::string> items = split_list(text.substr(excluding_ ? 1 : 0));
  if (items == std::vector<std::string>{"all"}) return;
  for (const std::string& item : items) {
    const std::vector<std::string> parts = split(item, '/');
    const bool ipv4 = item.find(':') == std::string::npos;
    const auto bits = parts.size() == 2 ? parse_integer<unsigned>(parts[1]) : std::nullopt;
    Subnet& subnet = subnets_.emplace_back();
    // A GID holds an IPv4 address in its last 32 bits, behind a fixed prefix.
    if (!bits || *bits > (ipv4 ? 32 : 128) ||
        inet_pton(AF_INET6, ((ipv4 ? "::ffff:" : "") + parts[0]).c_str(),
                  subnet.address.value.data()) != 1) {
      throw make_error(errc::invalid_argument,
                       "{} in UCX_IB_ROCE_SUBNETS is no subnet; write it like 10.1.0.0/16",
                       quote(item));
    }
    subnet.bits = *bits + (ipv4 ? 96 : 0);
  }
}

GidSubnets GidSubnets::from_environment() { return GidSubnets(environment("UCX_IB_ROCE_SUBNETS")); }

bool GidSubnets::Subnet::holds(const Gid& gid) const {
  for (unsigned bit = 0; bit < bits; ++bit) {
    if (((gid.value[bit / 8] ^ address.value[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
  }
  return ip_address_in(gid).family() == ip_address_in(address).family();
}

std::vector<Gid> GidSubnets::filter(std::vector<Gid> table) const {
  std::erase_if(table, [&](const Gid& gid) {
    const auto holds_it = [&](const Subnet& subnet) { return subnet.holds(gid); };
    return restricts() && !gid.interface.empty() &&
           std::ranges::any_of(subnets_, holds_it) == excluding_;
  });
  return table;
}

std::string host_of(const Gid& gid) {
  const IpAddress address = ip_address_in(gid);
  return address.link_local() ? "" : address.host();
}

}  // namespace farpoint::topology
