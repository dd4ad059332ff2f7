#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "farpoint/base/time.hpp"
#include "farpoint/transfer/types.hpp"

namespace farpoint {

/// What is left unset comes from the `FARPOINT_` variable of the same name, where there is one.
struct NodeOptions {
  /// 1 to 255 bytes of UTF-8, unique in the job. Unset, the node makes one up.
  std::string name{};
  /// The store's URL. Unset, a private per-user directory on this host.
  std::string rendezvous{};
  /// A comma-separated list of `self`, `shm`, `tcp`, `rc`, `dc`, `ud`, `ugni`, or the exact
  /// `rc_v`, `rc_x`, `ud_v`, `ud_x`, `dc_x`. Unset, the best that work.
  std::string transports{};
  /// A comma-separated list such as `mlx5_0,eth0`. Unset, what the topology offers.
  std::string devices{};
  /// Forces the path of every segment that this node opens.
  std::optional<Path> path{};
  /// A file with hwloc's XML or a NIC matrix, in place of this machine's topology.
  std::string topology{};
  /// How long an operation may go without progress; 30 s when unset.
  std::optional<Duration> timeout{};
  /// How long the store keeps a silent node's records; 10 s when unset.
  std::optional<Duration> lease{};
  /// The `http://` store's token.
  std::string token{};
  /// Opaque bytes that peers read as `Peer::metadata`.
  std::string metadata{};
  /// Runs the store that `rendezvous` names (`http://HOST:PORT/JOB`) inside this node.
  bool serve = false;
  /// Lets `serve` listen beyond loopback without a token.
  bool insecure = false;
  /// Pins the RoCE GID index and turns reprobing off.
  std::optional<int> gid_index{};
  /// Runs continuations in place of the callback thread, which calls it.
  std::function<void(std::function<void()>)> executor{};
};

struct SegmentOptions {
  Access access = Access::read_write;
  /// `cpu:N`, `cuda:N` or `rocm:N`. It places what `allocate` makes and describes what `expose` is
  /// given. Unset, it is found from the address.
  std::string location{};
  /// Owns borrowed memory. Held until the Segment is gone and no peer can touch the memory.
  std::shared_ptr<void> keep_alive{};
  AtomicAgent atomics = AtomicAgent::cpu;
  /// Nobody can open it until `Segment::publish`.
  bool hidden = false;
  /// Kept out of the store; peers that know its name get it from the owner.
  bool unlisted = false;
};

struct MemoryOptions {
  /// As in `SegmentOptions`.
  std::string location{};
};

struct OperationOptions {
  /// In place of the node's timeout.
  std::optional<Duration> timeout{};
};

struct TransferOptions {
  /// Sent to the owner once this transfer and the Endpoint's earlier ones are complete. The call
  /// copies it. It is a view because GCC 12 breaks a string in an argument of `co_await`.
  std::optional<std::string_view> notify{};
  std::optional<Duration> timeout{};
};

/// Matches a message whose tag equals `tag` in the bits of `mask`.
struct TagFilter {
  std::uint64_t tag = 0;
  std::uint64_t mask = ~std::uint64_t{0};
};

}  // namespace farpoint
