#pragma once

// What a node publishes about itself, its rails and its segments. An update replaces a whole value.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "device/sharing.hpp"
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
  std::uint32_t threads = 1;           // `NodeOptions::threads`. Only a link carries it.
};

struct RailKey {
  std::uint32_t rail = 0;
  std::uint32_t generation = 0;
  std::string packed;
};

/// One contiguous range of a segment.
struct RegionInfo {
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::string location;
  std::uint64_t arena_offset = 0;  // In the owner's shared memory; zero when it cannot be mapped.
  std::vector<RailKey> keys;
  std::optional<device::IpcKey> cuda_ipc;  // Set for CUDA memory that its host's processes can map.
  std::string bus_id{};                    // The PCI address of its GPU, if it is at `cuda:N`.
};

/// A segment of one region is that region. For one of several, the base has only their total length
/// and the first one's location.
struct SegmentInfo : RegionInfo {
  std::span<RegionInfo> regions() {
    return several.empty() ? std::span<RegionInfo>(static_cast<RegionInfo*>(this), 1) : several;
  }
  std::span<const RegionInfo> regions() const { return const_cast<SegmentInfo&>(*this).regions(); }

  std::string name;
  std::uint64_t incarnation = 0;  // The incarnation of the node that owns it.
  std::uint64_t generation = 0;   // Unique in that incarnation; rises when the keys change.
  Access access = Access::read_write;
  AtomicAgent atomics = AtomicAgent::cpu;
  std::uint32_t atomic_rail = 0;  // The rail whose NIC does the atomics, for AtomicAgent::nic.
  bool file = false;  // It is a mapped file, which only its owner may touch. It has no keys.
  std::string metadata;
  std::vector<RegionInfo> several;
};

}  // namespace farpoint::detail
