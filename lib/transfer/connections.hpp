#pragma once

#include "transfer/context/node_context.hpp"
#include "transfer/progress/list.hpp"
#include "transfer/progress/progress_thread.hpp"
#include "transfer/shm/arena.hpp"
#include "transfer/socket/listener.hpp"
#include "transfer/socket/output_queue.hpp"

namespace farpoint::detail {

/// A node's connections to its peers, whichever side has dialled them. It keeps one to each peer,
/// which the links of both directions share. Guarded by the node's lock.
class Connections {
 public:
  struct Events {
    /// The `on_new_lane` of every connection.
    std::function<void(Connection&, const Frame&)> new_lane{};
    /// A peer has dialled this node.
    std::function<void(const Peer&)> accepted{};
    /// A connection has failed under a link.
    std::function<void(const Peer&, const Error&)> broke{};
  };

  /// `memory` is how long it remembers an incarnation whose connections have ended.
  Connections(Identity& identity, const Arena& arena, ProgressThreads& threads, Duration memory);
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;

  Listener& listener() { return *listener_; }

  /// Calls `dialled` once from the event loop, unless the result is dropped first.
  std::shared_ptr<Dial> dial(DialTarget target, Dialled dialled);
  /// Returns the newest connection that can take a link to that incarnation or name, or null.
  std::shared_ptr<Connection> find(const Peer& peer, const Connection* except = nullptr) const;
  std::shared_ptr<Connection> find(const std::string& name) const;

  /// If several incarnations of the name have been connected lately, returns the last to come.
  std::optional<std::uint64_t> successor(const std::string& name) const;
  /// Stops counting the incarnations that `chosen` picks as predecessors.
  void forget(const std::string& name, const std::function<bool(std::uint64_t)>& chosen);
  void forget_predecessors(const Peer& peer);

  /// Stops listening and dialling.
  void stop();
  /// Closes the connections that carry no link, and returns whether none is left.
  bool close_idle();

  Events events;

 private:
  struct Incarnation {
    std::uint64_t id = 0;
    std::vector<std::shared_ptr<Connection>> open{};  // The oldest comes first.
    Deadline ended{};
    bool forgotten = false;
  };

  std::shared_ptr<Connection> adopt(Established established);
  std::shared_ptr<Connection> make_connection(Established& established);
  void accepted(Established established);
  void closed(Connection& connection);
  bool crosses(const Introduction& dialler) const;
  bool remembered(const Incarnation& incarnation) const;
  void sweep();

  Identity& identity_;
  const Arena& arena_;
  ProgressThreads& threads_;
  const Duration memory_;
  std::map<const ProgressThread*, BufferPool> buffers_;  // Null stands for the node's own.
  std::shared_ptr<Listener> listener_;
  WeakList<Dial> dials_;
  std::set<std::shared_ptr<Connection>> all_;
  std::map<std::string, std::vector<Incarnation>> by_name_;  // In the order that they first came.
  std::size_t sweep_at_ = 0;
};

}  // namespace farpoint::detail
