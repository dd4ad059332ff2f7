#pragma once

#include "support/network.hpp"

namespace farpoint::test {

enum class Family { ipv4, ipv6 };

/// Two network namespaces joined by `eth0`, which has addresses of one family alone.
struct TwoHosts {
  explicit TwoHosts(Family family)
      : left_address(family == Family::ipv6 ? "2001:db8::1" : "198.51.100.1") {
    if (family == Family::ipv4) {
      wire(left, left_address + "/24", right, "198.51.100.2/24", "eth0");
      return;
    }
    for (const Netns* side : {&left, &right}) {
      // Duplicate address detection would hold the addresses back for seconds.
      side->run({"sh", "-c", "echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad"});
    }
    wire(left, left_address + "/64", right, "2001:db8::2/64", "eth0");
  }

  /// The prefix for a command in that network namespace. It gets its own PID namespace too, so that
  /// other hosts can probe it only over the network.
  static Strings with_own_pids(const Netns& host) {
    Strings prefix = host.prefix();
    prefix.insert(prefix.end(), {"unshare", "--pid", "--fork", "--kill-child"});
    return prefix;
  }
  Strings on_left() const { return with_own_pids(left); }
  Strings on_right() const { return with_own_pids(right); }

  Netns left;
  Netns right;
  std::string left_address;
};

}  // namespace farpoint::test
