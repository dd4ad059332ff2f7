#include "base/text.hpp"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "base/format.hpp"

namespace farpoint {
namespace {

struct Unit {
  std::string_view suffix;
  std::uint64_t factor;
};

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

// A long double holds every 64-bit integer exactly.
std::optional<long double> parse_quantity(std::string_view text, std::span<const Unit> units) {
  text = trim(text);
  long double number = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number, std::chars_format::fixed);
  if (error != std::errc{} || !std::isfinite(number) || number < 0) return std::nullopt;
  const std::string suffix = lower_case(trim({rest, end}));
  const auto unit = std::ranges::find(units, suffix, &Unit::suffix);
  if (unit == units.end()) return std::nullopt;
  return number * static_cast<long double>(unit->factor);
}

}  // namespace

std::string quote(std::string_view text) { return fmt::format("{:?}", text); }

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    pieces.emplace_back(text.substr(start, text.find(separator, start) - start));
    start += pieces.back().size() + 1;
  }
  return pieces;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  for (const std::string& piece : split(text, ',')) {
    if (const auto item = trim(piece); !item.empty()) items.emplace_back(item);
  }
  return items;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

Duration parse_duration(std::string_view text) {
  constexpr std::uint64_t s = 1'000'000'000;
  static constexpr std::array<Unit, 8> units{{{"ns", 1},
                                              {"us", 1000},
                                              {"ms", 1'000'000},
                                              {"s", s},
                                              {"", s},
                                              {"m", 60 * s},
                                              {"min", 60 * s},
                                              {"h", 3600 * s}}};
  const auto value = parse_quantity(text, units);
  if (!value || *value >= 0x1p63L) {
    throw make_error(errc::invalid_argument, "{} is not a time; write it like 500ms or 2s",
                     quote(text));
  }
  return Duration(std::llround(*value));
}

std::string format_duration(Duration duration) {
  const double seconds = std::chrono::duration<double>(duration).count();
  if (seconds >= 1000) return fmt::format("{:.0f} s", seconds);
  return seconds >= 1 ? fmt::format("{:.4g} s", seconds) : fmt::format("{:.4g} ms", seconds * 1e3);
}

std::uint64_t parse_size(std::string_view text) {
  constexpr std::uint64_t k = 1024;
  static constexpr std::array<Unit, 14> units{{{"", 1},
                                               {"b", 1},
                                               {"k", k},
                                               {"kb", k},
                                               {"kib", k},
                                               {"m", k * k},
                                               {"mb", k * k},
                                               {"mib", k * k},
                                               {"g", k << 20U},
                                               {"gb", k << 20U},
                                               {"gib", k << 20U},
                                               {"t", k << 30U},
                                               {"tb", k << 30U},
                                               {"tib", k << 30U}}};
  const auto value = parse_quantity(text, units);
  if (!value || *value >= 0x1p64L || *value != std::floor(*value)) {
    throw make_error(errc::invalid_argument,
                     "{} is not a size in whole bytes; write it like 4096, 4k or 4KiB",
                     quote(text));
  }
  return static_cast<std::uint64_t>(*value);
}

std::string format_size(std::uint64_t bytes) {
  static constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.4g} {}", value, units[unit]);
}

}  // namespace farpoint
