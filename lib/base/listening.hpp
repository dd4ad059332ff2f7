#pragma once

// Where a server listens so that other hosts reach it by the name that the user gave.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/network.hpp"
#include "base/system.hpp"

namespace farpoint {

std::string own_host_name();

/// Whether `name` means this host to other hosts too, though here it resolves to no address that
/// they could use. Many systems map their own name to loopback in /etc/hosts, Debian to 127.0.1.1.
bool hides_behind_loopback(std::string_view name, const std::vector<IpAddress>& resolved,
                           std::string_view own_name = own_host_name());

/// Returns every address of `host`, or the wildcard addresses if `host` is empty or hides behind
/// loopback. `family` is as for `resolve`, which throws likewise.
std::vector<IpAddress> listen_addresses(const std::string& host, std::uint16_t port,
                                        std::string_view what, int family = AF_UNSPEC);

/// Returns a non-blocking listening socket for each of `addresses` that this host has. All have the
/// same port, even if the kernel picks it. Throws `system_error(what)` if one address is in use,
/// because two servers behind one name would split their clients between them.
std::vector<Fd> listen_on(const std::vector<IpAddress>& addresses, std::string_view what);

}  // namespace farpoint
