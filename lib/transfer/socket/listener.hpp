#pragma once

#include <list>

#include "base/log.hpp"
#include "transfer/socket/handshake.hpp"

namespace farpoint::detail {

/// Accepts connections on a node's listening sockets, and bounds what those cost that have not
/// proved themselves. Guarded by the node's lock.
class Listener final : public Actor, private EventSource {
 public:
  /// It uses the `crosses` and `done` of `events`.
  Listener(Identity& identity, Handshake::Events events)
      : identity_(identity), events_(std::move(events)) {}
  ~Listener() override { close(); }

  /// The socket must stay open until `remove` or `close`.
  void add(int socket);
  void remove(int socket);
  void close();

 private:
  struct Stranger {
    Deadline accepted;
    Duration round_trip;
    std::shared_ptr<const void> counted;
    std::shared_ptr<Handshake> handshake;
  };

  void readable() override { identity_.reactor.schedule(*this); }
  void run() override;
  void on_timer(Deadline now) override;
  bool accept_one(int socket);
  bool evict_one();
  void pause(Duration time);

  Identity& identity_;
  Handshake::Events events_;
  std::vector<int> sockets_;
  std::list<Stranger> strangers_;  // The oldest comes first.
  bool paused_ = false;
  log::Once log_once_;
};

}  // namespace farpoint::detail
