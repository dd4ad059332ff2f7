#include "commands.hpp"

namespace farpoint::tools {

Command farpoint_program() {
  return {
      .name = "farpoint",
      .summary = "Moves bytes between the memories of processes.",
      .example =
          "farpoint expose decode/kv --size 1GiB &\n"
          "  farpoint put weights.bin decode/kv\n"
          "  farpoint get decode/kv copy.bin",
      .run = {},
  };
}

std::vector<Command> farpoint_commands() {
  return {expose_command(), put_command(),  get_command(),  ls_command(),    stat_command(),
          serve_command(),  info_command(), topo_command(), check_command(), perf_command()};
}

}  // namespace farpoint::tools
