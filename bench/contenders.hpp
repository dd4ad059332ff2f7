#pragma once

// Farpoint, and the baselines that it is measured against. Each is set up to run at its best.

#include <map>

#include "contender.hpp"
#include "farpoint/transfer/types.hpp"

namespace farpoint::tools {

enum class Setup {
  same_host,       ///< A segment from `Node::allocate`.
  same_host_heap,  ///< Ordinary memory, given to `Node::expose`.
  tcp,
  tls,  ///< tcp with `NodeOptions::encrypt`.
};

/// Makes a node in each process. `connect` throws if the transport is not the one for `reach`.
std::unique_ptr<ForkedContender> make_node(const Workload& workload, Setup setup,
                                           Path path = Path::automatic);

/// One node with so many threads on both measuring CPUs, which puts to or gets from itself over
/// tcp.
std::unique_ptr<Contender> make_own_threads(const Workload& workload, Setup setup,
                                            unsigned threads);

/// Copies the same blocks to or from memory that is shared with the peer.
std::unique_ptr<ForkedContender> make_memcpy(const Workload& workload);

/// A TCP connection on loopback with both ends polling. It sends the blocks' bytes as one buffer,
/// with nothing to gather or scatter, and one byte the other way. With `Setup::tls` the bytes go
/// through OpenSSL.
std::unique_ptr<ForkedContender> make_bare_socket(const Workload& workload, Setup setup);

/// 16 pages of a KV cache in each of 160 regions. Each has 16 rows of 512 B, which are dense here
/// and 2 KiB apart there.
Workload kv_workload();

enum class Description { pages, listed_blocks };

/// Moves `kv_workload` between two nodes. Its `Operation::post` describes and posts 512 such pages.
std::unique_ptr<Contender> make_kv(Setup setup, Description description);
/// Makes a grant and revokes it.
std::unique_ptr<Contender> make_unused_grants();

/// Whether the clients run on the second measuring CPU, or share the first with their owner.
enum class ClientCpu { other, owners };

/// One node, to which `clients` processes put over tcp at once. Each waits for every put.
std::unique_ptr<Contender> make_node_clients(const Workload& workload, std::uint32_t clients,
                                             ClientCpu cpu);
/// The same with one thread that serves bare sockets with epoll. The clients' calls block.
std::unique_ptr<Contender> make_socket_clients(const Workload& workload, std::uint32_t clients,
                                               ClientCpu cpu);

/// The keys are the names of UCX's variables without `UCX_`.
using UcxSettings = std::map<std::string, std::string>;

/// A loop of UCP calls and a flush, on registered memory, with peer error handling, on device lo.
/// The target progresses in a tight loop. UCX allocates its memory, which lets it use its fastest
/// transports, unless `reach` means the heap.
std::unique_ptr<ForkedContender> make_plain_ucp(const Workload& workload, Operation operation,
                                                Setup setup, const UcxSettings& settings);
/// The same loops, through `farpoint::ucp`.
std::unique_ptr<ForkedContender> make_thin(const Workload& workload, Operation operation,
                                           const UcxSettings& settings);

/// `program` is ucx_perftest or `farpoint perf`, run as a server and a client with `flags`.
std::unique_ptr<Contender> make_perftest(std::vector<std::string> program,
                                         std::vector<std::string> flags, UcxSettings settings);
/// Runs NIXL or Mooncake through `peers/peer.py`, with default and tuned settings, and reports the
/// faster.
std::unique_ptr<Contender> make_peer(const Workload& workload, Setup setup,
                                     const std::string& python, const std::string& engine);
/// Counts a put's instructions per block with callgrind. `side` is `farpoint` or `ucp`.
std::unique_ptr<Contender> make_counted(std::string side);

/// Runs `inner` with the operation `instead`, and multiplies its cost by `factor`.
std::unique_ptr<Contender> make_variant(std::unique_ptr<Contender> inner, Operation instead,
                                        double factor = 1);

/// Returns the path of another program in this build directory.
std::string built(std::string_view relative);

}  // namespace farpoint::tools
