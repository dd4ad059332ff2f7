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

/// An unset option is read from its environment variable, such as `FARPOINT_NAME`, if it has one.
/// docs/configuration.md lists the variables.
struct NodeOptions {
  /// The node's name: 1 to 255 bytes of UTF-8, unique in the job. The default is a random name.
  std::string name{};
  /// The URL of the store through which nodes find each other. The default is a private per-user
  /// directory on this host. With `none` there is no store: see `Node::card` and `Node::connect`.
  std::string rendezvous{};
  /// Where the node accepts links: `HOST`, `HOST:PORT`, `:PORT` or `:PORT-PORT`. The default is a
  /// free port on the NICs that the node uses, or on loopback alone with the default store.
  std::string listen{};
  /// The addresses that peers dial, as a comma-separated list of `HOST`, `HOST:PORT` or `:PORT`.
  /// Set it behind a NAT or a port mapping. The default is the node's own addresses.
  std::string advertise{};
  /// Encrypts the connections to peers, but not to the store, with TLS 1.3. This rules out RDMA.
  std::optional<bool> encrypt{};
  /// A comma-separated list of `self`, `shm`, `tcp`, `rc`, `dc`, `ud`, `srd` and `ugni`, or of
  /// UCX's exact variants `rc_v`, `rc_x`, `ud_v`, `ud_x` and `dc_x`. The default is the best ones
  /// that work.
  std::string transports{};
  /// The NICs to use, such as `mlx5_0,eth0`. By default they are chosen from the topology.
  std::string devices{};
  /// Forces the path of every segment that this node opens.
  std::optional<Path> path{};
  /// A file with hwloc's XML or a NIC matrix, to use instead of this machine's topology.
  std::string topology{};
  /// How long an operation may go without progress. The default is 30 s.
  std::optional<Duration> timeout{};
  /// How long the store keeps the records of a node that stops renewing them. The default is 10 s.
  std::optional<Duration> lease{};
  /// The access token of an `http://` store. Nodes that share it can also connect by address.
  std::string token{};
  /// Opaque bytes that peers read as `Peer::metadata`.
  std::string metadata{};
  /// Runs the store that `rendezvous` names (`http://HOST:PORT/JOB`) inside this node.
  bool serve = false;
  /// Lets `serve` listen beyond loopback without a token.
  bool insecure = false;
  /// Pins the RoCE GID index, so that Farpoint never tries another.
  std::optional<int> gid_index{};
  /// Runs continuations, for example in your thread pool. The node's callback thread passes each
  /// one to this function instead of running it.
  std::function<void(std::function<void()>)> executor{};
  /// How many threads move the node's bytes over the network, from 1 to 64. Above the default of 1,
  /// that many progress threads share out its rails and its TCP streams, each near its NIC.
  std::optional<unsigned> threads{};
  /// A call that blocks on a link's full queue asks this every 20 ms, on its own thread. If it
  /// returns true, the call gives up and its request ends with `cancelled`. It is for signals.
  std::function<bool()> interrupted{};
};

struct SegmentOptions {
  Access access = Access::read_write;
  /// `cpu:N`, `cuda:N` or `rocm:N`: where `allocate` places the memory, or where the memory given
  /// to `expose` is. If it is unset, Farpoint detects the location from the address.
  std::string location{};
  /// An object that owns the memory given to `expose`. Farpoint holds it until the Segment is gone
  /// and no peer can access the memory, so that destroying the Segment need not block.
  std::shared_ptr<void> keep_alive{};
  AtomicAgent atomics = AtomicAgent::cpu;
  /// No peer can open the segment until `Segment::publish` is called.
  bool hidden = false;
  /// Keeps the segment out of the store. A peer that knows its name can still open it.
  bool unlisted = false;
  /// Opaque bytes that peers read as `RemoteSegment::metadata`, such as the shape of a tensor.
  std::string metadata{};
};

struct MemoryOptions {
  /// `cpu:N`, `cuda:N` or `rocm:N`. If it is unset, Farpoint detects the location from the address.
  std::string location{};
};

struct OperationOptions {
  /// Overrides `NodeOptions::timeout` for this operation.
  std::optional<Duration> timeout{};
};

/// Work on a GPU that a transfer waits for, such as the kernel that writes its source.
struct GpuWork {
  /// What comes before a `cudaEvent_t` or `CUevent`. The transfer borrows the event until its
  /// request has ended.
  static GpuWork event(void* event) { return {Kind::event, event}; }
  /// What has been queued so far on a `cudaStream_t` or `CUstream`. Null is the default stream of
  /// the calling thread's device.
  static GpuWork stream(void* stream) { return {Kind::stream, stream}; }

  enum class Kind { none, event, stream };
  Kind kind = Kind::none;
  void* handle = nullptr;
};

struct TransferOptions {
  /// A notification for the peer, sent once this transfer and the Endpoint's earlier ones are
  /// complete. The call copies the text. It is a view because GCC 12 miscompiles a temporary
  /// `std::string` in the operand of `co_await`.
  std::optional<std::string_view> notify{};
  std::optional<Duration> timeout{};
  /// The transfer starts once this has ended, and the call does not wait for it. Even a short put
  /// then borrows its source.
  GpuWork after{};
  /// The `Grant::id` under which the owner lets this transfer access its segment, or 0 for none.
  /// If the owner revokes the grant, the transfer fails with `withdrawn`.
  std::uint64_t grant = 0;
};

/// Matches a message whose tag equals `tag` in the bits of `mask`.
struct TagFilter {
  std::uint64_t tag = 0;
  std::uint64_t mask = ~std::uint64_t{0};
};

}  // namespace farpoint
