#pragma once

#include "command.hpp"

namespace farpoint::tools {

// Each is in the file of its name, and in main's table.
Command serve_command();
Command topo_command();
Command expose_command();
Command put_command();
Command get_command();
Command ls_command();
Command perf_command();

}  // namespace farpoint::tools
