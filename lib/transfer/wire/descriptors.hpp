#pragma once

// What a node publishes about itself, its rails and its segments. An update replaces a whole value.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "farpoint/transfer/types.hpp"

namespace farpoint::detail {

struct RailInfo {
  std::uint32_t id = 0;
  std::uint32_t generation = 0;  // Rises each time the rail is rebuilt.
  std::string transport;         // The family: shm, tcp, rc, dc, ud or ugni.
  std::string device;
  std::uint64_t tcp_tx_segment = 0;  // Zero when the rail has no tcp.
  std::uint64_t tcp_rx_segment = 0;
  std::string address;  // The packed worker address, or empty if the rail has a listener.
  std::string listener_host;
  std::uint16_t listener_port = 0;

  bool operator==(const RailInfo&) const = default;
};

/// Where a process runs. It shows whether two nodes share a kernel, a loopback and process ids.
struct Place {
  std::string boot_id;
  std::uint64_t network_namespace = 0;
  std::uint64_t pid_namespace = 0;

  bool operator==(const Place&) const = default;
};

struct NicChoice {
  std::vector<std::string> preferred;
  std::vector<std::string> others;

  bool operator==(const NicChoice&) const = default;
};

/// An address at which a node accepts links.
struct NodeAddress {
  std::string host;  // In numeric form, unless the user has advertised a name.
  std::uint16_t port = 0;
  std::string device{};  // The network interface, or empty if the user has advertised the address.

  bool operator==(const NodeAddress&) const = default;
};

inline constexpr std::size_t max_node_addresses = 64;
inline constexpr std::size_t max_recorded_rails = 256;

struct NodeInfo {
  Peer peer;
  Place place;
  std::uint32_t wire_version = 0;
  std::string ucx_version;
  std::vector<std::string> local_transports;  // Which of self and shm it accepts.
  std::map<std::string, NicChoice> matrix;    // By location.
  std::vector<RailInfo> rails;
  std::vector<NodeAddress> addresses;  // The best comes first.
  bool tcp = false;                    // Whether it lets data travel on a TCP socket.
  std::string key;                     // The secret that a peer must prove. No link carries it.
};

struct RailKey {
  std::uint32_t rail = 0;
  std::uint32_t generation = 0;
  std::string packed;
};

struct SegmentInfo {
  std::string name;
  std::uint64_t incarnation = 0;  // The incarnation of the node that owns it.
  std::uint64_t generation = 0;   // Unique in that incarnation; rises when the keys change.
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::string location;
  Access access = Access::read_write;
  AtomicAgent atomics = AtomicAgent::cpu;
  std::uint32_t atomic_rail = 0;   // The rail whose NIC does the atomics, for AtomicAgent::nic.
  std::uint64_t arena_offset = 0;  // In the owner's shared memory; zero when it cannot be mapped.
  std::vector<RailKey> keys;
};

}  // namespace farpoint::detail
