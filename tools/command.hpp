#pragma once

// How a command declares itself. CLI11 is slow to compile, so only command.cpp includes it.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::tools {

/// Takes an option's text, or "" for a flag. It throws `Error` to refuse it.
using Setter = std::function<void(const std::string&)>;

struct Option {
  /// `-s,--size`. A name without dashes, such as `FILE`, is a required positional argument.
  std::string names;
  /// What the help calls its value. Without one, a named option is a flag.
  std::string value{};
  std::string help;
  Setter set;
  /// It may be given several times, and `set` hears of each.
  bool repeats = false;
  /// What a shell offers for its value.
  std::vector<std::string> choices{};
};

struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Option> options{};
  /// Throws to fail: `errc::invalid_argument` is a wrong call (status 2), all else status 1.
  std::function<void()> run;
  /// If it has a setter, that gets each argument that no option takes.
  Option rest{};
};

// Setters. They refer to `target`, so the command's `run` should own it.

/// For a `T`, or a `std::optional<T>`, that `parse` makes from the text.
template <class Target, class Parse>
Setter into(Target& target, Parse parse) {
  return [&target, parse](const std::string& text) { target = parse(text); };
}
inline Setter into(std::string& target) {
  return [&target](const std::string& text) { target = text; };
}
inline Setter into(bool& flag) {
  return [&flag](const std::string&) { flag = true; };
}

/// A whole number, zero included. Throws `invalid_argument`.
std::uint64_t parse_count(std::string_view text);

/// `quote` without the quotation marks.
std::string escape(std::string_view text);

/// With `?` for each control character.
std::string without_controls(std::string text);
/// `text` as the content of an HTML or SVG element.
std::string markup_text(std::string_view text);

/// Sets the options from `words`, and gives the words that none took. Throws `invalid_argument`.
std::vector<std::string> parse_options(const std::vector<Option>& options,
                                       std::span<const std::string> words);

/// Writes to stdout at once, and throws if that fails.
void write_output(std::string_view text);

template <class... Args>
void print(fmt::format_string<Args...> text, Args&&... args) {
  write_output(fmt::format(text, std::forward<Args>(args)...));
}

/// Parses the arguments, runs `program` or the subcommand that they name, prints a failure to
/// stderr and gives the exit status.
int run_program(const Command& program, std::span<const Command> subcommands, int argc,
                char** argv) noexcept;

}  // namespace farpoint::tools
