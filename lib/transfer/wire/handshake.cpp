#include "transfer/wire/handshake.hpp"

#include "base/text.hpp"
#include "transfer/wire/descriptor_json.hpp"

namespace farpoint::detail {
namespace {

constexpr std::string_view card_prefix = "farpoint:";

}  // namespace

std::string encode(const Introduction& introduction) {
  Json json = introduction.node;
  json.update({{"key", ""},
               {"device", introduction.device},
               {"extra_lane", introduction.extra_lane},
               {"crossed", introduction.crossed}});
  if (introduction.node.threads != 1) json["threads"] = introduction.node.threads;
  return dump_record(std::move(json), "introduction");
}

Introduction decode_introduction(std::string_view text) try {
  const Json json = parse_record(text, "introduction");
  auto node = json.get<NodeInfo>();
  if (json.contains("threads")) node.threads = get_field<std::uint32_t>(json, "threads");
  return {.node = std::move(node),
          .device = get_field<std::string>(json, "device"),
          .extra_lane = get_field<bool>(json, "extra_lane"),
          .crossed = get_field<bool>(json, "crossed")};
} catch (const Error& error) {
  throw make_error(errc::bad_record, "its introduction cannot be read: {}", error.what());
}

std::string encode(const RailInfo& rail) { return dump_record(rail, "rail"); }

RailInfo decode_rail(std::string_view text) try {
  return parse_record(text, "rail").get<RailInfo>();
} catch (const Error& error) {
  throw make_error(errc::bad_record, "a rail's record cannot be read: {}", error.what());
}

std::string encode(const SegmentInfo& segment) { return dump_record(segment, "segment"); }

SegmentInfo decode_segment(std::string_view text) try {
  return parse_record(text, "segment").get<SegmentInfo>();
} catch (const Error& error) {
  throw make_error(errc::bad_record, "a segment's record cannot be read: {}", error.what());
}

std::string encode_card(NodeInfo node) {
  // A link learns these for itself, so the card can be shorter.
  node.matrix.clear();
  for (RailInfo& rail : node.rails) rail.address.clear();
  return std::string(card_prefix) + Json(Base64{dump_record(node, "card")}).get<std::string>();
}

NodeInfo decode_card(std::string_view text) try {
  if (text.size() > 2 * max_record_size) throw Error(errc::bad_record, "it is too long");
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::string card(text);
  std::erase_if(card, [](unsigned char c) { return std::isspace(c) || c == '"' || c == '\''; });
  if (!card.starts_with(card_prefix))
    throw make_error(errc::bad_record, "it does not start with {}", quote(card_prefix));
  const Json wrapped{{"text", card.substr(card_prefix.size())}};
  return parse_record(get_field<Base64>(wrapped, "text", max_record_size).bytes, "card")
      .get<NodeInfo>();
} catch (const Error& error) {
  throw make_error(errc::bad_record, "the card is damaged or cut short: {}", error.what());
}

}  // namespace farpoint::detail
