// An owner and a user on hosts of their own, which a test wires together as it needs.
//
//   TwoSites sites;
//   sites.join_directly();
//   sites.owner_options.listen = ":7400";
//   sites.start();
//   sites.check_both_ways();
#pragma once

#include "faults/faults.hpp"
#include "support/network.hpp"

namespace farpoint::test {

/// A job whose nodes use tcp on loopback.
struct TcpJob : Job {
  TcpJob() : Job(tcp_carried()) {}

  /// Options for a node that has no store.
  NodeOptions storeless(const std::string& name) const;
};

/// Returns `127.0.0.1:PORT`.
std::string on_loopback(std::uint16_t port);

/// Runs a process on `host` with process ids of its own. As between real hosts, its peers can then
/// learn whether it lives only through the network.
PeerOptions on_host(const Netns& host);

/// Makes `host` drop the connections that others open to it, so that it must be the dialler.
void drop_incoming(const Netns& host);

/// The local `ADDRESS:PORT` of each TCP socket of `host` that listens, or that is connected.
Strings listening_sockets(const Netns& host);
Strings connected_sockets(const Netns& host);

std::string card_of(NodeProcess& process);
farpoint::Peer identity_of(NodeProcess& process);

/// Whether each byte of the segment "data" is one of the two.
bool holds_only(NodeProcess& owner, std::byte first, std::byte second);

struct TwoSites : TcpJob {
  static constexpr std::size_t size = 4 * MiB;

  /// The nodes choose their own devices.
  TwoSites();

  /// Wires the owner's `eth0` (198.51.100.1) to the user's (198.51.100.2).
  void join_directly() const;

  /// Starts the owner, with its segment "data".
  void start_owner();
  void start_user();
  void start();

  /// The user connects and moves bytes, and then the owner connects and notifies it.
  void check_both_ways();

  Netns owners;
  Netns users;
  NodeOptions owner_options;
  NodeOptions user_options;
  std::optional<NodeProcess> owner;
  std::optional<NodeProcess> user;
};

}  // namespace farpoint::test
