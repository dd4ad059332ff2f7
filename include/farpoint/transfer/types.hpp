#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "farpoint/base/api.hpp"

namespace farpoint {

/// How bytes reach a segment.
enum class Path {
  automatic,  ///< As an option: the fastest that is safe.
  mapped,     ///< Plain copies into shared memory.
  direct,     ///< UCP's put and get.
  carried,    ///< In messages that the owner checks and applies.
};

FARPOINT_API std::string_view to_string(Path path);
/// Takes `auto`, `mapped`, `direct` and `carried`. Throws `invalid_argument`.
FARPOINT_API Path parse_path(std::string_view text);

enum class Access { read_write, read_only };

/// Who performs every atomic on a segment. A CPU and a NIC are not atomic against each other.
enum class AtomicAgent { cpu, nic };

namespace detail {
enum class AtomicOp : std::uint32_t { add, bit_and, bit_or, bit_xor, swap, compare_swap };
}

/// One incarnation of a node.
struct Peer {
  std::string name;
  std::uint64_t incarnation = 0;
  std::string host;
  std::int64_t pid = 0;
  std::string metadata;
};

struct PeerEvent {
  enum class Kind { joined, left, lost };
  Kind kind = Kind::joined;
  Peer peer;
};

struct Notification {
  std::string sender;
  std::string payload;
};

/// Describes a tagged message.
struct Message {
  std::string sender;
  std::uint64_t tag = 0;
  std::size_t size = 0;
};

/// What carries the transfers between one local location and one remote segment, and why.
struct Route {
  struct RailPair {
    std::string local_device;
    std::string remote_device;
  };
  Path path = Path::automatic;
  std::string transport;        ///< `self`, `shm`, `tcp`, `rc`, `dc`, `ud` or `ugni`.
  std::vector<RailPair> rails;  ///< Large transfers are striped over these. Empty in shared memory.
  std::string reason;
};

}  // namespace farpoint
