#pragma once

#include "transfer/initiator/carried_path.hpp"
#include "transfer/initiator/direct_path.hpp"
#include "transfer/initiator/imports.hpp"
#include "transfer/initiator/lanes.hpp"
#include "transfer/initiator/link_meters.hpp"

namespace farpoint::detail {

class Engine;

/// The initiator's side of a link to one incarnation of a peer: it takes operations through their
/// stages, keeps their deadlines, and fails as a whole. Guarded by the node's lock unless noted.
///
/// It may outlive its node's threads, but by then it has retired and holds nothing of UCX.
class Link final : public Actor {
 public:
  Link(Engine& engine, NodeInfo peer, std::uint64_t serial);

  // These need no lock.
  Engine& engine() const { return engine_; }
  Reactor& reactor() const { return reactor_; }
  const Peer& peer() const { return peer_.peer; }
  const NodeInfo& peer_info() const { return peer_; }
  std::uint64_t epoch() const { return epoch_; }
  std::uint64_t serial() const { return serial_; }
  bool alive() const {
    return !failed_.load(std::memory_order_acquire) && (!arena_ || arena_->owner_lives());
  }

  /// `changed` is called, never from inside this call, when the link is up and when it has failed.
  void connect(std::function<void()> changed);
  bool connected() const { return lanes_.connected() && !failure_; }
  const std::optional<Error>& failure() const { return failure_; }
  /// Fails the link if the owner is on this host and dead. False if the link has failed.
  bool check_pulse();
  void fail(const Error& why);
  bool idle() const { return operations_.empty(); }

  /// Null, or what a poster must wait for while too much is queued.
  std::shared_ptr<State> congestion();
  /// When the owner last acknowledged something.
  Deadline progressed() const { return progressed_; }

  Lanes& lanes() { return lanes_; }
  Imports& imports() { return imports_; }
  LinkMeters& meters() { return meters_; }
  /// Brings its part of the node's statistics up to date.
  void update_meters();
  /// Asks the owner for its statistics. `answered` gets them as JSON, or nothing if the link fails.
  void ask_stats(std::function<void(std::string_view)> answered);
  const std::shared_ptr<PeerArena>& arena() const { return arena_; }
  Route route(Import& import, const std::string& local_location);

  // For its scopes.
  void adopt(Operation& operation);
  void release(Operation& operation);
  void start(Operation& operation);
  void mail(Operation& operation);

  // For its paths.
  void receive(const Frame& frame);
  void established();
  /// Gives the operation an error and issues no more of it. It ends once nothing holds it.
  void abort(Operation& operation, const Error& error);
  /// Takes it to its next stage, if nothing holds it.
  void review(Operation& operation);
  /// Queues what is left of its blocks on their path, or reviews it.
  void dispatch(Operation& operation);
  /// The lanes for its current run; null if it had to be aborted.
  const std::vector<Lane*>* lanes_for(Operation& operation, Lanes::Use use);
  std::unique_ptr<Flight> new_flight();
  /// Lets go of the flight's operations.
  void land(std::unique_ptr<Flight> flight);
  std::uint64_t last_flight() const { return flights_; }

 private:
  using Operations = List<Operation, &Operation::in_link>;

  void settle() override;
  void tick(Deadline now) override;
  void control(Lane& lane, FrameType type, Control control, std::string_view text);
  void send_soon(std::uint64_t bytes);
  void expire(Deadline now);
  void wind_down();

  Engine& engine_;
  Reactor& reactor_;
  const NodeInfo peer_;
  const std::uint64_t epoch_;
  const std::uint64_t serial_;
  std::function<void()> changed_;
  std::shared_ptr<PeerArena> arena_;
  std::optional<Error> failure_;
  std::atomic<bool> failed_ = false;
  bool failure_told_ = false;

  Operations operations_;
  std::size_t queued_cost_ = 0;
  std::shared_ptr<State> room_;
  Deadline progressed_;
  Deadline next_expiry_ = Deadline::max();
  std::uint64_t flights_ = 0;
  std::vector<std::unique_ptr<Flight>> spare_flights_;

  std::deque<std::function<void(std::string_view)>> stats_askers_;
  std::string stats_so_far_;
  Deadline collect_at_;

  LinkMeters meters_{*this};
  Lanes lanes_{*this};
  Imports imports_{*this};
  Outbox outbox_{*this};
  CarriedPath carried_{*this, outbox_};
  DirectPath direct_{*this};
};

}  // namespace farpoint::detail
