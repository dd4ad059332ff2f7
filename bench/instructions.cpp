// Puts batches on the direct path, or in a loop of UCP calls, for callgrind to count. Both go
// through UCX's shared memory into the heap, its cheapest transport here that takes both.

#include <valgrind/callgrind.h>

#include "command.hpp"
#include "contenders.hpp"

int main(int argc, char** argv) {
  using namespace farpoint::tools;
  std::string side;
  const auto count = [&] {
    constexpr std::uint64_t blocks = 1024;
    constexpr std::uint64_t batches = 100;
    const Workload workload = Workload::strided(blocks, 256);
    const std::unique_ptr<ForkedContender> contender =
        side == "farpoint" ? make_node(workload, Setup::same_host_heap, farpoint::Path::direct)
                           : make_plain_ucp(workload, Operation::put, Setup::same_host_heap,
                                            {{"TLS", "posix"}, {"MM_ERROR_HANDLING", "y"}});
    contender->connect();
    contender->prepare(Operation::put);
    contender->begin_turn(Operation::put);
    contender->run(Operation::put, 2);
    CALLGRIND_START_INSTRUMENTATION;
    contender->run(Operation::put, batches);
    CALLGRIND_STOP_INSTRUMENTATION;
    contender->end_turn();
    contender->verify(Operation::put);
    print("blocks: {}\n", blocks * batches);
  };
  return run_program(
      {.name = "instructions",
       .summary = "Puts blocks with callgrind's instrumentation on.",
       .example = "valgrind --tool=callgrind --instr-atstart=no instructions farpoint",
       .options = {{"SIDE", "", "farpoint or ucp", into(side)}},
       .run = count},
      {}, argc, argv);
}
