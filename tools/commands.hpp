#pragma once

#include "command.hpp"

namespace farpoint::tools {

Command farpoint_program();
/// In the order of the help.
std::vector<Command> farpoint_commands();

// Each is in the file of its name.
Command expose_command();
Command put_command();
Command get_command();
Command ls_command();
Command stat_command();
Command serve_command();
Command info_command();
Command topo_command();
Command perf_command();

}  // namespace farpoint::tools
