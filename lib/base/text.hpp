#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "farpoint/base/time.hpp"

namespace farpoint {

/// `text` in double quotes with control characters escaped, for messages and logs.
std::string quote(std::string_view text);
std::string lower_case(std::string_view text);
/// The items of a comma-separated list, trimmed, without empty ones.
std::vector<std::string> split_list(std::string_view text);
std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");

/// `500ms`, `2s`, `1.5m`; a bare number is seconds. Throws `invalid_argument`.
Duration parse_duration(std::string_view text);
std::string format_duration(Duration duration);
/// `4096`, `4k`, `4KiB`, `1.5G`, in powers of 1024. Throws `invalid_argument`.
std::uint64_t parse_size(std::string_view text);
std::string format_size(std::uint64_t bytes);

}  // namespace farpoint
