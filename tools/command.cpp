#include "command.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cstdio>

#include "base/system.hpp"
#include "farpoint/base/version.hpp"

namespace farpoint::tools {
namespace {

constexpr int failure = 1;
constexpr int usage_error = 2;

void declare(CLI::App& app, const std::vector<Option>& options) {
  for (const Option& option : options) {
    const auto set = [&option](const std::string& text) {
      try {
        option.set(text);
      } catch (const Error& error) {
        throw make_error(errc::invalid_argument, "{}: {}", option.names, error.what());
      }
    };
    const bool positional = !option.names.starts_with('-');
    if (!positional && option.value.empty()) {
      app.add_flag_callback(
          option.names, [set] { set(""); }, option.help);
    } else {
      CLI::Option* const added =
          app.add_option_function<std::string>(option.names, set, option.help)
              ->type_name(option.value)
              ->required(positional)
              ->trigger_on_parse(option.repeats);
      if (option.value.starts_with('[')) added->expected(0, 1);
    }
  }
}

void declare(CLI::App& app, const Command& command) {
  app.footer("Example:\n  " + command.example);
  app.set_version_flag("--version", fmt::format("farpoint {}", version()),
                       "Print the version and exit");
  app.allow_extras(static_cast<bool>(command.rest.set));
  declare(app, command.options);
}

/// CLI11 would report a misspelt command as a missing one.
void require_known(std::span<const Command> subcommands, std::span<char*> arguments) {
  if (subcommands.empty()) return;
  const std::string_view word = arguments.size() > 1 ? arguments[1] : "";
  if (word.starts_with('-') || std::ranges::count(subcommands, word, &Command::name) > 0) return;
  std::vector<std::string> names;
  for (const Command& command : subcommands) names.push_back(command.name);
  throw make_error(errc::invalid_argument, "{}; the commands are {}",
                   word.empty() ? "name a command" : quote(word) + " is not a command",
                   join(names));
}

void parse_and_run(const Command& program, std::span<const Command> subcommands,
                   std::span<char*> arguments, std::string& title) {
  CLI::App app(program.summary, program.name);
  declare(app, program);
  const Command* chosen = &program;
  for (const Command& command : subcommands) {
    CLI::App* const sub = app.add_subcommand(command.name, command.summary);
    declare(*sub, command);
    sub->preparse_callback([&](std::size_t) {
      chosen = &command;
      title += " " + command.name;
    });
    app.require_subcommand(1);
  }
  require_known(subcommands, arguments);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::CallForHelp&) {
    return write_output(app.help());
  } catch (const CLI::CallForVersion& version) {
    return print("{}\n", version.what());
  } catch (const CLI::ParseError& error) {
    // CLI11's message quotes the arguments, which may contain control characters.
    throw Error(errc::invalid_argument, without_controls(error.what()));
  }
  for (const std::string& word : app.remaining(true)) {
    if (word != "--") chosen->rest.set(word);
  }
  chosen->run();
}

}  // namespace

std::uint64_t parse_count(std::string_view text) {
  std::uint64_t count = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, count);
  if (error != std::errc{} || rest != end) {
    throw make_error(errc::invalid_argument, "{} is not a whole number", quote(text));
  }
  return count;
}

std::string escape(std::string_view text) {
  const std::string quoted = quote(text);
  return quoted.substr(1, quoted.size() - 2);
}

std::string without_controls(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == '\x7f'; }, '?');
  return text;
}

std::string markup_text(std::string_view text) {
  std::string result;
  for (const char c : text)
    result += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  return without_controls(result);
}

std::vector<std::string> parse_options(const std::vector<Option>& options,
                                       std::span<const std::string> words) {
  CLI::App app;
  app.allow_extras()->set_help_flag();
  declare(app, options);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    throw Error(errc::invalid_argument, without_controls(error.what()));
  }
  return app.remaining();
}

void write_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw system_error("cannot write to stdout");
  }
}

int run_program(const Command& program, std::span<const Command> subcommands, int argc,
                char** argv) noexcept {
  std::string title;
  try {
    title = program.name;
    parse_and_run(program, subcommands, {argv, static_cast<std::size_t>(argc)}, title);
    return 0;
  } catch (const Exit& exit) {
    return exit.status;
  } catch (const std::exception& problem) {
    std::fprintf(stderr, "%s: %s\n", title.c_str(), problem.what());
    const auto* const error = dynamic_cast<const Error*>(&problem);
    if (error == nullptr || error->code() != errc::invalid_argument) return failure;
    std::fprintf(stderr, "Try '%s --help'.\n", title.c_str());
    return usage_error;
  }
}

}  // namespace farpoint::tools
