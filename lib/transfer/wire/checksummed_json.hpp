#pragma once

// A record is a JSON object whose first member is a checksum of all the bytes after that member. So
// damage is found before the text is parsed, even in fields that this version ignores.

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace farpoint::detail {

inline constexpr std::size_t max_record_size = std::size_t{512} << 10U;

/// Adds the format version, `kind` and the checksum to `fields`. Throws `too_large`.
std::string dump_record(nlohmann::json fields, std::string_view kind);

/// Checks a record's size, checksum, format version and kind, or throws `bad_record`. The result
/// may be nested arbitrarily deep, so never copy or print it: those recurse, while parsing does
/// not.
nlohmann::json parse_record(std::string_view text, std::string_view kind);

/// Puts the opening brace and the checksum in front of `members`, which ends with the closing one.
std::string with_checksum(std::string_view members);

bool is_utf8(std::string_view text);

}  // namespace farpoint::detail
