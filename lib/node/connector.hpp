#pragma once

#include <map>

#include "membership/directory.hpp"
#include "transfer/engine.hpp"

namespace farpoint::detail {

/// Keeps one outgoing link to each peer, and makes it from the peer's record in the store. While a
/// request waits it watches that record and retries, so the peer may start or restart meanwhile.
/// Guarded by the node's lock.
class Connector {
 public:
  using Callback = std::function<void(const std::shared_ptr<Link>&, const std::optional<Error>&)>;

  Connector(Engine& engine, Directory& directory) : engine_(engine), directory_(directory) {}

  /// Returns the link to that peer, or null if there is none or it has failed.
  std::shared_ptr<Link> link_to(const std::string& name);
  /// Calls `callback` with a link or an error, unless `forget` is given the returned id first.
  std::uint64_t connect(const std::string& name, Callback callback);
  void forget(const std::string& name, std::uint64_t waiter);
  /// Returns the error for a connect that has timed out, which names the step that it was stuck in.
  Error timeout_error(const std::string& name, Duration timeout) const;
  void disconnect(const std::string& name);

 private:
  class PendingConnect;
  void on_link_change(Link& link);

  Engine& engine_;
  Directory& directory_;
  std::uint64_t last_waiter_ = 0;
  std::map<std::string, std::shared_ptr<PendingConnect>> pending_;
  std::map<std::string, std::shared_ptr<Link>> links_;
  std::map<std::string, NodeInfo> last_records_;  // Used when the store is down.
};

}  // namespace farpoint::detail
