#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "transfer/initiator/operation.hpp"
#include "transfer/rail/link_plan.hpp"
#include "transfer/rail/rail.hpp"
#include "transfer/shm/shm_channel.hpp"

namespace farpoint::detail {

class Link;

/// Work that is sent together and acknowledged together. It holds its operations until then.
struct Flight : ucp::Completion {
  struct Share {
    Operation* operation;
    std::uint32_t end;  // One past its last record.
  };
  struct Read {
    std::byte* into;
    std::uint32_t length;
    std::uint32_t record;
  };

  std::uint64_t serial = 0;  // Orders the flights of a link.
  std::size_t cost = 0;      // Against the window.
  Traffic* meter = nullptr;
  std::uint64_t sent = 0;  // The program's bytes, as are these:
  std::uint64_t received = 0;
  std::vector<Share> shares;
  std::vector<Read> reads;

  // Of a frame.
  std::uint32_t sequence = 0;

  // Of UCP's puts, gets and atomics.
  Link* link = nullptr;
  RailChannel* channel = nullptr;
  unsigned unfinished = 0;
  std::byte read_back{};
  std::vector<std::byte>
      bounce;  // Takes the `reads`, one after another, where UCX cannot be stopped.
};

/// The initiator's end of one connection of a link: the rings, or one pair of rails.
struct Lane {
  enum class State { joining, ready, leaving };

  bool busy() const { return !frames.empty() || !flights.empty(); }

  std::uint16_t id = 0;
  State state = State::joining;
  const RailPair* pair = nullptr;  // Null for the rings.
  std::unique_ptr<Channel> channel;
  RailChannel* ucx = nullptr;
  bool demanded = false;  // Beside the link's own family; work waits for it.
  Deadline answered;      // When the owner was last heard on it.
  Deadline heard;         // That, or when it began to wait if that is later.
  Deadline suspect_since = Deadline::max();

  std::deque<std::unique_ptr<Flight>> frames;
  std::uint32_t sequence = 0;
  std::size_t frame_load = 0;

  std::deque<std::unique_ptr<Flight>> flights;
  std::unordered_map<std::uint32_t, ucp::RemoteKey> keys;  // By handle.

  std::array<Traffic*, 4> meters{};  // By Path.
};

/// Finds the lanes of a link that work, watches them, and chooses among them.
///
/// The rings are tried first, then each family of rails in turn. All pairs of a family say hello at
/// once, so pairs that cannot reach each other cost no time; they are tried again later.
class Lanes {
 public:
  explicit Lanes(Link& link);

  /// Throws when there is nothing to try.
  void connect();
  bool connected() const { return control_ != nullptr; }
  /// The family that carries the link's frames.
  const std::string& transport() const { return transport_; }
  /// The lane of everything that must stay in order.
  Lane& control() const { return *control_; }
  /// Why the link uses that lane.
  std::string reason(const Lane& lane) const;
  Lane* find(std::uint16_t id) const;
  const std::vector<std::unique_ptr<Lane>>& all() const { return lanes_; }

  void welcomed(Lane& lane);
  void replace_remote(const RailInfo& rail);
  /// A rail is new, so the pairs that have failed may work now.
  void rejoin_soon();
  void settle();
  void tick(Deadline now, bool awaits_answer);
  /// Closes the lanes on rails and, with `rings_too`, the rings. True once all have closed.
  bool close(bool rings_too);
  void clear();

  enum class Use { frames, rma, nic_atomic };
  /// The lanes to stripe over; empty while they are joining. Throws when there can be none.
  const std::vector<Lane*>& choose(Use use, const Import& import,
                                   const std::string& local_location);
  /// Drops what was derived from the import's keys.
  void forget(const Import& import);
  void reconsider() { choices_.clear(); }
  bool several() const { return lanes_.size() > 1; }

 private:
  void connect_rings();
  bool join_next_family();
  void join(const RailPair& pair, bool demanded);
  void greet(Lane& lane, const RailInfo& rail);
  void drop(Lane& lane, const Error& why);
  void decide();
  void rejoin();
  void watch_silence(Deadline now, bool awaits_answer);
  Lane* lane_of(const RailPair& pair) const;
  std::vector<Lane*> candidates(Use use, const Import& import);

  Link& link_;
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
  Duration rejoin_pause_;
  Deadline pinged_;
  std::map<std::tuple<Use, std::uint32_t, std::string>, std::vector<Lane*>> choices_;
  std::vector<Lane*> only_control_;
};

}  // namespace farpoint::detail
