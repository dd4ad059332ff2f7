#pragma once

// The records in the store, whose formats are in docs/records.md. Each decoder also checks that the
// record matches its key, and throws only `bad_record`.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "farpoint/rendezvous/store.hpp"
#include "membership/presence.hpp"

namespace farpoint::detail {

struct NodeRecord {
  NodeInfo info;
  Presence presence;
  Duration lease{};
};

struct SegmentRecord {
  std::string node;
  SegmentInfo info;
};

struct Arrival {
  std::string node;
  std::size_t members = 0;
  Presence presence;
};

/// What the member that counts a round's arrivals tells the others, in the round's record.
struct Tally {
  std::string counter;  // That member's name.
  Presence presence;
  std::size_t arrived = 0;
  std::size_t progress = 0;  // It rises with each new arrival, and never falls.
  // If this is not zero, the members are to write their arrivals again, once for each value.
  std::uint64_t doubts = 0;
};

/// What one node asks of another that it cannot reach.
struct PeerRequest {
  /// With `sign_of_life`, the target is to write its node record again.
  enum class Wants { dial, sign_of_life };
  Wants wants = Wants::dial;
  std::string node;  // The caller's name.
  std::uint64_t incarnation = 0;
  std::uint64_t target = 0;
};

/// How a round of a barrier ended. It is written once, and every node in the round accepts it.
struct Outcome {
  enum class Kind { released, abandoned, lost, disagreed };
  Kind kind = Kind::abandoned;
  std::vector<std::uint64_t> members{};  // The incarnations that were released, or the lost one.
  std::string reason{};                  // Why the round failed.
  // If `parts` is not zero, the released members are in that many records of the list `list`.
  std::uint64_t list = 0;
  std::size_t parts = 0;
};

/// The released members whose incarnations leave the remainder `part` when divided by the number of
/// parts.
struct ReleasedPart {
  std::uint64_t list = 0;
  std::size_t part = 0;
  std::vector<std::uint64_t> members{};
};

/// The most members that would fit in one record.
inline constexpr std::size_t max_barrier_members = 25'000;

std::string encode_node(const NodeRecord& node);
NodeRecord decode_node(const Store::Entry& entry);

std::string encode_segment(std::string_view node, const SegmentInfo& segment);
SegmentRecord decode_segment(const Store::Entry& entry);

std::string encode_tombstone(const Peer& peer);
Peer decode_tombstone(const Store::Entry& entry);

std::string encode_request(const PeerRequest& request);
PeerRequest decode_request(const Store::Entry& entry);

std::string encode_round(std::string_view barrier, std::uint64_t round,
                         const std::optional<Tally>& tally = {});
std::uint64_t decode_round(const Store::Entry& entry);
/// Returns nothing if the round has no counter.
std::optional<Tally> decode_tally(const Store::Entry& entry);

std::string encode_arrival(std::string_view barrier, std::uint64_t round, const Arrival& arrival);
Arrival decode_arrival(const Store::Entry& entry);

std::string encode_outcome(std::string_view barrier, std::uint64_t round, const Outcome& outcome);
Outcome decode_outcome(const Store::Entry& entry);

std::string encode_released(std::string_view barrier, const ReleasedPart& released);
ReleasedPart decode_released(const Store::Entry& entry);

}  // namespace farpoint::detail
