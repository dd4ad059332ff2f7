#pragma once

// The fields of the descriptors that both the store's records and the control frames carry.

#include "transfer/wire/checksummed_json.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

inline constexpr std::size_t max_recorded_rails = 256;

RecordWriter write_rail(const RailInfo& rail);
RailInfo read_rail(const RecordReader& fields);

RecordWriter write_segment(const SegmentInfo& segment);
SegmentInfo read_segment(const RecordReader& fields);

/// A field that holds the name of a node or a segment.
std::string read_name(const RecordReader& fields, const char* field);

}  // namespace farpoint::detail
