#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "farpoint/ucp/types.hpp"
#include "farpoint/ucp/worker.hpp"

namespace farpoint::tools::perf {

struct Test {
  enum class Verb { tag, tag_sync, stream, active, put, get, add, fetch_add, swap, compare_swap };
  enum class Shape {
    ping_pong,  ///< The peer answers each message, and half the round trip counts.
    flow,       ///< One way, with up to `-O` operations outstanding.
    node,       ///< On a Node, waiting for remote completion each time.
  };

  bool is_atomic() const { return verb >= Verb::add; }
  bool is_message() const { return verb <= Verb::active; }

  std::string_view name;
  Verb verb;
  Shape shape;
  /// ucx_perftest's heading for the times, and its default for `-O`.
  std::string_view times = "latency";
  std::uint64_t window = 1;
};

std::span<const Test> tests();
std::string test_names();

/// The options of one run as they were typed, by their short name if they have one. The client
/// sends them to the server, which reads them as the client did.
using Flags = std::map<std::string, std::string>;

struct Spec {
  /// Throws `invalid_argument`, naming the flag.
  explicit Spec(Flags typed);

  bool on_node() const { return test->shape == Test::Shape::node; }
  bool in_host_memory() const;
  /// Whether the buffers can be filled and checked, which ROCm's cannot.
  bool verifiable() const;
  /// Whether either side's memory is CUDA's.
  bool uses_cuda() const;

  Flags flags;
  const Test* test = nullptr;
  std::vector<std::uint64_t> pieces{8};
  std::uint64_t size = 8;  // The sum of `pieces`.
  std::uint64_t blocks = 1;
  std::optional<std::uint64_t> iterations;  // If this is empty, the test runs for a fixed time.
  std::optional<std::uint64_t> warm_up;
  std::uint64_t window = 1;
  unsigned threads = 1;
  ucp::ThreadMode thread_mode = ucp::ThreadMode::single;
  ucp::MemoryType send_memory = ucp::MemoryType::host;
  ucp::MemoryType receive_memory = ucp::MemoryType::host;
  bool send_iov = false;
  bool receive_iov = false;
  bool error_handling = false;
  bool sleeps = false;
  bool heap = false;
  bool verify_each = false;
};

/// Returns the sizes of `--sweep LEAST:MOST`, each twice the one before.
std::vector<std::uint64_t> parse_sweep(std::string_view text);

}  // namespace farpoint::tools::perf
