#pragma once

#include <cstddef>

/// Input that exceeds one of these limits is refused with `too_large`. The sizes are in bytes.
namespace farpoint::limits {

inline constexpr std::size_t name_size = 255;
inline constexpr std::size_t metadata_size = std::size_t{128} << 10U;
inline constexpr std::size_t notification_size = std::size_t{4} << 20U;
/// The regions of a segment or a Memory.
inline constexpr std::size_t regions = 4096;
/// A page of `Batch::add_pages` counts once, however many rows and regions it has.
inline constexpr std::size_t batch_blocks = std::size_t{1} << 24U;

}  // namespace farpoint::limits
