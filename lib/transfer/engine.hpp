#pragma once

#include "transfer/initiator/initiator.hpp"
#include "transfer/progress/timed_request.hpp"
#include "transfer/shm/shm_channel.hpp"
#include "transfer/target/acceptor.hpp"

namespace farpoint::detail {

/// A node's data plane. It connects the Initiator and the Target to real threads, rails and shared
/// memory, and knows nothing of the store. Guarded by the reactor's lock unless noted.
class Engine {
 public:
  struct Settings {
    Path path = Path::automatic;
    Duration timeout{};
    std::vector<RailPlan> rails;
    std::optional<int> gid_index;  // Pinned by the user.
    CallbackThread::Executor executor;
  };
  /// These are called with the lock held.
  struct Observer {
    /// A rail has been rebuilt, so the node's record and these segments' records have changed.
    std::function<void(const NodeInfo&, const std::vector<std::shared_ptr<Export>>&)> rebuilt;
    /// The link from that node has broken, and the node did not hang up.
    std::function<void(const Hello&)> vanished;
  };

  /// Opens the rails, adds them to `self` and starts serving.
  Engine(NodeInfo self, Settings settings);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // These are called without the lock.
  Reactor& reactor() { return reactor_; }
  Arena& arena() { return arena_; }
  Duration timeout() const { return node_.timeout; }
  /// Sets the observer, and starts rebuilding the rails whose port, GID or address changes.
  void observe(Observer observer);
  /// Cancels the requests that only wait, lets posted operations finish, and ends every link.
  void shut_down();

  const NodeInfo& self() const { return node_.self; }
  std::vector<Domain> domains() const { return node_.domains(); }
  Initiator& initiator() { return initiator_; }
  Inbox& inbox() { return target_.inbox; }
  Exports& exports() { return target_.exports; }
  Acceptor& acceptor() { return *acceptor_; }
  Stats stats();

  /// Makes a request that is cancelled when the node ends.
  template <class T, class... Args>
  std::shared_ptr<T> make_request(Args&&... args) {
    auto request = std::make_shared<T>(reactor_, std::forward<Args>(args)...);
    requests_.add(request);
    return request;
  }

 private:
  void attach(Rail& rail);
  void listen();
  void replace_rail(std::shared_ptr<Rail> fresh, OldLinks old_links);
  bool links_end_within(Duration time);

  const std::optional<int> pinned_gid_;
  Arena arena_;
  Reactor reactor_;
  NodeContext node_;
  Target target_{.node = node_, .stats = [this] { return stats(); }};
  std::shared_ptr<Acceptor> acceptor_ = std::make_shared<Acceptor>(target_);
  std::shared_ptr<ShmListener> listener_;
  Initiator initiator_{node_};
  WeakList<State> requests_;
  Observer observer_;
  bool shut_down_ = false;
};

}  // namespace farpoint::detail
