#include "membership/records.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"
#include "membership/keys.hpp"
#include "transfer/wire/descriptor_json.hpp"

namespace farpoint::detail {
namespace {

using std::chrono::milliseconds;

static_assert(max_record_size <= Store::max_value_size);

constexpr std::size_t max_locations = 1024;
constexpr std::size_t max_reason_size = 8192;
constexpr milliseconds max_lease = std::chrono::years(1);
constexpr std::array<std::string_view, 4> outcome_words{"released", "abandoned", "lost",
                                                        "disagreed"};

// `read` returns the record and the key that its fields call for.
template <class Read>
auto decode(const Store::Entry& entry, std::string_view kind, Read read) try {
  auto [record, key] = read(RecordReader(entry.value, kind));
  if (key != entry.key) throw make_error(errc::bad_record, "it belongs under {}", quote(key));
  return record;
} catch (const Error& error) {
  throw make_error(errc::bad_record, "the {} record {} is damaged: {}", kind, quote(entry.key),
                   error.what());
}

std::int64_t read_pid(const RecordReader& fields) {
  return static_cast<std::int64_t>(fields.number("pid", std::numeric_limits<std::int32_t>::max()));
}

RecordWriter write_peer(const Peer& peer) {
  return RecordWriter()
      .text("name", peer.name)
      .wide("incarnation", peer.incarnation)
      .text("host", peer.host)
      .number("pid", static_cast<std::uint64_t>(peer.pid))
      .bytes("metadata", peer.metadata);
}

Peer read_peer(const RecordReader& fields) {
  return {.name = read_name(fields, "name"),
          .incarnation = fields.wide("incarnation"),
          .host = fields.text("host"),
          .pid = read_pid(fields),
          .metadata = fields.bytes("metadata", limits::metadata_size)};
}

RecordWriter add_presence(RecordWriter fields, const Presence& presence) {
  std::vector<RecordWriter> ports;
  ports.reserve(presence.ports.size());
  for (const Presence::Port& port : presence.ports) {
    ports.push_back(RecordWriter().text("address", port.address).number("port", port.number));
  }
  return fields.wide("incarnation", presence.incarnation)
      .number("pid", static_cast<std::uint64_t>(presence.pid))
      .text("boot_id", presence.place.boot_id)
      .number("network_namespace", presence.place.network_namespace)
      .number("pid_namespace", presence.place.pid_namespace)
      .number("start_time", presence.start_time)
      .wide("born", presence.born)
      .objects("presence", ports);
}

Presence read_presence(const RecordReader& fields) {
  Presence presence{.incarnation = fields.wide("incarnation"),
                    .place = {.boot_id = fields.text("boot_id"),
                              .network_namespace = fields.number("network_namespace"),
                              .pid_namespace = fields.number("pid_namespace")},
                    .pid = read_pid(fields),
                    .start_time = fields.number("start_time"),
                    .born = fields.wide("born"),
                    .ports = {}};
  for (const RecordReader& port : fields.objects("presence", Presence::max_ports)) {
    presence.ports.push_back(
        {port.text("address"), static_cast<std::uint16_t>(port.number("port", 65535))});
  }
  return presence;
}

RecordWriter add_round(RecordWriter fields, std::string_view barrier, std::uint64_t round) {
  return fields.text("barrier", barrier).wide("round", round);
}

}  // namespace

std::string encode_node(const NodeRecord& node) {
  const NodeInfo& info = node.info;
  std::vector<RecordWriter> rails;
  rails.reserve(info.rails.size());
  for (const RailInfo& rail : info.rails) rails.push_back(write_rail(rail));
  std::vector<RecordWriter> matrix;
  matrix.reserve(info.matrix.size());
  for (const auto& [location, nics] : info.matrix) {
    matrix.push_back(RecordWriter()
                         .text("location", location)
                         .texts("preferred", nics.preferred)
                         .texts("others", nics.others));
  }
  const auto lease = std::min(std::chrono::ceil<milliseconds>(node.lease), max_lease);
  return add_presence(write_peer(info.peer), node.presence)
      .number("lease_ms", static_cast<std::uint64_t>(lease.count()))
      .number("wire_version", info.wire_version)
      .text("ucx_version", info.ucx_version)
      .texts("local_transports", info.local_transports)
      .objects("matrix", matrix)
      .objects("rails", rails)
      .seal("node");
}

NodeRecord decode_node(const Store::Entry& entry) {
  return decode(entry, "node", [](const RecordReader& fields) {
    NodeRecord node;
    node.presence = read_presence(fields);
    node.lease = milliseconds(fields.number("lease_ms", max_lease.count()));
    NodeInfo& info = node.info;
    info.peer = read_peer(fields);
    info.place = node.presence.place;
    info.wire_version = fields.number32("wire_version");
    info.ucx_version = fields.text("ucx_version");
    info.local_transports = fields.texts("local_transports");
    for (const RecordReader& row : fields.objects("matrix", max_locations)) {
      info.matrix[row.text("location")] = {row.texts("preferred"), row.texts("others")};
    }
    for (const RecordReader& rail : fields.objects("rails", max_recorded_rails)) {
      info.rails.push_back(read_rail(rail));
    }
    return std::pair(node, keys::node(info.peer.name));
  });
}

std::string encode_segment(std::string_view node, const SegmentInfo& segment) {
  return write_segment(segment).text("node", node).seal("segment");
}

SegmentRecord decode_segment(const Store::Entry& entry) {
  return decode(entry, "segment", [](const RecordReader& fields) {
    const SegmentRecord segment{read_name(fields, "node"), read_segment(fields)};
    return std::pair(segment, keys::segment(segment.node, segment.info.name));
  });
}

std::string encode_tombstone(const Peer& peer) { return write_peer(peer).seal("tombstone"); }

Peer decode_tombstone(const Store::Entry& entry) {
  return decode(entry, "tombstone", [](const RecordReader& fields) {
    const Peer peer = read_peer(fields);
    return std::pair(peer, keys::tombstone(peer.incarnation));
  });
}

std::string encode_round(std::string_view barrier, std::uint64_t round) {
  return add_round({}, barrier, round).seal("round");
}

std::uint64_t decode_round(const Store::Entry& entry) {
  return decode(entry, "round", [](const RecordReader& fields) {
    return std::pair(fields.wide("round"), keys::round(read_name(fields, "barrier")));
  });
}

std::string encode_arrival(std::string_view barrier, std::uint64_t round, const Arrival& arrival) {
  return add_round(add_presence({}, arrival.presence), barrier, round)
      .text("node", arrival.node)
      .number("members", arrival.members)
      .seal("arrival");
}

Arrival decode_arrival(const Store::Entry& entry) {
  return decode(entry, "arrival", [](const RecordReader& fields) {
    const Arrival arrival{.node = read_name(fields, "node"),
                          .members = fields.number("members", max_barrier_members),
                          .presence = read_presence(fields)};
    return std::pair(arrival, keys::arrival(read_name(fields, "barrier"), fields.wide("round"),
                                            arrival.presence.incarnation));
  });
}

std::string encode_outcome(std::string_view barrier, std::uint64_t round, const Outcome& outcome) {
  return add_round({}, barrier, round)
      .text("outcome", outcome_words.at(static_cast<std::size_t>(outcome.kind)))
      .wides("members", outcome.members)
      .text("reason", outcome.reason)
      .seal("outcome");
}

Outcome decode_outcome(const Store::Entry& entry) {
  return decode(entry, "outcome", [](const RecordReader& fields) {
    const auto* word = std::ranges::find(outcome_words, fields.text("outcome"));
    if (word == outcome_words.end()) RecordReader::refuse("outcome", "has an unknown value");
    const Outcome outcome{.kind = static_cast<Outcome::Kind>(word - outcome_words.begin()),
                          .members = fields.wides("members"),
                          .reason = fields.text("reason", max_reason_size)};
    return std::pair(outcome, keys::outcome(read_name(fields, "barrier"), fields.wide("round")));
  });
}

const Store::Entry* find_entry(const Store::Listing& listing, std::string_view key) {
  const auto found = std::ranges::lower_bound(listing.entries, key, {}, &Store::Entry::key);
  return found != listing.entries.end() && found->key == key ? &*found : nullptr;
}

}  // namespace farpoint::detail
