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

  /// The prefix for a command in the left namespace. It gets its own PID namespace too, so that it
  /// can be probed only over the network.
  Strings on_left() const {
    Strings prefix = left.prefix();
    prefix.insert(prefix.end(), {"unshare", "--pid", "--fork", "--kill-child"});
    return prefix;
  }

  Netns left;
  Netns right;
  std::string left_address;
};

}  // namespace farpoint::test
