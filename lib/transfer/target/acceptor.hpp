#pragma once

#include <map>

#include "transfer/target/incoming_link.hpp"

namespace farpoint::detail {

/// Accepts incoming links by answering their `hello`, and their further lanes by answering `join`.
/// Guarded by the node's lock.
class Acceptor final : public Actor {
 public:
  explicit Acceptor(Target& target) : target_(target) {}

  /// Takes a `hello` or `join` from a connection whose peer has proved itself.
  void receive(Connection& connection, const Frame& frame);
  // These are a Rail's events.
  void requested(Rail& rail, ucp::ConnectionRequest request);
  void joined(Rail& rail, const Frame& frame, const ucp_ep* sender);

  /// The links that have not closed yet: all of them, or those from the node `name`.
  std::vector<std::shared_ptr<IncomingLink>> links() const;
  std::vector<std::shared_ptr<IncomingLink>> links(const std::string& name) const;
  /// Refuses all later links.
  void close();

 private:
  /// A `hello`, or a `join` on a socket.
  struct NewLane {
    FrameType type;
    Control control;
    std::string text;
    std::unique_ptr<Channel> channel;
    // The links of other incarnations of the same name that have been pinged and have not answered.
    std::shared_ptr<std::set<std::uint64_t>> silent{};
    Deadline patience{};
  };
  struct RailJoin {
    std::shared_ptr<Rail> rail;
    std::uint64_t lane;
    std::uint64_t link;
    std::string text;
    const ucp_ep* sender;
  };
  /// An endpoint that a listener has accepted, and whose `join` has not come yet.
  struct Unclaimed : RailEndpoint {
    Deadline expiry;
  };

  void run() override;
  void on_timer(Deadline now) override;
  /// Returns false if the lane has to wait.
  bool answer(NewLane& lane);
  void answer(const RailJoin& join);
  bool rivals_have_answered(NewLane& lane);
  IncomingLink* find_live(std::uint64_t id) const;
  void log_failure(const Error& error);
  void forget(const IncomingLink& link);

  Target& target_;
  std::list<NewLane> new_lanes_;
  std::vector<RailJoin> rail_joins_;
  std::vector<Unclaimed> unclaimed_;
  std::unordered_map<std::uint64_t, IncomingLink*> by_id_;
  std::multimap<std::string, std::shared_ptr<IncomingLink>> by_name_;
  bool closed_ = false;
};

}  // namespace farpoint::detail
