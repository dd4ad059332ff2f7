#pragma once

#include <map>
#include <unordered_map>

#include "transfer/shm/shm_channel.hpp"
#include "transfer/target/incoming_link.hpp"

namespace farpoint::detail {

/// Answers hellos, and routes what follows to the link that its epoch names. Frames of a link that
/// has ended are dropped. Guarded by the node's lock.
class Acceptor final : public Actor {
 public:
  /// Where a frame came from: a rail's id, or a caller on this host.
  struct Origin {
    IncomingLink::Medium medium;
    std::uint64_t id;
  };

  explicit Acceptor(Engine& engine) : engine_(engine) {}

  void listen();
  /// False if its link is not known.
  bool receive(const Frame& frame, Origin origin);
  void retire(IncomingLink& link);

  /// All that have not retired, or those from the node `name`.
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

  void settle() override;
  void answer(const Call& call);
  std::unique_ptr<Channel> channel_for(const Call& call, const Hello& hello);
  std::optional<Error> objection(const Call& call, const Hello& hello) const;

  Engine& engine_;
  std::shared_ptr<LocalListener> listener_;
  std::uint64_t last_caller_ = 0;
  std::map<std::uint64_t, std::unique_ptr<LocalChannel>> callers_;  // Before their hello.
  std::vector<Call> calls_;
  std::unordered_map<std::uint64_t, IncomingLink*> by_epoch_;
  std::multimap<std::string, std::shared_ptr<IncomingLink>> by_name_;
  bool closed_ = false;
};

}  // namespace farpoint::detail
