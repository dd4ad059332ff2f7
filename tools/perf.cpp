#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "measure/node_contender.hpp"
#include "measure/timing.hpp"
#include "node_options.hpp"

namespace farpoint::tools {
namespace {

using namespace std::chrono_literals;

struct Test {
  std::string_view name;
  Operation operation;
};

constexpr std::array<Test, 3> tests{
    {{"put", Operation::put}, {"get", Operation::get}, {"fadd", Operation::fetch_add}}};

struct PerfArguments {
  NodeOptions node;
  const Test* test = nullptr;
  std::uint64_t size = 8;
  std::uint64_t blocks = 1;
  std::optional<std::uint64_t> iterations;
  SegmentMemory memory = SegmentMemory::allocated;
  bool pair = false;
  bool json = false;
};

std::string test_names() {
  std::vector<std::string> names;
  names.reserve(tests.size());
  for (const Test& test : tests) names.emplace_back(test.name);
  return join(names);
}

const Test* parse_test(std::string_view text) {
  const auto* const test = std::ranges::find(tests, text, &Test::name);
  if (test != tests.end()) return test;
  throw make_error(errc::invalid_argument, "{} is not a test; the tests are {}", quote(text),
                   test_names());
}

SegmentMemory parse_memory(std::string_view text) {
  if (text == "allocate") return SegmentMemory::allocated;
  if (text == "heap") return SegmentMemory::heap;
  throw make_error(errc::invalid_argument, "{} is neither allocate nor heap", quote(text));
}

auto positive(std::uint64_t (*parse)(std::string_view)) {
  return [parse](std::string_view text) {
    const std::uint64_t value = parse(text);
    if (value == 0) throw Error(errc::invalid_argument, "it must be at least 1");
    return value;
  };
}

void report(const PerfArguments& arguments, const Route& route, const Timing& timing) {
  const double blocks_per_second = static_cast<double>(arguments.blocks) / timing.mean;
  const double bytes_per_second = blocks_per_second * static_cast<double>(arguments.size);
  std::vector<std::string> devices;
  devices.reserve(route.rails.size());
  for (const Route::RailPair& rail : route.rails) devices.push_back(rail.local_device);
  const auto [cpu, peer_cpu] = measuring_cpus();
  if (arguments.json) {
    const nlohmann::ordered_json result{
        {"test", arguments.test->name},
        {"size", arguments.size},
        {"blocks", arguments.blocks},
        {"memory", arguments.memory == SegmentMemory::heap ? "heap" : "allocate"},
        {"transport", route.transport},
        {"path", to_string(route.path)},
        {"devices", devices},
        {"cpus", {cpu, peer_cpu}},
        {"iterations", timing.iterations},
        {"iterations_per_sample", timing.iterations_per_sample},
        {"latency_us",
         {{"p50", timing.p50 * 1e6}, {"p99", timing.p99 * 1e6}, {"mean", timing.mean * 1e6}}},
        {"bytes_per_second", bytes_per_second},
        {"ops_per_second", 1 / timing.mean}};
    return print("{}\n", result.dump());
  }
  print("test       {}, {} x {}, {} iterations on CPUs {} and {}, data verified\n",
        arguments.test->name, arguments.blocks, format_size(arguments.size), timing.iterations, cpu,
        peer_cpu);
  print("route      {}{}, path {}\n", route.transport,
        devices.empty() ? "" : " on " + escape(join(devices)), to_string(route.path));
  print("latency    p50 {}, p99 {}, mean {}\n", format_seconds(timing.p50),
        format_seconds(timing.p99), format_seconds(timing.mean));
  print("bandwidth  {}, {:.0f} iterations/s\n", format_bandwidth(bytes_per_second),
        1 / timing.mean);
}

void perf(const PerfArguments& arguments) {
  if (arguments.test == nullptr) {
    throw make_error(errc::invalid_argument, "name a test with -t; the tests are {}", test_names());
  }
  if (!arguments.pair) {
    throw Error(errc::invalid_argument, "give --pair: perf measures against a peer that it starts");
  }
  const Operation operation = arguments.test->operation;
  if (operation == Operation::fetch_add && arguments.size != 4 && arguments.size != 8) {
    throw make_error(errc::invalid_argument, "fadd works on 4 or 8 bytes, and -s is {}",
                     arguments.size);
  }
  NodeContender contender(Workload::strided(arguments.blocks, arguments.size), arguments.node,
                          arguments.memory);
  contender.connect();
  contender.prepare(operation);
  const Timing timing = measure(
      contender, operation, {.warm_up = 50ms, .duration = 1s, .iterations = arguments.iterations});
  contender.verify(operation);
  report(arguments, contender.route(), timing);
}

}  // namespace

Command perf_command() {
  const auto arguments = std::make_shared<PerfArguments>();
  Command command{
      .name = "perf",
      .summary = "Measure latency and bandwidth between two processes",
      .example = "farpoint perf --pair -t put -s 4k --blocks 256 --transports tcp",
      .options = {{"-t,--test", "TEST", "One of " + test_names(),
                   into(arguments->test, parse_test)},
                  {"-s,--size", "SIZE", "Of one block (default: 8)",
                   into(arguments->size, positive(parse_size))},
                  {"-n,--iterations", "ITERS", "How many to time (default: a second's worth)",
                   into(arguments->iterations, positive(parse_count))},
                  {"--blocks", "N", "Non-adjacent blocks in each iteration (default: 1)",
                   into(arguments->blocks, positive(parse_count))},
                  {"--memory", "KIND", "The peer's segment: allocate (default) or heap",
                   into(arguments->memory, parse_memory)},
                  {"--pair", "", "Start the peer process on this host", into(arguments->pair)},
                  {"--json", "", "Print one JSON object on one line", into(arguments->json)}},
      .run = [arguments] { perf(*arguments); },
  };
  add_node_options(command, arguments->node);
  return command;
}

}  // namespace farpoint::tools
