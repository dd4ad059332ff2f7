#pragma once

#include "transfer/connections.hpp"
#include "transfer/initiator/initiator.hpp"
#include "transfer/progress/timed_request.hpp"
#include "transfer/socket/ports.hpp"
#include "transfer/target/acceptor.hpp"

namespace farpoint::detail {

/// A node's data plane. It connects the Initiator and the Target to real threads, sockets, rails
/// and shared memory, and knows nothing of the store. Guarded by the reactor's lock unless noted.
class Engine {
 public:
  struct Settings {
    Path path = Path::automatic;
    Duration timeout{};
    std::vector<RailPlan> rails;
    std::optional<int> gid_index;  // Pinned by the user.
    CallbackThread::Executor executor;
    std::string token{};
    bool encrypt = false;
    std::optional<ListenPlan> listen{};  // Empty if the node uses no network.
    std::vector<std::string> interfaces{};
    /// Returns the interfaces again after the network has changed, if they can change. It is slow.
    std::function<std::vector<std::string>()> find_interfaces{};
  };
  /// Called with the lock held when the node's record, and those of these segments, have changed.
  using Republish =
      std::function<void(const NodeInfo&, const std::vector<std::shared_ptr<Export>>&)>;

  /// Opens the rails and the port, adds them to `self` and starts serving.
  Engine(NodeInfo self, Settings settings);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // These are called without the lock.
  Reactor& reactor() { return reactor_; }
  Arena& arena() { return arena_; }
  Duration timeout() const { return node_.timeout; }
  /// Starts to follow changes of the host's ports, GIDs and addresses. `published` is the record
  /// that peers know so far.
  void follow_network(const NodeInfo& published, Republish republish);
  /// Cancels the requests that only wait, lets posted operations finish, and ends every link.
  void shut_down();

  const NodeInfo& self() const { return node_.self; }
  std::vector<Domain> domains() const { return node_.domains(); }
  const std::string& token() const { return identity_.token; }
  Connections& connections() { return connections_; }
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
  void listen(const Settings& settings);
  void set_rail(std::shared_ptr<Rail> fresh);
  void open_software_rail(std::string_view family, const Connection& connection);
  void network_changed();
  bool links_end_within(Duration time);

  const std::optional<int> pinned_gid_;
  Arena arena_;
  Reactor reactor_;
  NodeContext node_;
  Identity identity_;
  Fd unix_socket_;
  Connections connections_{identity_, arena_, node_.timeout};
  std::optional<Ports> ports_;
  std::function<std::vector<std::string>()> find_interfaces_;
  Target target_{.node = node_, .stats = [this] { return stats(); }};
  std::shared_ptr<Acceptor> acceptor_ = std::make_shared<Acceptor>(target_);
  Initiator initiator_{node_};
  WeakList<State> requests_;
  Republish republish_;
  bool shut_down_ = false;
};

}  // namespace farpoint::detail
