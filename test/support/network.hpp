// Ports on loopback, and private networks.
//
//   test::Netns left, right;                   // skips the test where they are not permitted
//   test::wire(left, "198.51.100.1/24", right, "198.51.100.2/24", "eth0");
//   test::Peer peer("owner", {.prefix = left.prefix()});
//   left.run({"ip", "link", "set", "eth0", "down"});
//   left.add_rule("input", "tcp dport 7400 drop");
#pragma once

#include <cstdint>

#include "support/process.hpp"

namespace farpoint::test {

/// A TCP port of 127.0.0.1 that is free, and that no other test gets while this process lives.
std::uint16_t free_port();
/// Whether something on 127.0.0.1 accepts a connection there.
bool port_open(std::uint16_t port);

/// A network namespace with `lo` up and its own /sys. Nothing of it stays on the host.
class Netns {
 public:
  Netns();

  /// Runs a command inside.
  Strings prefix() const;
  /// Returns the command's stdout; throws if it fails.
  std::string run(const Strings& command) const;
  /// Runs a script of `sh` that stops at its first failure.
  std::string shell(const std::string& script) const { return run({"sh", "-ec", script}); }
  /// Adds an nftables rule to the hook `input`, or a NAT rule to `prerouting` or `postrouting`.
  void add_rule(const std::string& hook, const std::string& rule) const;
  /// Returns once the interface can carry packets.
  void await_up(const std::string& interface) const;
  pid_t pid() const { return holder_.pid(); }

 private:
  Process holder_;
};

/// A veth pair whose ends are both called `interface`. An end whose address is empty gets none.
/// Returns once both are up.
void wire(const Netns& left, const std::string& left_address, const Netns& right,
          const std::string& right_address, const std::string& interface = "eth0");

}  // namespace farpoint::test
