#pragma once

#include <map>

#include "transfer/initiator/lane.hpp"

namespace farpoint::detail {

/// Opens a link's lanes, watches them, and chooses which ones a transfer uses.
///
/// The first lane runs on the connection between the two nodes, and the link lives as long as it
/// does. The others join when a transfer first needs them, and one that is idle may die alone.
class Lanes {
 public:
  struct Start {
    std::shared_ptr<Connection> connection;
    Secret secret;             // For the connections of further lanes. It may be empty.
    std::uint64_t serial = 0;  // Tells the owner which of this node's links is the newest.
  };
  enum class Use { frames, rma, nic_atomic };

  explicit Lanes(LinkBase& link) : link_(link), peer_(link.peer_info()) {}

  // These are in lanes.cpp, and open and close lanes.

  /// Throws when no transport joins the two nodes.
  void connect(Start start);
  bool connected() const { return control_ != nullptr; }
  /// The first lane, which carries every control frame.
  Lane& control() const { return *control_; }
  /// The lane for notifications and messages. It changes only while it is idle, so they stay in
  /// order.
  Lane& messages() const { return *messages_; }
  /// The lane for the frames of Services. They are never acknowledged, so it cannot change, and the
  /// link fails with it.
  Lane& services() { return *(services_ = services_ != nullptr ? services_ : messages_); }
  const std::vector<std::unique_ptr<Lane>>& all() const { return lanes_; }
  bool local() const { return local_; }
  /// The peer's record, with its rails as the link knows them.
  const NodeInfo& peer_info() const { return peer_; }

  /// Numbers the frames and RMA batches of all lanes in the order that they are sent.
  std::uint64_t next_serial() { return ++last_serial_; }
  /// Whether all that was sent before `serial` has been acknowledged.
  bool acknowledged_before(std::uint64_t serial) const;

  // These take the owner's `welcome`, `rail`, `lane_ended` and `pong`.
  void welcomed(Lane& lane, std::string_view missing_rail);
  void set_remote_rail(const RailInfo& rail);
  void ended_by_owner(std::uint64_t id);
  void on_pong(std::uint64_t id);
  /// Lets the pairs that have failed be tried again, because a rail has been rebuilt.
  void retry_pairs();

  /// `dismissal` is the owner's reason, if it has ended the link.
  void run(const std::optional<Error>& dismissal);
  void on_timer(Deadline now, bool awaits_answer);
  void hang_up(const Error& why);
  /// Closes the lanes, but one in shared memory only with `rings_too`. Returns true once all have
  /// closed.
  bool close(bool rings_too);
  void clear();

  // These are in lane_choice.cpp.

  /// Starts to look for an RDMA transport that reaches the peer, and returns whether the link has
  /// settled on one or on none. The link is run when that changes.
  bool choose_transport();
  /// The transport that carries the link's data.
  const std::string& transport() const { return transport_; }
  /// Whether that transport has several pairs of NICs to choose from.
  bool stripes() const { return stripes_; }
  /// Whether a transfer of this size keeps to the lane for messages, because the others are streams
  /// that would take it through a progress thread.
  bool too_short_for_streams(std::uint64_t bytes) const { return streams_ && bytes <= (64 << 10); }
  const std::vector<Lane*>& only_messages() const { return only_messages_; }
  /// Explains why the link uses that lane, for `Route` and `Traffic`.
  std::string reason(const Lane& lane) const;
  std::string describe_joining() const;

  /// Returns the lanes to stripe over, or none while they are joining. Throws if there can be none.
  const std::vector<Lane*>& choose(Use use, const Import& import,
                                   const std::string& local_location) {
    if (use == Use::frames && !stripes_ && !streams_ &&
        (messages_ != control_ || !is_rdma(transport_)))
      return only_messages_;
    return choose_among_pairs(use, import, local_location);
  }
  /// Returns the pairs of those lanes or, while there are none, the pairs that are joining.
  std::vector<const LanePair*> planned(Use use, const Import& import,
                                       const std::string& local_location);
  /// Drops the import's unpacked remote keys, and the cached choices of lanes.
  void forget(const Import& import);
  void clear_choices() { choices_.clear(); }

 private:
  using Pairs = std::vector<LanePair*>;

  std::string_view software_rail_needed(const Connection& connection) const;
  void make_pairs(const Connection& connection);
  Lane& add_lane(std::shared_ptr<Connection> connection, std::uint64_t id, LanePair* pair);
  void join(LanePair& pair);
  void send_join(std::shared_ptr<Connection> connection, LanePair& pair, std::string_view text);
  void drop(Lane& lane, const Error& why);
  void pair_failed(LanePair& pair, const Error& why);
  void give_up();
  void set_messages(Lane& lane);
  void expire_joins(Deadline now);
  void watch_silence(Deadline now, bool awaits_answer);

  void probe();
  void settle(std::string transport);
  void add_streams();
  Pairs candidates(Use use, const Import& import);
  Pairs nearest(const Pairs& pairs, const std::string& here, const std::string& there) const;
  Pairs open_pairs(Use use, const Import& import, const std::string& local_location);
  const std::vector<Lane*>& choose_among_pairs(Use use, const Import& import,
                                               const std::string& local_location);

  LinkBase& link_;
  NodeInfo peer_;
  Secret secret_;
  std::uint64_t last_serial_ = 0;
  LinkPlan plan_;
  std::deque<LanePair> pairs_;  // The fastest family comes first.
  std::vector<std::unique_ptr<Lane>> lanes_;
  Lane* control_ = nullptr;
  Lane* messages_ = nullptr;
  Lane* services_ = nullptr;
  std::vector<Lane*> only_messages_;
  bool local_ = false;
  Deadline pinged_;
  std::optional<Error> last_error_;    // Why the last lane failed.
  std::optional<Error> missing_rail_;  // Why one side has no rail for a forced direct path.
  std::optional<Error> exhausted_;     // A transfer needs a lane, and none can be made.

  std::string transport_;
  bool settled_ = false;
  bool stripes_ = false;
  bool streams_ = false;    // Long transfers take sockets of their own, on progress threads.
  std::size_t probed_ = 0;  // Index of the first pair of the family that is being tried.
  Deadline probe_began_ = Deadline::max();
  std::map<std::tuple<Use, std::uint32_t, std::string>, std::vector<Lane*>> choices_;
};

/// Names a pair for a message.
std::string describe(const RailPair& pair);

}  // namespace farpoint::detail
