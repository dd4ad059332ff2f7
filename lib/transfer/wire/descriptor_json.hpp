#pragma once

// JSON conversions for both the store's records and the control frames; docs/records.md gives the
// fields and their limits. json.hpp is slow to compile, so include this in few files.

#include "transfer/wire/checksummed_json.hpp"
#include "transfer/wire/descriptors.hpp"
#include "transfer/wire/json_field.hpp"

namespace farpoint::detail {

/// A 64-bit number that is stored as hexadecimal text, since many JSON parsers round past 53 bits.
struct Hex {
  std::uint64_t value = 0;
};
void to_json(Json& json, Hex hex);
void from_json(const Json& json, Hex& hex);

/// Bytes that are stored as base64 text.
struct Base64 {
  std::string bytes;
  std::size_t size() const { return bytes.size(); }
};
void to_json(Json& json, const Base64& data);
void from_json(const Json& json, Base64& data);

void to_json(Json& json, const RailInfo& rail);
void from_json(const Json& json, RailInfo& rail);
void to_json(Json& json, const NodeAddress& address);
void from_json(const Json& json, NodeAddress& address);
void to_json(Json& json, const Peer& peer);
void from_json(const Json& json, Peer& peer);
void to_json(Json& json, const Place& place);
void from_json(const Json& json, Place& place);
void to_json(Json& json, const NodeInfo& node);
void from_json(const Json& json, NodeInfo& node);
void to_json(Json& json, const SegmentInfo& segment);
void from_json(const Json& json, SegmentInfo& segment);

/// Reads a field that holds the name of a node, a segment or a barrier.
std::string get_name(const Json& object, const char* field);

}  // namespace farpoint::detail
