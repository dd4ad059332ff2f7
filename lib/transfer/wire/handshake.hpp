#pragma once

// The bodies of the control frames. They are rare, so they are JSON, which can grow.

#include <cstdint>
#include <string>
#include <string_view>

#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// Opens one lane of a link.
struct Hello {
  std::string name;
  std::uint64_t incarnation = 0;
  std::uint64_t born = 0;    // Wall-clock nanoseconds; orders the incarnations of a name.
  std::uint64_t serial = 0;  // Orders the links of an incarnation.
  std::uint64_t target = 0;  // The incarnation that it means to reach.
  std::string ucx_version;
  RailInfo rail;  // Where to answer; empty in shared memory.
};

// Each encoding carries a format version and a checksum. Each decoder checks both before it reads
// a field, ignores unknown fields, and throws `bad_record` and nothing else.
std::string encode(const Hello& hello);
Hello decode_hello(std::string_view text);
std::string encode(const SegmentInfo& segment);
SegmentInfo decode_segment(std::string_view text);

}  // namespace farpoint::detail
