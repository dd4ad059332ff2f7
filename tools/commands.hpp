#pragma once

#include "command.hpp"

namespace farpoint::tools {

Command farpoint_program();
/// Returns the subcommands in the order in which the help lists them.
std::vector<Command> farpoint_commands();

// Each command is defined in the file that has its name.
Command expose_command();
Command put_command();
Command get_command();
Command ls_command();
Command stat_command();
Command serve_command();
Command info_command();
Command topo_command();
Command check_command();
Command perf_command();

}  // namespace farpoint::tools
