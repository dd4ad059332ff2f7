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
    bool cuda_ipc = true;
    std::vector<topology::ThreadPlace> threads{};  // Empty if the service thread does all the work.
    std::optional<ListenPlan> listen{};            // Empty if the node uses no network.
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
  bool cuda_ipc() const { return node_.cuda_ipc; }
  /// Starts to follow changes of the host's ports, GIDs and addresses. `published` is the record
  /// that peers know so far.
  void follow_network(const NodeInfo& published, Republish republish);
  /// Calls `begin_shut_down`, lets posted operations finish, ends every link and releases the
  /// segments. Peers that have mapped one get `patience` to let go. Returns why the memory may
  /// still be touched, if it may.
  std::optional<Error> shut_down(Duration patience = {});
  /// After `shut_down`, ends the service thread and closes the rails. The lock and the loop stay
  /// usable, for the handles that the program still has.
  void stop();

  /// Cancels the requests that only wait, and closes the Endpoints. Only the first call counts.
  void begin_shut_down();
  const NodeInfo& self() const { return node_.self; }
  std::vector<Domain> domains() const { return node_.domains(); }
  void note_gpu_registration(const Region& region) {
    node_.nics_reach_gpu = region.nics_reach_gpu();
  }
  const std::string& token() const { return identity_.token; }
  Connections& connections() { return connections_; }
  Initiator& initiator() { return initiator_; }
  Services& services() { return node_.services; }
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
  void replace_rail(std::shared_ptr<Rail> fresh);
  void set_rail(std::shared_ptr<Rail> fresh, const Exports::Registrations& made = {});
  void open_software_rail(std::string_view family, const Connection& connection);
  void network_changed();
  void stop_threads();
  void cancel_waiting();
  bool links_end_within(Duration time);
  std::optional<Error> end_links(Duration patience);

  const std::optional<int> pinned_gid_;
  Arena arena_;
  Reactor reactor_;
  ProgressThreads threads_;
  NodeContext node_;
  Identity identity_;
  Fd unix_socket_;
  Connections connections_{identity_, arena_, threads_, node_.timeout};
  std::optional<Ports> ports_;
  std::function<std::vector<std::string>()> find_interfaces_;
  Target target_{.node = node_, .stats = [this] { return stats(); }};
  std::shared_ptr<Acceptor> acceptor_ = std::make_shared<Acceptor>(target_);
  Initiator initiator_{node_};
  WeakList<State> requests_;
  Republish republish_;
  std::shared_ptr<State> drained_;  // Ends when the operations that were posted have.
  bool shut_down_ = false;
};

}  // namespace farpoint::detail
