#include "commands.hpp"

int main(int argc, char** argv) {
  using namespace farpoint::tools;
  return run_program(farpoint_program(), farpoint_commands(), argc, argv);
}
