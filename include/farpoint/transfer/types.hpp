#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "farpoint/base/api.hpp"
#include "farpoint/base/time.hpp"

namespace farpoint {

/// How bytes reach a segment.
enum class Path {
  automatic,  ///< Only as an option: choose the fastest path that is safe.
  mapped,     ///< The initiator maps the segment's shared memory and copies.
  direct,     ///< The initiator uses UCP's put and get.
  carried,    ///< The bytes travel in messages, which the segment's owner checks and applies.
};

FARPOINT_API std::string_view to_string(Path path);
/// Accepts `auto`, `mapped`, `direct` and `carried`, and throws `invalid_argument` for other text.
FARPOINT_API Path parse_path(std::string_view text);

enum class Access { read_write, read_only };

/// Whether a CPU or the owner's NIC performs the atomics on a segment. A segment uses only one of
/// the two, because their atomics are not atomic with respect to each other.
enum class AtomicAgent { cpu, nic };

namespace detail {
enum class AtomicOp : std::uint32_t { add, bit_and, bit_or, bit_xor, swap, compare_swap };
}

/// One run of a node. A node that restarts has the same name and a new, random `incarnation`.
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

/// The sender, tag and size of a tagged message.
struct Message {
  std::string sender;
  std::uint64_t tag = 0;
  std::size_t size = 0;
};

/// What a request has moved, and how long it took. docs/serving.md has the fields of each kind.
struct Report {
  std::uint64_t bytes = 0;      ///< What it was to move. After a failure, less may have arrived.
  std::uint64_t blocks = 0;     ///< After merging, as `Batch::size` counts them.
  Path path = Path::automatic;  ///< That of its first block, or `automatic` if it had none.
  Duration queued{};            ///< From its posting until its first byte left.
  /// From its posting to its end. It is zero for a copy of under 64 KiB that ended inside the call,
  /// because reading the clock could take longer than that copy.
  Duration total{};
};

/// How transfers travel between one local memory location and one remote segment, and why.
struct Route {
  struct RailPair {
    std::string local_device;
    std::string remote_device;
  };
  Path path = Path::automatic;
  std::string transport;  ///< `self`, `shm`, `cuda_ipc`, `tcp`, `rc`, `dc`, `ud`, `srd` or `ugni`.
  std::vector<RailPair> rails;  ///< Large transfers are striped over these. Empty in shared memory.
  std::string reason;
  bool staged = false;  ///< GPU memory passes through host memory, on one side or both.
};

}  // namespace farpoint
