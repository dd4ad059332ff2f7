#pragma once

// Farpoint, and what it is measured against. Each gets the best that its kind allows.

#include <map>

#include "contender.hpp"
#include "farpoint/transfer/types.hpp"

namespace farpoint::tools {

enum class Reach {
  same_host,       ///< A segment from `Node::allocate`.
  same_host_heap,  ///< Ordinary memory, given to `Node::expose`.
  tcp,
};

/// A node in each process. Connecting throws if it takes another transport than `reach` means.
std::unique_ptr<Paired> make_node(const Workload& workload, Reach reach,
                                  Path path = Path::automatic);

/// Copies the same blocks to or from memory that is shared with the peer.
std::unique_ptr<Paired> make_memcpy(const Workload& workload);

/// A TCP connection on loopback with both ends polling. It sends the blocks' bytes as one buffer,
/// with nothing to gather or scatter, and one byte the other way.
std::unique_ptr<Paired> make_bare_socket(const Workload& workload);

/// Named as UCX's variables are, without `UCX_`.
using UcxSettings = std::map<std::string, std::string>;

/// A loop of UCP calls and a flush, on registered memory, with peer error handling, on device lo.
/// The target progresses in a tight loop. UCX allocates its memory, which lets it use its fastest
/// transports, unless `reach` means the heap.
std::unique_ptr<Paired> make_plain_ucp(const Workload& workload, Operation operation, Reach reach,
                                       const UcxSettings& settings);
/// The same loops, through `farpoint::ucp`.
std::unique_ptr<Paired> make_thin(const Workload& workload, Operation operation,
                                  const UcxSettings& settings);

/// `program` is ucx_perftest or `farpoint perf`, run as a server and a client with `flags`.
std::unique_ptr<Contender> make_perftest(std::vector<std::string> program,
                                         std::vector<std::string> flags, UcxSettings settings);
/// NIXL or Mooncake through `peers/peer.py`, in each of its variants. The fastest counts.
std::unique_ptr<Contender> make_peer(const Workload& workload, Reach reach,
                                     const std::string& python, const std::string& engine);
/// Its cost is the instructions for each block of a put, by callgrind, of `farpoint` or `ucp`.
std::unique_ptr<Contender> make_counted(std::string side);

/// `inner` doing `instead`, with its cost multiplied by `factor`.
std::unique_ptr<Contender> make_variant(std::unique_ptr<Contender> inner, Operation instead,
                                        double factor = 1);

/// Of a program in the build that this one is in.
std::string built(std::string_view relative);

}  // namespace farpoint::tools
