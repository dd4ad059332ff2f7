#pragma once

// The bodies of the control frames. These frames are rare, so they use JSON, which can gain fields.

#include <cstdint>
#include <string>
#include <string_view>

#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// The first frame that a connecting node sends on each channel of a link.
struct Hello {
  std::string name;
  std::uint64_t incarnation = 0;
  std::uint64_t born = 0;    // When the node started, in wall-clock ns. It orders restarts.
  std::uint64_t serial = 0;  // Orders the links that one incarnation opens.
  std::uint64_t target = 0;  // The incarnation that the sender wants to reach.
  std::string ucx_version;
  RailInfo rail;  // The rail to reply to. It is empty for shared memory.
};

// Each encoding carries a format version and a checksum. Each decoder checks both before it reads
// a field, ignores unknown fields, and throws `bad_record` and nothing else.
std::string encode(const Hello& hello);
Hello decode_hello(std::string_view text);
std::string encode(const SegmentInfo& segment);
SegmentInfo decode_segment(std::string_view text);

}  // namespace farpoint::detail
