#pragma once

#include <mutex>
#include <thread>

#include "base/log.hpp"
#include "transfer/rail/rail.hpp"

namespace farpoint::detail {

/// What becomes of the links on a rail that is replaced.
enum class OldLinks { fail, keep };

/// Returns the GID that a new rail should use, or nothing where the choice is left to UCX.
std::optional<Gid> best_gid(const RailPlan& plan);

/// A thread that shuts a rail down when its port dies, and rebuilds it when the port comes back,
/// its GID or address changes, or UCX has stopped listening on it. Building a rail is slow, so that
/// happens without the node's lock.
class RailWatch {
 public:
  using Rails = std::vector<std::shared_ptr<Rail>>;
  /// Puts a rebuilt rail in the place of the one with its id. Called with the node's lock held.
  using Replace = std::function<void(std::shared_ptr<Rail>, OldLinks)>;

  /// Whether any of the rails has a port or an address that can change.
  static bool needed(const Rails& rails);

  /// Call it with the node's lock held. `pinned_gid` is the user's GID index.
  RailWatch(Reactor& reactor, const Rails& rails, std::optional<int> pinned_gid, Replace replace);
  RailWatch(const RailWatch&) = delete;
  RailWatch& operator=(const RailWatch&) = delete;
  /// Call it without the node's lock, which the thread may be waiting for.
  ~RailWatch();

  /// `peer_lives` means that the peer answered on another rail, so this one's GID may be wrong.
  void connection_failed(const RailInfo& rail, bool peer_lives);

 private:
  struct Watched {
    RailPlan plan;
    std::uint32_t id = 0;
    std::uint32_t generation = 0;
    std::optional<Gid> gid;
    std::string address;          // Its interface's address when it was built.
    unsigned lost_listeners = 0;  // How many listeners UCX had lost by then.
    bool down = false;
    bool retry = false;  // A rebuild has failed.
    std::vector<Gid> tried;
    bool gave_up = false;  // Every GID has failed, so the fault is elsewhere.
  };
  struct FailureReport {
    RailInfo rail;
    bool peer_lives = false;
    Deadline due;
  };

  void run();
  std::vector<FailureReport> due_reports();
  void check(Watched& rail, bool changed);
  void try_another_gid(Watched& rail);
  ReprobePlan reprobe(const Watched& rail, const std::vector<Gid>& tried) const;
  void rebuild(Watched& rail, const std::optional<Gid>& gid, std::string_view why,
               OldLinks old_links = OldLinks::fail);

  Reactor& reactor_;
  const Rails& current_;
  std::optional<int> pinned_gid_;
  Replace replace_;
  log::Once log_once_;
  std::vector<Watched> rails_;
  Fd netlink_;
  Fd doorbell_;
  std::mutex mutex_;
  std::vector<FailureReport> reports_;
  std::thread thread_;
};

}  // namespace farpoint::detail
