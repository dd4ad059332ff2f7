#include "perf/spec.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "command.hpp"
#include "farpoint/transfer/types.hpp"

namespace farpoint::tools::perf {
namespace {

using Verb = Test::Verb;
using Shape = Test::Shape;

constexpr std::array all_tests{
    Test{"put", Verb::put, Shape::node},
    Test{"get", Verb::get, Shape::node},
    Test{"fadd", Verb::fetch_add, Shape::node},
    Test{"tag_lat", Verb::tag, Shape::ping_pong},
    Test{"tag_bw", Verb::tag, Shape::flow, "overhead", 32},
    Test{"tag_sync_lat", Verb::tag_sync, Shape::ping_pong},
    Test{"tag_sync_bw", Verb::tag_sync, Shape::flow, "overhead", 32},
    Test{"ucp_put_lat", Verb::put, Shape::ping_pong},
    Test{"ucp_put_bw", Verb::put, Shape::flow, "overhead", 32},
    Test{"ucp_get", Verb::get, Shape::flow},
    Test{"ucp_add", Verb::add, Shape::flow, "overhead"},
    Test{"ucp_fadd", Verb::fetch_add, Shape::flow},
    Test{"ucp_swap", Verb::swap, Shape::flow},
    Test{"ucp_cswap", Verb::compare_swap, Shape::flow},
    Test{"stream_lat", Verb::stream, Shape::ping_pong},
    Test{"stream_bw", Verb::stream, Shape::flow, "overhead"},
    Test{"ucp_am_lat", Verb::active, Shape::ping_pong},
    Test{"ucp_am_bw", Verb::active, Shape::flow, "overhead", 32},
};

constexpr std::uint64_t most_pieces = 65536;
constexpr std::uint64_t most_outstanding = 65536;
constexpr std::uint64_t most_threads = 256;

std::uint64_t count_up_to(std::string_view text, std::uint64_t most = UINT64_MAX) {
  const std::uint64_t count = parse_count(text);
  if (count == 0) throw Error(errc::invalid_argument, "it must be at least 1");
  if (count > most) throw make_error(errc::invalid_argument, "it must be at most {}", most);
  return count;
}

/// Returns the index of `text` in `words`.
std::size_t one_of(std::string_view text, const std::vector<std::string>& words) {
  const auto found = std::ranges::find(words, text);
  if (found != words.end()) return static_cast<std::size_t>(found - words.begin());
  throw make_error(errc::invalid_argument, "{} is not one of {}", quote(text), join(words));
}

/// Parses `SEND[,RECEIVE]`. RECEIVE defaults to `second` if that is given, and otherwise to SEND.
std::array<std::size_t, 2> two_of(std::string_view text, const std::vector<std::string>& words,
                                  std::optional<std::size_t> second = {}) {
  const std::size_t comma = text.find(',');
  const std::size_t first = one_of(text.substr(0, comma), words);
  return {first, comma == std::string_view::npos ? second.value_or(first)
                                                 : one_of(text.substr(comma + 1), words)};
}

std::uint64_t size_that_fits(std::string_view text) {
  const std::uint64_t size = parse_size(text);
  const auto memory = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  if (size > memory) {
    throw make_error(errc::too_large, "{} is more than this host's {} of memory", format_size(size),
                     format_size(memory));
  }
  return size;
}

/// Parses a list of sizes, such as `16,48`, or a size with a count, such as `1024:16`.
std::vector<std::uint64_t> parse_pieces(std::string_view text) {
  std::vector<std::uint64_t> pieces;
  for (const std::string& item : split_list(text)) {
    const std::size_t colon = item.find(':');
    const std::uint64_t count =
        colon == std::string::npos ? 1 : count_up_to(item.substr(colon + 1), most_pieces);
    pieces.insert(pieces.end(), count, size_that_fits(item.substr(0, colon)));
    if (pieces.size() > most_pieces)
      throw make_error(errc::invalid_argument, "a message has at most {} pieces", most_pieces);
  }
  if (pieces.empty()) throw Error(errc::invalid_argument, "it names no size");
  return pieces;
}

void read_flag(Spec& spec, const std::string& flag, const std::string& text) {
  if (flag == "-s") spec.pieces = parse_pieces(text);
  if (flag == "-n") spec.iterations = count_up_to(text);
  if (flag == "-w") spec.warm_up = parse_count(text);
  if (flag == "-O") spec.window = count_up_to(text, most_outstanding);
  if (flag == "-T") spec.threads = static_cast<unsigned>(count_up_to(text, most_threads));
  if (flag == "-e") spec.error_handling = text != "none";
  if (flag == "-E") spec.sleeps = one_of(text, {"poll", "sleep"}) == 1;
  if (flag == "--blocks") spec.blocks = count_up_to(text);
  if (flag == "--memory") spec.heap = one_of(text, {"allocate", "heap"}) == 1;
  if (flag == "--verify") spec.verify_each = true;
  if (flag == "--path") parse_path(text);
  if (flag == "-M") {
    spec.thread_mode =
        static_cast<ucp::ThreadMode>(one_of(text, {"single", "serialized", "multi"}));
  } else if (flag == "-D") {
    const auto [send, receive] = two_of(text, {"contig", "iov"}, 0);
    spec.send_iov = send == 1;
    spec.receive_iov = receive == 1;
  } else if (flag == "-m") {
    // In the order of MemoryType, after `detect`.
    const auto [send, receive] =
        two_of(text, {"host", "cuda", "cuda-managed", "rocm", "rocm-managed"});
    spec.send_memory = static_cast<ucp::MemoryType>(send + 1);
    spec.receive_memory = static_cast<ucp::MemoryType>(receive + 1);
  }
}

void check_combination(const Spec& spec) {
  const Test& test = *spec.test;
  const auto refuse = [&](bool wrong, std::string_view why) {
    if (wrong) throw make_error(errc::invalid_argument, "{} {}", test.name, why);
  };
  using Names = std::vector<std::string>;
  for (const std::string& flag :
       spec.on_node() ? Names{"-O", "-M", "-D", "-E"} : Names{"--blocks", "--memory", "--path"}) {
    refuse(spec.flags.contains(flag),
           fmt::format("does not take {}, which is for the tests of {}", flag,
                       spec.on_node() ? "ucx_perftest" : "a node: put, get and fadd"));
  }
  refuse(test.is_atomic() && spec.size != 4 && spec.size != 8,
         fmt::format("works on 4 or 8 bytes, and -s is {}", spec.size));
  refuse(spec.size == 0 && (!test.is_message() || test.verb == Verb::stream),
         "needs an -s of at least 1");
  refuse((spec.send_iov || spec.receive_iov) && !test.is_message(),
         "cannot use -D iov, since UCP takes lists for messages alone");
  refuse(spec.on_node() && spec.pieces.size() > 1, "takes one size; give --blocks for several");
  refuse(spec.on_node() && !spec.error_handling && spec.flags.contains("-e"),
         "always handles errors");
  if (spec.in_host_memory()) return;
  const auto managed = [](ucp::MemoryType type) {
    return type == ucp::MemoryType::cuda_managed || type == ucp::MemoryType::rocm_managed;
  };
  refuse(test.is_atomic() || test.name == "ucp_put_lat", "needs -m host");
  refuse(spec.verify_each && !spec.verifiable(), "cannot check ROCm memory; leave --verify out");
  refuse(spec.on_node() && (spec.heap || managed(spec.send_memory) || managed(spec.receive_memory)),
         "allocates host, cuda or rocm memory, and only the first on the heap");
}

}  // namespace

std::span<const Test> tests() { return all_tests; }

std::string test_names() {
  std::vector<std::string> names;
  for (const Test& test : all_tests) names.emplace_back(test.name);
  return join(names);
}

Spec::Spec(Flags typed) : flags(std::move(typed)) {
  if (!flags.contains("-t"))
    throw make_error(errc::invalid_argument, "name a test with -t; the tests are {}", test_names());
  test = std::ranges::find(all_tests, flags["-t"], &Test::name);
  if (test == all_tests.end()) {
    throw make_error(errc::invalid_argument, "{} is not a test; the tests are {}",
                     quote(flags["-t"]), test_names());
  }
  window = test->window;
  for (const auto& [flag, text] : flags) {
    try {
      read_flag(*this, flag, text);
    } catch (const Error& error) {
      throw make_error(error.code(), "{}: {}", flag, error.what());
    }
  }
  size = std::accumulate(pieces.begin(), pieces.end(), std::uint64_t{0});
  size_that_fits(std::to_string(size * threads));
  check_combination(*this);
  if (!iterations && !on_node() && !verify_each && !flags.contains("--sweep"))
    iterations = 1'000'000;
}

bool Spec::verifiable() const {
  return std::ranges::none_of(std::array{send_memory, receive_memory}, [](ucp::MemoryType type) {
    return type == ucp::MemoryType::rocm || type == ucp::MemoryType::rocm_managed;
  });
}

bool Spec::uses_cuda() const {
  return std::ranges::any_of(std::array{send_memory, receive_memory}, [](ucp::MemoryType type) {
    return type == ucp::MemoryType::cuda || type == ucp::MemoryType::cuda_managed;
  });
}

bool Spec::in_host_memory() const {
  return send_memory == ucp::MemoryType::host && receive_memory == ucp::MemoryType::host;
}

std::vector<std::uint64_t> parse_sweep(std::string_view text) {
  const std::size_t colon = text.find(':');
  const bool two = colon != std::string_view::npos;
  const std::uint64_t least = two ? size_that_fits(text.substr(0, colon)) : 0;
  const std::uint64_t most = two ? size_that_fits(text.substr(colon + 1)) : 0;
  if (least == 0 || least > most)
    throw make_error(errc::invalid_argument, "--sweep: write {} like 8:1MiB", quote(text));
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t size = least; size < most; size *= 2) sizes.push_back(size);
  sizes.push_back(most);
  return sizes;
}

}  // namespace farpoint::tools::perf
