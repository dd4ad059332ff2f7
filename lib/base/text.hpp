#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "farpoint/base/time.hpp"

namespace farpoint {

/// Puts `text` in double quotes and escapes control characters, for messages and logs.
std::string quote(std::string_view text);
std::string lower_case(std::string_view text);
/// Splits at every separator, and keeps empty pieces. An empty text has no pieces.
std::vector<std::string> split(std::string_view text, char separator);
/// Splits a comma-separated list, trims the items and drops the empty ones.
std::vector<std::string> split_list(std::string_view text);
std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");

/// Returns nothing unless all of `text` is one number that fits T.
template <class T>
std::optional<T> parse_integer(std::string_view text, int base = 10) {
  T value = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc{} && rest == text.end() ? std::optional(value) : std::nullopt;
}

/// Parses `500ms`, `2s` or `1.5m`. A bare number is seconds. Throws `invalid_argument`.
Duration parse_duration(std::string_view text);
std::string format_duration(Duration duration);
/// Parses `4096`, `4k`, `4KiB` or `1.5G`, in powers of 1024. Throws `invalid_argument`.
std::uint64_t parse_size(std::string_view text);
std::string format_size(std::uint64_t bytes);

}  // namespace farpoint
