#pragma once

#include <mutex>
#include <thread>

#include "base/log.hpp"
#include "transfer/rail/rail.hpp"

namespace farpoint::detail {

/// Returns the GID that a new rail should use, or nothing where the choice is left to UCX.
/// Throws if UCX_IB_ROCE_SUBNETS rules out all of the port's GIDs.
std::optional<Gid> best_gid(const RailPlan& plan);

/// A thread that watches the host's network. It shuts an RDMA rail down when its port dies, and
/// rebuilds it when the port comes back or its GID or address changes. Building a rail is slow, so
/// that happens without the node's lock.
class RailWatch {
 public:
  using Rails = std::vector<std::shared_ptr<Rail>>;
  struct Events {
    /// Puts a rebuilt rail in the place of the one with its id. Called without the node's lock.
    std::function<void(std::shared_ptr<Rail>)> replace;
    /// An interface or an address may have changed. Called without the lock, and again later if it
    /// throws.
    std::function<void()> network_changed;
  };

  /// Whether any of the rails has a port, which can change.
  static bool needed(const Rails& rails);

  /// Call it with the node's lock held. `pinned_gid` is the user's GID index.
  RailWatch(Reactor& reactor, const Rails& rails, std::optional<int> pinned_gid, Events events);
  RailWatch(const RailWatch&) = delete;
  RailWatch& operator=(const RailWatch&) = delete;
  /// Call it without the node's lock, which the thread may be waiting for.
  ~RailWatch();

  /// The rail has not reached a peer that answers on its socket, so its GID may be wrong.
  void connection_failed(const RailInfo& rail);

 private:
  struct Watched {
    RailPlan plan;
    std::uint32_t id = 0;
    std::uint32_t generation = 0;
    std::uint64_t ticket = 0;
    std::optional<Gid> gid;
    std::string address;  // Its interface's address when it was built.
    bool down = false;
    bool retry = false;  // A rebuild has failed.
    std::vector<Gid> tried;
    bool gave_up = false;  // Every GID has failed, so the fault is elsewhere.
  };
  struct FailureReport {
    RailInfo rail;
    Deadline due;
  };

  void run();
  bool tell_network_changed();
  std::vector<FailureReport> due_reports();
  void check(Watched& rail, bool changed);
  void try_another_gid(Watched& rail);
  ReprobePlan reprobe(const Watched& rail, const std::vector<Gid>& tried) const;
  void rebuild(Watched& rail, const std::optional<Gid>& gid, std::string_view why);

  Reactor& reactor_;
  const Rails& current_;
  std::optional<int> pinned_gid_;
  Events events_;
  log::Once log_once_;
  std::vector<Watched> rails_;
  Fd netlink_;
  Fd doorbell_;
  std::mutex mutex_;
  std::vector<FailureReport> reports_;
  std::thread thread_;
};

}  // namespace farpoint::detail
