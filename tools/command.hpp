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

/// Receives an option's value, or "" for a flag. It throws `Error` if the value is invalid.
using Setter = std::function<void(const std::string&)>;

struct Option {
  /// `-s,--size`. A name without dashes, such as `FILE`, is a required positional argument.
  std::string names;
  /// The name of the value in the help text. A named option without one is a flag. A value
  /// in brackets may be left out, and is then "".
  std::string value{};
  std::string help;
  Setter set;
  /// Whether the option may be given several times. `set` is called for each.
  bool repeats = false;
  /// The values that shell completion offers.
  std::vector<std::string> choices{};
};

/// Thrown to end a command with this status, when it has already said all there is to say.
struct Exit {
  int status;
};

struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Option> options{};
  /// Throws on failure. `errc::invalid_argument` gives exit status 2, and other errors give 1.
  std::function<void()> run;
  /// If this has a setter, it receives each argument that no option takes.
  Option rest{};
};

// These setters keep a reference to `target`, so the command's `run` should own it.

/// Stores `parse(text)` in a `T` or a `std::optional<T>`.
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

/// Parses a whole number, which may be zero. Throws `invalid_argument`.
std::uint64_t parse_count(std::string_view text);

/// Escapes control characters and invalid UTF-8 as `quote` does, but adds no quotation marks.
std::string escape(std::string_view text);

/// Replaces each control character with `?`.
std::string without_controls(std::string text);
/// Escapes `text` for use inside an HTML or SVG element.
std::string markup_text(std::string_view text);

/// Sets the options from `words`, and returns the remaining words. Throws `invalid_argument`.
std::vector<std::string> parse_options(const std::vector<Option>& options,
                                       std::span<const std::string> words);

/// Writes to stdout at once, and throws if that fails.
void write_output(std::string_view text);

template <class... Args>
void print(fmt::format_string<Args...> text, Args&&... args) {
  write_output(fmt::format(text, std::forward<Args>(args)...));
}

/// Parses the arguments, runs `program` or the subcommand that they name, and returns the exit
/// status. A failure is printed to stderr.
int run_program(const Command& program, std::span<const Command> subcommands, int argc,
                char** argv) noexcept;

}  // namespace farpoint::tools
