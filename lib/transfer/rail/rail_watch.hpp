#pragma once

#include <mutex>
#include <thread>

#include "transfer/rail/rail.hpp"

namespace farpoint::detail {

class Engine;

/// What becomes of the links on a rail that is replaced.
enum class OldLinks { fail, keep };

/// The GID that a new rail should use; nothing where there is no choice to make.
std::optional<Gid> best_gid(const RailPlan& plan);

/// A thread that shuts a rail down when its port dies, and rebuilds it when the port comes back,
/// its GID or address changes, or UCX has stopped listening on it. Building a rail is slow, so that
/// happens without the node's lock.
class RailWatch {
 public:
  /// Whether any of them can change.
  static bool needed(const std::vector<std::shared_ptr<Rail>>& rails);

  /// Under the node's lock.
  explicit RailWatch(Engine& engine);
  RailWatch(const RailWatch&) = delete;
  RailWatch& operator=(const RailWatch&) = delete;
  /// Without the node's lock.
  ~RailWatch();

  void connection_failed(const RailInfo& rail, bool peer_lives);

 private:
  struct Watched {
    RailPlan plan;
    std::uint32_t id = 0;
    std::uint32_t generation = 0;
    std::optional<Gid> gid;
    std::string address;          // Of its interface, when it was built.
    unsigned lost_listeners = 0;  // Likewise.
    bool down = false;
    bool retry = false;  // A rebuild has failed.
    std::vector<Gid> tried;
    bool gave_up = false;  // Every GID has failed, so the fault is elsewhere.
  };
  struct Complaint {
    RailInfo rail;
    bool peer_lives = false;
    Deadline due;
  };

  void run();
  std::vector<Complaint> due_complaints();
  void check(Watched& rail, bool changed);
  void try_another_gid(Watched& rail);
  ReprobePlan reprobe(const Watched& rail, const std::vector<Gid>& tried) const;
  void rebuild(Watched& rail, const std::optional<Gid>& gid, std::string_view why,
               OldLinks old_links = OldLinks::fail);

  Engine& engine_;
  std::vector<Watched> rails_;
  Fd netlink_;
  Fd doorbell_;
  std::mutex mutex_;
  std::vector<Complaint> complaints_;
  std::thread thread_;
};

}  // namespace farpoint::detail
