#pragma once

#include <set>

#include "farpoint/base/log.hpp"
#include "transfer/initiator/endpoint_order.hpp"
#include "transfer/initiator/link.hpp"
#include "transfer/progress/timed_request.hpp"
#include "transfer/rail/rail_watch.hpp"
#include "transfer/target/acceptor.hpp"

namespace farpoint::detail {

/// A node's data plane: its rails, its links in both directions, its segments and its mail. It
/// knows nothing of the store. Guarded by the reactor's lock unless noted.
class Engine {
 public:
  struct Settings {
    Path path = Path::automatic;
    Duration timeout{};
    std::vector<RailPlan> rails;
    std::optional<int> gid_index;  // Pinned by the user.
    std::function<void(Callbacks::Task)> executor;
  };
  /// Called under the lock.
  struct Observer {
    /// A rail has been rebuilt, and these records have changed.
    std::function<void(const NodeInfo&, const std::vector<std::shared_ptr<Export>>&)> rebuilt;
    /// The link from that node has broken without a word.
    std::function<void(const Hello&)> vanished;
  };

  /// Opens the rails, adds them to `self` and starts serving.
  Engine(NodeInfo self, Settings settings);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // These need no lock.
  Reactor& reactor() { return reactor_; }
  Arena& arena() { return arena_; }
  const Settings& settings() const { return settings_; }
  /// Also starts rebuilding the rails whose port, GID or address changes.
  void observe(Observer observer);
  /// Cancels what waits, lets posted operations finish, and ends every link.
  void shut_down();

  const NodeInfo& self() const { return self_; }
  Hello hello(const RailInfo& rail) const;
  Inbox& inbox() { return inbox_; }
  Exports& exports() { return exports_; }
  Meters& meters() { return meters_; }
  Stats stats();
  Acceptor& acceptor() { return *acceptor_; }

  const std::vector<std::shared_ptr<Rail>>& rails() const { return rails_; }
  std::shared_ptr<Rail> rail(std::uint32_t id) const { return rails_.at(id); }
  std::vector<Domain> domains() const;
  /// Puts it in the place of the rail with its id. If it throws, nothing has changed.
  void replace_rail(std::shared_ptr<Rail> fresh, OldLinks old_links);
  /// With `peer_lives`, the peer has answered elsewhere, so the fault may be this rail's GID.
  void connection_failed(const RailInfo& rail, bool peer_lives);

  void vanished(const Hello& peer) const {
    if (observer_.vanished) observer_.vanished(peer);
  }

  std::shared_ptr<Link> make_link(NodeInfo peer);
  void retire(const Link& link) { links_.erase(link.epoch()); }
  std::shared_ptr<Scope> make_scope(std::shared_ptr<Link> link);
  /// A flush of every scope that has work or a failure outstanding.
  std::shared_ptr<Result<void>> flush(Duration timeout);

  /// Makes a request that the node's end cancels.
  template <class T, class... Args>
  std::shared_ptr<T> make_request(Args&&... args) {
    auto request = std::make_shared<T>(reactor_, std::forward<Args>(args)...);
    requests_.add(request);
    return request;
  }

  /// Logs "`what`: `why`", the first time for each `what`.
  void log_once(LogLevel level, const std::string& what, std::string_view why);

 private:
  void attach(Rail& rail);
  bool links_end_within(Duration time);

  const Settings settings_;
  NodeInfo self_;
  const std::uint64_t born_;
  Arena arena_;
  Reactor reactor_;
  std::vector<std::shared_ptr<Rail>> rails_;  // By id.
  Meters meters_;
  Inbox inbox_{reactor_};
  Exports exports_{*this};
  std::shared_ptr<Acceptor> acceptor_ = std::make_shared<Acceptor>(*this);
  std::uint64_t last_serial_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<Link>> links_;  // By epoch.
  WeakList<Scope> scopes_;
  WeakList<State> requests_;
  std::set<std::string> logged_;
  Observer observer_;
  std::unique_ptr<RailWatch> watch_;
  bool shut_down_ = false;
};

}  // namespace farpoint::detail
