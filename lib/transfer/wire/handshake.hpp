#pragma once

// The descriptors that nodes send each other. These are rare, so they use JSON, which can gain
// fields.

#include <cstdint>
#include <string>
#include <string_view>

#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// What each side of a connection says first, once both have proved that they hold the secret.
struct Introduction {
  NodeInfo node;            // Its key is never sent.
  std::string device{};     // The network interface of the sender's end.
  bool extra_lane = false;  // The connection is one lane of a link that stands on another.
  bool crossed = false;     // The listener turns it down, since it is dialling the dialler.
};

// Each encoding carries a format version and a checksum. Each decoder checks both before it reads
// a field, ignores unknown fields, and throws `bad_record` and nothing else.
std::string encode(const Introduction& introduction);
Introduction decode_introduction(std::string_view text);
std::string encode(const RailInfo& rail);
RailInfo decode_rail(std::string_view text);
std::string encode(const SegmentInfo& segment);
SegmentInfo decode_segment(std::string_view text);

/// A card is one word of printable ASCII. White space and quotes in it are ignored, since it may
/// have passed through a file, a shell or an editor.
std::string encode_card(NodeInfo node);
NodeInfo decode_card(std::string_view text);

}  // namespace farpoint::detail
