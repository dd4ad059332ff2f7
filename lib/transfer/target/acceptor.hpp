#pragma once

#include <map>
#include <unordered_map>

#include "transfer/target/incoming_link.hpp"

namespace farpoint::detail {

/// Accepts incoming links by answering their `hello`, and routes every other frame to the link
/// whose epoch it carries. Frames of a link that has ended are dropped. Guarded by the node's lock.
class Acceptor final : public Actor {
 public:
  /// Where a frame came from: the id of a rail, or of a connection given to `adopt`.
  struct Origin {
    IncomingLink::Medium medium;
    std::uint64_t id;
  };

  explicit Acceptor(Target& target) : target_(target) {}

  /// Takes a connection from this host, and waits for its hello.
  void adopt(std::unique_ptr<Channel> channel);
  /// Returns false if the frame belongs to no known link.
  bool receive(const Frame& frame, Origin origin);

  /// The links that have not closed yet: all of them, or those from the node `name`.
  std::vector<std::shared_ptr<IncomingLink>> links() const;
  std::vector<std::shared_ptr<IncomingLink>> links(const std::string& name) const;
  /// Refuses all later links.
  void close();

 private:
  struct PendingHello {
    FrameHeader header;
    Control control;
    std::string text;
    Origin origin;
  };

  void run() override;
  void forget(IncomingLink& link);
  void answer(const PendingHello& pending);
  std::unique_ptr<Channel> channel_for(const PendingHello& pending, const Hello& hello);
  std::optional<Error> reason_to_refuse(const PendingHello& pending, const Hello& hello) const;

  Target& target_;
  std::uint64_t last_connection_ = 0;
  std::map<std::uint64_t, std::unique_ptr<Channel>> connections_;  // Awaiting their hello.
  std::vector<PendingHello> hellos_;
  std::unordered_map<std::uint64_t, IncomingLink*> by_epoch_;
  std::multimap<std::string, std::shared_ptr<IncomingLink>> by_name_;
  bool closed_ = false;
};

}  // namespace farpoint::detail
