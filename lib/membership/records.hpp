#pragma once

// The records in the store, whose formats are in docs/records.md. Each decoder also checks that the
// record matches its key, and throws only `bad_record`.

#include <cstdint>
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
  std::vector<std::uint64_t> members{};  // The incarnations that were released.
  std::string reason{};                  // Why the round failed.
};

/// The most members that fit in one outcome record.
inline constexpr std::size_t max_barrier_members = 25'000;

std::string encode_node(const NodeRecord& node);
NodeRecord decode_node(const Store::Entry& entry);

std::string encode_segment(std::string_view node, const SegmentInfo& segment);
SegmentRecord decode_segment(const Store::Entry& entry);

std::string encode_tombstone(const Peer& peer);
Peer decode_tombstone(const Store::Entry& entry);

std::string encode_request(const PeerRequest& request);
PeerRequest decode_request(const Store::Entry& entry);

std::string encode_round(std::string_view barrier, std::uint64_t round);
std::uint64_t decode_round(const Store::Entry& entry);

std::string encode_arrival(std::string_view barrier, std::uint64_t round, const Arrival& arrival);
Arrival decode_arrival(const Store::Entry& entry);

std::string encode_outcome(std::string_view barrier, std::uint64_t round, const Outcome& outcome);
Outcome decode_outcome(const Store::Entry& entry);

/// Returns the listing's entry for `key`, or null.
const Store::Entry* find_entry(const Store::Listing& listing, std::string_view key);

}  // namespace farpoint::detail
