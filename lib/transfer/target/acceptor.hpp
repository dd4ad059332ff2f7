#pragma once

#include <map>
#include <unordered_map>

#include "transfer/target/incoming_link.hpp"

namespace farpoint::detail {

/// Answers hellos, and routes what follows to the link that its epoch names. Frames of a link that
/// has ended are dropped. Guarded by the node's lock.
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
  /// Takes no more links.
  void close();

 private:
  struct Call {
    FrameHeader header;
    Control control;
    std::string text;
    Origin origin;
  };

  void run() override;
  void forget(IncomingLink& link);
  void answer(const Call& call);
  std::unique_ptr<Channel> channel_for(const Call& call, const Hello& hello);
  std::optional<Error> objection(const Call& call, const Hello& hello) const;

  Target& target_;
  std::uint64_t last_caller_ = 0;
  std::map<std::uint64_t, std::unique_ptr<Channel>> callers_;  // Awaiting their hello.
  std::vector<Call> calls_;
  std::unordered_map<std::uint64_t, IncomingLink*> by_epoch_;
  std::multimap<std::string, std::shared_ptr<IncomingLink>> by_name_;
  bool closed_ = false;
};

}  // namespace farpoint::detail
