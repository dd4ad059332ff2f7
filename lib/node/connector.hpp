#pragma once

#include <map>

#include "membership/directory.hpp"
#include "transfer/engine.hpp"

namespace farpoint::detail {

/// Keeps one link to each peer, and makes it from the peer's record when there is none. While
/// someone waits it follows the record and tries again, so a peer may start or restart meanwhile.
/// Guarded by the node's lock.
class Connector {
 public:
  /// Gets the link, or the failure; `expire` never calls it.
  using Reached = std::function<void(const std::shared_ptr<Link>&, const std::optional<Error>&)>;

  Connector(Engine& engine, Directory& directory) : engine_(engine), directory_(directory) {}

  /// Null unless it works.
  std::shared_ptr<Link> link_to(const std::string& name);
  /// Gives a number for `forget`.
  std::uint64_t reach(const std::string& name, Reached reached);
  void forget(const std::string& name, std::uint64_t waiter);
  /// Why that name has not been reached within `timeout`.
  Error explain(const std::string& name, Duration timeout) const;
  void disconnect(const std::string& name);

 private:
  class Dial;
  void changed(Link& link);

  Engine& engine_;
  Directory& directory_;
  std::uint64_t last_waiter_ = 0;
  std::map<std::string, std::shared_ptr<Dial>> dials_;
  std::map<std::string, std::shared_ptr<Link>> links_;
  std::map<std::string, NodeInfo> lost_;  // Their last records serve while the store is down.
};

}  // namespace farpoint::detail
