#pragma once

#include <future>

#include "base/network.hpp"
#include "transfer/socket/handshake.hpp"

namespace farpoint::detail {

/// Whom to dial, and how.
struct DialTarget {
  /// `source` is the local address to dial from, and `device` pins the socket to an interface.
  struct Binding {
    IpAddress source;
    std::string device;
  };

  Handshake::Intent intent;
  std::vector<NodeAddress> addresses{};
  bool same_network = false;  // The peer shares this node's loopback and addresses.
  bool local = false;         // Try the peer's Unix socket before its addresses.
  std::optional<Binding> binding{};
};

/// Races a peer's addresses, and keeps the first on which the right node proves itself. Destroying
/// it gives up. Guarded by the node's lock.
class Dial final : public Actor {
 public:
  /// One of these is called once, from the event loop.
  struct Events {
    std::function<void(Established)> done;
    std::function<void(const Error&)> failed;
  };

  static std::shared_ptr<Dial> start(Identity& identity, DialTarget target, Events events);

  Dial(Identity& identity, DialTarget target, Events events)
      : identity_(identity), target_(std::move(target)), events_(std::move(events)) {}
  ~Dial() override { stop(); }

  const DialTarget& target() const { return target_; }
  /// Whether it has introduced this node, so that the peer may have taken the connection.
  bool committed() const { return committed_; }
  /// Lists each address and what it has done so far.
  std::string report() const;
  /// Closes its sockets, and calls no event.
  void stop();
  bool stopped() const { return stopped_; }
  /// Stops, and calls `failed` during this call.
  void give_up(const Error& why);

 private:
  struct Attempt {
    std::string label;
    std::optional<IpAddress> address{};  // Empty for the Unix socket, and during a look-up.
    std::future<std::vector<IpAddress>> look_up{};
    std::shared_ptr<Handshake> handshake{};
    std::optional<Error> failure{};
  };

  void run() override;
  void on_timer(Deadline /*now*/) override { run(); }
  void add_addresses();
  void add_address(const NodeAddress& address, const std::vector<InterfaceAddress>& own);
  void collect_look_ups();
  void begin(std::size_t index);
  void commit(std::size_t index);
  void attempt_failed(std::size_t index, const Error& error);
  void fail(std::error_code code) { give_up(Error(code, report())); }

  Identity& identity_;
  const DialTarget target_;
  Events events_;
  std::vector<Attempt> attempts_;
  Deadline next_start_;
  Deadline give_up_at_;
  bool networked_ = false;  // The addresses are among the attempts.
  bool committed_ = false;
  bool stopped_ = false;
};

}  // namespace farpoint::detail
