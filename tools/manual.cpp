// Writes the command's man page, or its completion for bash.

#include "commands.hpp"
#include "farpoint/base/version.hpp"

namespace farpoint::tools {
namespace {

std::string roff(std::string_view text) {
  std::string result = "\\&";
  for (const char c : text)
    result += c == '-' ? "\\-" : c == '\\' ? "\\e" : c == '\'' ? "\\(aq" : std::string(1, c);
  return result;
}

void print_example(const std::string& example) {
  print(".PP\n.RS\n.EX\n");
  for (std::size_t at = 0; at < example.size();) {
    at = example.find_first_not_of(' ', at);
    const std::size_t end = std::min(example.find('\n', at), example.size());
    print("{}\n", roff(example.substr(at, end - at)));
    at = end + 1;
  }
  print(".EE\n.RE\n");
}

void print_man_page() {
  const Command program = farpoint_program();
  print(R"(.TH FARPOINT 1 "" "farpoint {}"
.ad l
.SH NAME
farpoint \- move bytes between the memories of processes
.SH SYNOPSIS
.B farpoint
.I command
.RI [ arguments ]
.SH DESCRIPTION
A node serves named segments of memory, and other nodes of its job put into them and get from them.
Sizes are written 4096, 4k or 4KiB, and times 500ms or 2s.
Every command takes \-\-help and \-\-version.
)",
        version());
  print_example(program.example);
  print(".SH COMMANDS\n");
  for (const Command& command : farpoint_commands()) {
    std::string usage = command.name;
    for (const Option& option : command.options) {
      if (!option.names.starts_with('-')) usage += ' ' + option.names;
    }
    print(".SS {} {}\n{}.\n", roff(usage), command.rest.names, roff(command.summary));
    for (const Option& option : command.options) {
      print(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(join(split_list(option.names))),
            roff(option.value), roff(option.help));
    }
    print_example(command.example);
  }
  print(R"(.SH ENVIRONMENT
An option that is left out comes from FARPOINT_RENDEZVOUS, FARPOINT_LISTEN, FARPOINT_ADVERTISE,
FARPOINT_ENCRYPT, FARPOINT_TRANSPORTS, FARPOINT_DEVICES, FARPOINT_PATH, FARPOINT_THREADS or
FARPOINT_TIMEOUT.
Only nodes read FARPOINT_LISTEN; the store's server does not.
FARPOINT_TOKEN is the token of an http:// store, and the secret with which a node is reached as HOST:PORT.
FARPOINT_TOPOLOGY names a file that is read instead of this machine's topology.
FARPOINT_LOG sets the log level: trace, debug, info, warn, error or off.
.SH EXIT STATUS
0 on success, 1 on a failure, 2 on a usage error.
For check, a failure is a row that moved wrong bytes, failed or ran out of time, or a table in which no row passed.
Absent hardware is no failure.
perf gives 3 if it has left out runs that are not possible here, and the others have succeeded.
.SH SEE ALSO
.BR ucx_info (1),
.BR ucx_perftest (1)
)");
}

void print_completion() {
  std::string names;
  std::string cases;
  for (const Command& command : farpoint_commands()) {
    names += command.name + ' ';
    std::string flags;
    for (const Option& option : command.options) {
      if (option.names.starts_with('-')) flags += join(split_list(option.names), " ") + ' ';
      if (option.choices.empty()) continue;
      for (const std::string& flag : split_list(option.names)) {
        cases += fmt::format("    {}:{}:*) words='{}' ;;\n", command.name, flag,
                             join(option.choices, " "));
      }
    }
    cases += fmt::format("    {}:*:-*) words='{}--help --version' ;;\n", command.name, flags);
  }
  print(R"sh(_farpoint() {{
  local words=
  if ((COMP_CWORD == 1)); then
    words='{}--help --version'
  else
    case ${{COMP_WORDS[1]}}:$3:$2 in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -o default -F _farpoint farpoint
)sh",
        names, cases);
}

}  // namespace
}  // namespace farpoint::tools

int main(int argc, char** argv) {
  using namespace farpoint::tools;
  std::string kind;
  return run_program({.name = "manual",
                      .summary = "Writes the man page or the completion.",
                      .example = "manual man",
                      .options = {{"KIND", "", "man or bash", into(kind)}},
                      .run = [&] { kind == "man" ? print_man_page() : print_completion(); }},
                     {}, argc, argv);
}
