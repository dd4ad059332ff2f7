#pragma once

#include "command.hpp"

namespace farpoint::tools {

// Each is in the file of its name, and in main's table.
Command serve_command();
Command topo_command();

}  // namespace farpoint::tools
