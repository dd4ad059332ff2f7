#pragma once

#include <map>

#include "membership/directory.hpp"
#include "transfer/engine.hpp"

namespace farpoint::detail {

class PendingConnect;

struct NameWait {
  IfAbsent if_absent;
  Duration timeout;
};

/// Keeps one outgoing link to each peer, and the names and addresses by which the program knows it.
/// Guarded by the node's lock.
class Connector {
 public:
  using Callback = std::function<void(const std::shared_ptr<Link>&, const std::optional<Error>&)>;

  explicit Connector(Engine& engine) : engine_(engine) {}

  /// Starts to take the engine's events. `directory` is null if there is no store.
  void start(Directory* directory);
  /// Lets go of the directory, and dials nobody back any more.
  void stop();

  /// Returns the link to that peer, or null if there is none or it has failed.
  std::shared_ptr<Link> link_to(const std::string& name);
  /// Calls `callback` with a link or an error, unless `forget` is given the returned id first.
  std::uint64_t connect(const std::string& name, IfAbsent if_absent, Callback callback);
  void forget(const std::string& name, std::uint64_t waiter);
  /// Returns the error for a connect that has timed out, which names the step that it was stuck in.
  Error timeout_error(const std::string& name, Duration timeout) const;

  void introduce(NodeInfo card);
  /// Dials a peer that cannot dial this node.
  void dial_back(const NodeInfo& caller);

  // These end the outgoing links, and return the incoming links that are to end with them.
  std::vector<std::shared_ptr<IncomingLink>> disconnect(const std::string& name);
  std::vector<std::shared_ptr<IncomingLink>> disconnect(const Peer& peer);

 private:
  friend PendingConnect;

  void on_link_change(Link& link);
  std::vector<std::shared_ptr<IncomingLink>> cut(const std::string& name,
                                                 const std::function<bool(std::uint64_t)>& chosen);

  Engine& engine_;
  Directory* directory_ = nullptr;
  std::uint64_t last_waiter_ = 0;
  // These are by the name or address that was given to `connect`.
  std::map<std::string, std::shared_ptr<PendingConnect>> pending_;
  std::map<std::string, std::shared_ptr<Link>> links_;
  std::map<std::string, NodeInfo> last_records_;  // Used when the store is down.
  std::map<std::string, NodeInfo> cards_;
  std::map<std::uint64_t, std::shared_ptr<Dial>> dialling_back_;  // By incarnation.
};

}  // namespace farpoint::detail
