#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "farpoint/ucp/endpoint.hpp"

namespace farpoint::tools::perf {

/// What a test runs on. An iteration on a Node waits for remote completion.
enum class Api { node, ucp, uct };

struct Test {
  enum class Verb { tag, tag_sync, stream, active, put, get, add, fetch_add, swap, compare_swap };
  enum class Shape {
    ping_pong,  ///< The peer answers each message, and half the round trip counts.
    flow,       ///< One way, with up to `-O` operations outstanding.
  };

  bool is_atomic() const { return verb >= Verb::add; }
  bool is_message() const { return verb <= Verb::active; }

  std::string_view name;
  Api api;
  Verb verb;
  Shape shape;
  /// ucx_perftest's heading for the times, and its default for `-O`.
  std::string_view times = "latency";
  std::uint64_t window = 1;
};

/// The Node API and UCT each have a test named `get` and one named `fadd`.
std::span<const Test> tests();
std::string test_names();

/// A flag of ucx_perftest for something that farpoint perf cannot do. Each takes a value.
struct LackingFlag {
  std::string_view names;
  std::string_view purpose;
};

std::span<const LackingFlag> lacking_flags();

/// The options of one run as they were typed, by their short name if they have one. The client
/// sends them to the server, which reads them as the client did.
using Flags = std::map<std::string, std::string>;

struct Spec {
  /// How a UCT test hands over its data.
  enum class Layout { short_message, short_iov, bcopy, zcopy };
  /// How UCT locks a worker against its asynchronous events.
  enum class AsyncMode { thread_spinlock, thread_mutex, signal };

  /// Throws `invalid_argument`, naming the flag, if a value is malformed.
  explicit Spec(Flags typed);
  /// Throws if the flags, each valid by itself, ask for a run that is impossible.
  void check() const;
  /// Returns the flags that were given and mean nothing to this test.
  std::vector<std::string> ignored_flags() const;

  bool on_node() const { return test->api == Api::node; }
  bool in_host_memory() const;
  /// Whether the buffers can be filled and checked, which ROCm's cannot.
  bool verifiable() const;
  /// Whether either side's memory is CUDA's.
  bool uses_cuda() const;

  Flags flags;
  const Test* test = nullptr;
  std::vector<std::uint64_t> pieces{8};
  std::uint64_t size = 8;    // The sum of `pieces`.
  std::uint64_t stride = 0;  // From the start of a piece to the next; 0 if they are adjacent.
  std::uint64_t blocks = 1;
  std::optional<std::uint64_t> iterations;  // If this is empty, the test runs for a fixed time.
  std::optional<std::uint64_t> warm_up;
  std::uint64_t window = 1;
  /// Of an active message. It is a part of `size` on UCT, and comes on top on UCP.
  std::uint64_t header_size = 0;
  unsigned threads = 1;
  ucp::ThreadMode thread_mode = ucp::ThreadMode::single;
  ucp::MemoryType send_memory = ucp::MemoryType::host;
  ucp::MemoryType receive_memory = ucp::MemoryType::host;
  bool one_sided = false;  // The responder does not progress.
  bool on_demand = false;  // Memory is registered without populating it.
  bool verify_each = false;
  bool quiet = false;
  bool heap = false;

  // These are for UCP alone.
  ucp::ErrorHandling error_handling = ucp::ErrorHandling::none;
  bool send_iov = false;
  bool receive_iov = false;
  bool wakeup = false;
  bool sleeps = false;
  bool preregistered = false;
  bool any_tag = false;
  bool unexpected = false;    // A receive is posted only once its message has arrived.
  bool stream_data = false;   // A stream is read in UCX's own buffers.
  bool copies_eager = false;  // The handler copies each eager active message.

  // These are for UCT alone.
  std::string transport;
  std::string device;  // Empty if it was not named.
  Layout layout = Layout::short_message;
  AsyncMode async_mode = AsyncMode::thread_spinlock;
  std::uint64_t flow_window = 127;
};

/// Returns the sizes of `--sweep LEAST:MOST`, each twice the one before.
std::vector<std::uint64_t> parse_sweep(std::string_view text);

}  // namespace farpoint::tools::perf
