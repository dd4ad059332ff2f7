#pragma once

#include <map>

#include "transfer/initiator/lane.hpp"

namespace farpoint::detail {

/// Opens a link's lanes (its connections), watches them, and chooses which ones a transfer uses.
///
/// It tries shared memory first, and then each transport in turn. It connects all of a transport's
/// rail pairs at once, so one that cannot connect holds up no other. Such pairs are retried later.
class Lanes {
 public:
  /// `serial` tells the owner which of this node's links is the newest.
  Lanes(LinkBase& link, std::uint64_t serial);

  /// Throws when there is nothing to try.
  void connect();
  bool connected() const { return control_ != nullptr; }
  /// The transport that carries the link's frames.
  const std::string& transport() const { return transport_; }
  /// The lane for every frame that must stay in order.
  Lane& control() const { return *control_; }
  /// Explains why the link uses that lane, for `Route` and `Traffic`.
  std::string reason(const Lane& lane) const;
  Lane* find(std::uint16_t id) const;
  const std::vector<std::unique_ptr<Lane>>& all() const { return lanes_; }

  /// Numbers the frames and RMA batches of all lanes in the order that they are sent.
  std::uint64_t next_serial() { return ++last_serial_; }
  /// Whether all that was sent before `serial` has been acknowledged.
  bool acknowledged_before(std::uint64_t serial) const;

  void welcomed(Lane& lane);
  void replace_remote(const RailInfo& rail);
  /// Retries the pairs that have failed, because a rail has been rebuilt.
  void rejoin_soon();
  void run();
  void on_timer(Deadline now, bool awaits_answer);
  /// Closes the lanes on rails and, with `rings_too`, the one in shared memory. Returns true once
  /// all have closed.
  bool close(bool rings_too);
  void clear();

  enum class Use { frames, rma, nic_atomic };
  /// Returns the lanes to stripe over, or none while they are joining. Throws if none can join.
  const std::vector<Lane*>& choose(Use use, const Import& import,
                                   const std::string& local_location);
  /// Drops the import's unpacked remote keys, and the cached choices of lanes.
  void forget(const Import& import);
  void clear_choices() { choices_.clear(); }
  bool several() const { return lanes_.size() > 1; }

 private:
  void connect_rings();
  bool join_next_family();
  void join(const RailPair& pair, bool demanded);
  void send_hello(Lane& lane, const RailInfo& rail);
  void drop(Lane& lane, const Error& why);
  void report_failure(const RailInfo& rail, bool peer_lives);
  void pick_control_lane();
  void rejoin();
  void watch_silence(Deadline now, bool awaits_answer);
  Lane* lane_of(const RailPair& pair) const;
  std::vector<Lane*> candidates(Use use, const Import& import);

  LinkBase& link_;
  const std::uint64_t link_serial_;
  std::uint64_t last_serial_ = 0;
  LinkPlan plan_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::uint16_t last_id_ = 0;
  std::size_t untried_ = 0;  // Index of the first pair of the next family.
  std::string transport_;
  Lane* control_ = nullptr;
  std::optional<Error> last_error_;
  Deadline began_;
  Deadline next_family_at_ = Deadline::max();
  Deadline decide_at_ = Deadline::max();
  Deadline rejoin_at_ = Deadline::max();
  Backoff rejoin_pause_;
  Deadline pinged_;
  std::map<std::tuple<Use, std::uint32_t, std::string>, std::vector<Lane*>> choices_;
  std::vector<Lane*> only_control_;
};

}  // namespace farpoint::detail
