// Measures transfers between the GPUs of one host, and counts the driver calls of staged ones.

#include <algorithm>
#include <random>

#include "command.hpp"
#include "compare.hpp"
#include "device/driver.hpp"
#include "farpoint/ucp/context.hpp"
#include "gpu_contenders.hpp"

namespace farpoint::tools {
namespace {

using namespace std::chrono_literals;

constexpr double gpu_target = 0.9;

struct GpuArguments {
  std::uint64_t rounds = 7;
  bool report_only = false;
};

/// The pages are shuffled, as in a KV cache, so that no 2-D copy can make them in one call.
Workload scattered_pages() {
  Workload pages = Workload::strided(256, std::uint64_t{32} << 10U);
  std::minstd_rand random(1);  // NOLINT(cert-msc*): every run measures the same layout.
  std::ranges::shuffle(pages.local, random);
  std::ranges::shuffle(pages.remote, random);
  return pages;
}

std::string title_of(const Workload& workload, Operation operation) {
  const std::size_t blocks = workload.local.size();
  return fmt::format("{} {}{}", operation == Operation::put ? "put" : "get",
                     blocks == 1 ? "" : fmt::format("{} x ", blocks),
                     format_size(workload.block_size));
}

bool ucx_has_cuda_ipc() {
  return std::ranges::count(ucp::resources(), "cuda_ipc", &ucp::Resource::transport) != 0;
}

/// ucx_perftest has no batch, so an iteration is as many of its operations as there are blocks.
class GpuPerftest final : public Contender {
 public:
  GpuPerftest(const Workload& workload, Operation operation) : blocks_(workload.local.size()) {
    // It must be the program of the UCX that this process has loaded.
    const std::string named = environment("FARPOINT_UCX_PERFTEST");
    program_ =
        make_perftest({named.empty() ? FARPOINT_UCX_PERFTEST : named},
                      {"-t", operation == Operation::put ? "ucp_put_bw" : "ucp_get", "-m", "cuda",
                       "-s", std::to_string(workload.block_size), "-O", std::to_string(blocks_),
                       "-n", std::to_string(200 * blocks_), "-w", std::to_string(20 * blocks_)},
                      {});
  }

  double take_turn(Operation operation, const Budget& budget) override {
    return program_->take_turn(operation, budget) * static_cast<double>(blocks_);
  }

 private:
  std::size_t blocks_;
  std::unique_ptr<Contender> program_;
};

struct Yardstick {
  std::string name;
  bool has_target;
};

/// Prints one row and its yardsticks, and returns how many targets it missed.
int compare_on_gpus(const GpuPair& pair, const Workload& workload, Operation operation, int rounds,
                    bool simulated) {
  std::vector<std::unique_ptr<Contender>> contenders;
  contenders.push_back(pair.farpoint(workload));
  contenders.push_back(pair.driver(workload, GpuPair::DriverCalls::one_for_each_block));
  std::vector<Yardstick> yardsticks{{"cuMemcpyAsync", true}};
  if (workload.local.size() > 1) {
    contenders.push_back(pair.driver(workload, GpuPair::DriverCalls::fewest));
    yardsticks.push_back({"batched copy", false});
  }
  // ucx_perftest gives only a time, which on the simulated driver would mean nothing.
  const bool with_perftest = !simulated && ucx_has_cuda_ipc();
  if (with_perftest) {
    contenders.push_back(std::make_unique<GpuPerftest>(workload, operation));
    yardsticks.push_back({"ucx_perftest", true});
  }
  const std::vector<Measurement> results =
      compare(contenders, operation, rounds, simulated ? Budget{0ms, 1ms} : Budget{15ms, 75ms});

  const auto print_time = [&](const std::string& name, const Measurement& result) {
    print("{:<20}{:>10}{:>12}  ", name, format_seconds(result.cost.median),
          format_bandwidth(static_cast<double>(workload.bytes()) / result.cost.median));
  };
  print_time(title_of(workload, operation), results[0]);
  print("{}\n", results[0].note);
  int missed = 0;
  for (std::size_t i = 0; i < yardsticks.size(); ++i) {
    const auto& [name, has_target] = yardsticks[i];
    const Measurement& result = results[i + 1];
    if (!result.failure.empty()) {
      // A UCX may have CUDA although its ucx_perftest has not.
      if (name != "ucx_perftest") throw make_error(errc::io_error, "{}: {}", name, result.failure);
      print("    {:<16}absent: {}\n", name, result.failure);
      continue;
    }
    const bool judged = has_target && !simulated;
    const bool met = result.ratio.median >= gpu_target;
    print_time("    " + name, result);
    print("{:.2f}x ({:.2f} to {:.2f}){}\n", result.ratio.median, result.ratio.least,
          result.ratio.most,
          judged ? fmt::format(", target {}: {}", gpu_target, met ? "met" : "MISSED") : "");
    missed += static_cast<int>(judged && !met);
  }
  if (!with_perftest) {
    print("    {:<16}absent: {}\n", "ucx_perftest",
          simulated ? "it is run only on a real GPU" : "this UCX has no CUDA");
  }
  return missed;
}

void count_staged_calls(const GpuPair& pair, const Workload& workload, Operation operation) {
  constexpr int transfers = 4;
  const std::unique_ptr<Contender> staged = pair.farpoint(workload);
  staged->prepare(operation);
  // A turn without time is one transfer. The first also makes the streams and pins the buffers.
  staged->take_turn(operation, {});
  const std::uint64_t owner_before = pair.owner_driver_calls();
  const std::uint64_t own_before = device::driver_calls();
  for (int i = 0; i < transfers; ++i) staged->take_turn(operation, {});
  const auto own = static_cast<double>(device::driver_calls() - own_before);
  const auto owner = static_cast<double>(pair.owner_driver_calls() - owner_before);
  staged->verify(operation);
  const double mebibytes = transfers * static_cast<double>(workload.bytes()) / (1U << 20U);
  print("{:<20}{:>10.1f}{:>12.1f}  {}\n", title_of(workload, operation), own / mebibytes,
        owner / mebibytes, staged->note());
}

void bench_gpus(const GpuArguments& arguments) {
  if (arguments.rounds == 0 || arguments.rounds > 1000)
    throw Error(errc::invalid_argument, "--rounds must be from 1 to 1000");
  const std::array workloads{Workload::whole(gpu_extent), scattered_pages()};
  const std::string conditions = describe_conditions();
  GpuPair one_host("shm", workloads);
  GpuPair over_tcp("tcp", workloads);
  if (device::count() == 0)
    throw Error(errc::not_found, "there is no CUDA driver, or it has no GPU");
  one_host.connect();
  const bool simulated = device::name(0) == "Simulated GPU";
  print("{}\nThe initiator is on cuda:{} ({}), and the owner on cuda:0 ({}).\n", conditions,
        one_host.local_gpu(), device::name(one_host.local_gpu()), device::name(0));
  print("{}\n\n", simulated
                      ? "The driver is simulated, so these times mean nothing, and no target is "
                        "judged. The counts of calls hold."
                      : "A ratio is Farpoint's speed over the yardstick's.");

  print("{:<20}{:>10}{:>12}  {}\n", "between GPUs", "time", "bandwidth",
        "route, or ratio and spread");
  int missed = 0;
  for (const Workload& workload : workloads) {
    for (const Operation operation : {Operation::put, Operation::get})
      missed += compare_on_gpus(one_host, workload, operation, static_cast<int>(arguments.rounds),
                                simulated);
  }

  over_tcp.connect();
  print("\n{:<20}{:>10}{:>12}  {}\n", "driver calls per MiB", "initiator", "owner", "route");
  for (const Workload& workload : workloads) {
    for (const Operation operation : {Operation::put, Operation::get})
      count_staged_calls(over_tcp, workload, operation);
  }
  print("\nEvery byte was checked.\n");
  if (missed > 0 && !arguments.report_only)
    throw std::runtime_error(fmt::format("targets missed: {}", missed));
}

}  // namespace
}  // namespace farpoint::tools

int main(int argc, char** argv) {
  using namespace farpoint::tools;
  GpuArguments arguments;
  const Command program{
      .name = "gpu",
      .summary = "Measures transfers between this host's GPUs; fails if a target is missed.",
      .example = "gpu --rounds 15",
      .options = {{"--rounds", "N", "Turns for each contender (default: 7)",
                   into(arguments.rounds, parse_count)},
                  {"--report-only", "", "Do not fail on a missed target",
                   into(arguments.report_only)}},
      .run = [&] { bench_gpus(arguments); },
  };
  return run_program(program, {}, argc, argv);
}
