#include "commands.hpp"

int main(int argc, char** argv) {
  using namespace farpoint::tools;
  const Command program{
      .name = "farpoint",
      .summary = "Moves bytes between the memories of processes.",
      .example =
          "farpoint expose decode/kv --size 1GiB &\n"
          "  farpoint put weights.bin decode/kv\n"
          "  farpoint get decode/kv copy.bin",
      .run = {},
  };
  const std::vector<Command> commands{
      // In the order of the help.
      expose_command(), put_command(),  get_command(),  ls_command(),
      serve_command(),  topo_command(), perf_command(),
  };
  return run_program(program, commands, argc, argv);
}
