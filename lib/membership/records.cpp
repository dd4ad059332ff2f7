#include "membership/records.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"
#include "membership/keys.hpp"
#include "transfer/wire/descriptor_json.hpp"

namespace farpoint::detail {

NLOHMANN_JSON_SERIALIZE_ENUM(Outcome::Kind, {{Outcome::Kind::released, "released"},
                                             {Outcome::Kind::abandoned, "abandoned"},
                                             {Outcome::Kind::lost, "lost"},
                                             {Outcome::Kind::disagreed, "disagreed"}})

NLOHMANN_JSON_SERIALIZE_ENUM(PeerRequest::Wants,
                             {{PeerRequest::Wants::dial, "dial"},
                              {PeerRequest::Wants::sign_of_life, "sign_of_life"}})

namespace {

using std::chrono::milliseconds;

static_assert(max_record_size <= Store::max_value_size);

constexpr std::size_t max_reason_size = 8192;
constexpr milliseconds max_lease = std::chrono::years(1);

// `read` returns the decoded record and the key under which it belongs.
template <class Read>
auto decode(const Store::Entry& entry, std::string_view kind, Read read) try {
  auto [record, key] = read(parse_record(entry.value, kind));
  if (key != entry.key) throw make_error(errc::bad_record, "it belongs under {}", quote(key));
  return record;
} catch (const Error& error) {
  throw make_error(errc::bad_record, "the {} record {} is damaged: {}", kind, quote(entry.key),
                   error.what());
}

Json peer_fields(const Peer& peer) {
  Json json;
  detail::to_json(json, peer);
  return json;
}

Json with_presence(Json json, const Presence& presence) {
  json.update({{"incarnation", Hex{presence.incarnation}},
               {"pid", presence.pid},
               {"boot_id", presence.place.boot_id},
               {"network_namespace", presence.place.network_namespace},
               {"pid_namespace", presence.place.pid_namespace},
               {"start_time", presence.start_time},
               {"born", Hex{presence.born}},
               {"addresses", presence.addresses}});
  json["presence"] = Json::array();  // Release 0.1.0 refuses a record without it.
  return json;
}

Presence read_presence(const Json& json) {
  // Release 0.1.0 lists ports that accept a probe and never answer it.
  const char* addresses = json.contains("addresses") ? "addresses" : "presence";
  return {.incarnation = get_field<Hex>(json, "incarnation").value,
          .place = {.boot_id = get_field<std::string>(json, "boot_id"),
                    .network_namespace = get_field<std::uint64_t>(json, "network_namespace"),
                    .pid_namespace = get_field<std::uint64_t>(json, "pid_namespace")},
          .pid = get_field<std::int32_t>(json, "pid"),
          .start_time = get_field<std::uint64_t>(json, "start_time"),
          .born = get_field<Hex>(json, "born").value,
          .addresses = get_field<std::vector<NodeAddress>>(json, addresses, max_node_addresses)};
}

std::uint64_t read_round(const Json& json) { return get_field<Hex>(json, "round").value; }

Json member_list(const std::vector<std::uint64_t>& members) {
  Json json = Json::array();
  for (const std::uint64_t member : members) json.push_back(Hex{member});
  return json;
}

std::vector<std::uint64_t> read_members(const Json& json) {
  std::vector<std::uint64_t> members;
  for (const Hex member : get_field<std::vector<Hex>>(json, "members", max_record_size)) {
    members.push_back(member.value);
  }
  return members;
}

}  // namespace

std::string encode_node(const NodeRecord& node) {
  Json json = with_presence(node.info, node.presence);
  json["addresses"] = node.info.addresses;
  json["lease_ms"] = std::min(std::chrono::ceil<milliseconds>(node.lease), max_lease).count();
  return dump_record(std::move(json), "node");
}

NodeRecord decode_node(const Store::Entry& entry) {
  return decode(entry, "node", [](const Json& json) {
    NodeRecord node;
    node.presence = read_presence(json);
    node.lease = milliseconds(get_field<std::uint64_t>(json, "lease_ms", max_lease.count()));
    json.get_to(node.info);
    return std::pair(node, keys::node(node.info.peer.name));
  });
}

std::string encode_segment(std::string_view node, const SegmentInfo& segment) {
  Json json = segment;
  json["node"] = node;
  return dump_record(std::move(json), "segment");
}

SegmentRecord decode_segment(const Store::Entry& entry) {
  return decode(entry, "segment", [](const Json& json) {
    const SegmentRecord segment{get_name(json, "node"), json.get<SegmentInfo>()};
    return std::pair(segment, keys::segment(segment.node, segment.info.name));
  });
}

std::string encode_tombstone(const Peer& peer) {
  return dump_record(peer_fields(peer), "tombstone");
}

Peer decode_tombstone(const Store::Entry& entry) {
  return decode(entry, "tombstone", [](const Json& json) {
    Peer peer;
    detail::from_json(json, peer);
    return std::pair(peer, keys::tombstone(peer.incarnation));
  });
}

std::string encode_request(const PeerRequest& request) {
  return dump_record({{"wants", request.wants},
                      {"node", request.node},
                      {"incarnation", Hex{request.incarnation}},
                      {"target", Hex{request.target}}},
                     "request");
}

PeerRequest decode_request(const Store::Entry& entry) {
  return decode(entry, "request", [](const Json& json) {
    const PeerRequest request{.wants = get_field<PeerRequest::Wants>(json, "wants"),
                              .node = get_name(json, "node"),
                              .incarnation = get_field<Hex>(json, "incarnation").value,
                              .target = get_field<Hex>(json, "target").value};
    return std::pair(request, keys::request(request.target, request.incarnation));
  });
}

std::string encode_round(std::string_view barrier, std::uint64_t round,
                         const std::optional<Tally>& tally) {
  Json json = {{"barrier", barrier}, {"round", Hex{round}}};
  if (!tally) return dump_record(std::move(json), "round");
  json.update({{"counter", tally->counter},
               {"arrived", tally->arrived},
               {"progress", tally->progress},
               {"doubts", Hex{tally->doubts}}});
  return dump_record(with_presence(std::move(json), tally->presence), "round");
}

std::uint64_t decode_round(const Store::Entry& entry) {
  return decode(entry, "round", [](const Json& json) {
    return std::pair(read_round(json), keys::round(get_name(json, "barrier")));
  });
}

std::optional<Tally> decode_tally(const Store::Entry& entry) {
  return decode(entry, "round", [](const Json& json) {
    std::optional<Tally> tally;
    if (json.contains("counter")) {
      tally = Tally{.counter = get_name(json, "counter"),
                    .presence = read_presence(json),
                    .arrived = get_field<std::size_t>(json, "arrived"),
                    .progress = get_field<std::size_t>(json, "progress"),
                    .doubts = get_field<Hex>(json, "doubts").value};
    }
    return std::pair(tally, keys::round(get_name(json, "barrier")));
  });
}

std::string encode_arrival(std::string_view barrier, std::uint64_t round, const Arrival& arrival) {
  Json json = {{"barrier", barrier},
               {"round", Hex{round}},
               {"node", arrival.node},
               {"members", arrival.members}};
  return dump_record(with_presence(std::move(json), arrival.presence), "arrival");
}

Arrival decode_arrival(const Store::Entry& entry) {
  return decode(entry, "arrival", [](const Json& json) {
    const Arrival arrival{.node = get_name(json, "node"),
                          .members = get_field<std::size_t>(json, "members", max_barrier_members),
                          .presence = read_presence(json)};
    return std::pair(arrival, keys::arrival(get_name(json, "barrier"), read_round(json),
                                            arrival.presence.incarnation));
  });
}

std::string encode_outcome(std::string_view barrier, std::uint64_t round, const Outcome& outcome) {
  Json json = {{"barrier", barrier},
               {"round", Hex{round}},
               {"outcome", outcome.kind},
               {"members", member_list(outcome.members)},
               {"reason", outcome.reason}};
  if (outcome.parts > 0) json.update({{"list", Hex{outcome.list}}, {"parts", outcome.parts}});
  return dump_record(std::move(json), "outcome");
}

Outcome decode_outcome(const Store::Entry& entry) {
  return decode(entry, "outcome", [](const Json& json) {
    Outcome outcome{.kind = get_field<Outcome::Kind>(json, "outcome"),
                    .members = read_members(json),
                    .reason = get_field<std::string>(json, "reason", max_reason_size)};
    if (json.contains("parts")) {
      outcome.list = get_field<Hex>(json, "list").value;
      outcome.parts = get_field<std::size_t>(json, "parts", max_barrier_members);
    }
    return std::pair(outcome, keys::outcome(get_name(json, "barrier"), read_round(json)));
  });
}

std::string encode_released(std::string_view barrier, const ReleasedPart& released) {
  return dump_record({{"barrier", barrier},
                      {"list", Hex{released.list}},
                      {"part", released.part},
                      {"members", member_list(released.members)}},
                     "released");
}

ReleasedPart decode_released(const Store::Entry& entry) {
  return decode(entry, "released", [](const Json& json) {
    const ReleasedPart released{.list = get_field<Hex>(json, "list").value,
                                .part = get_field<std::size_t>(json, "part", max_barrier_members),
                                .members = read_members(json)};
    return std::pair(released,
                     keys::released(get_name(json, "barrier"), released.list, released.part));
  });
}

}  // namespace farpoint::detail
