#include "perf/spec.hpp"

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
    Test{"put", Api::node, Verb::put, Shape::flow},
    Test{"get", Api::node, Verb::get, Shape::flow},
    Test{"fadd", Api::node, Verb::fetch_add, Shape::flow},
    Test{"tag_lat", Api::ucp, Verb::tag, Shape::ping_pong},
    Test{"tag_bw", Api::ucp, Verb::tag, Shape::flow, "overhead", 32},
    Test{"tag_sync_lat", Api::ucp, Verb::tag_sync, Shape::ping_pong},
    Test{"tag_sync_bw", Api::ucp, Verb::tag_sync, Shape::flow, "overhead", 32},
    Test{"ucp_put_lat", Api::ucp, Verb::put, Shape::ping_pong},
    Test{"ucp_put_bw", Api::ucp, Verb::put, Shape::flow, "overhead", 32},
    Test{"ucp_get", Api::ucp, Verb::get, Shape::flow},
    Test{"ucp_add", Api::ucp, Verb::add, Shape::flow, "overhead"},
    Test{"ucp_fadd", Api::ucp, Verb::fetch_add, Shape::flow},
    Test{"ucp_swap", Api::ucp, Verb::swap, Shape::flow},
    Test{"ucp_cswap", Api::ucp, Verb::compare_swap, Shape::flow},
    Test{"stream_lat", Api::ucp, Verb::stream, Shape::ping_pong},
    Test{"stream_bw", Api::ucp, Verb::stream, Shape::flow, "overhead"},
    Test{"ucp_am_lat", Api::ucp, Verb::active, Shape::ping_pong},
    Test{"ucp_am_bw", Api::ucp, Verb::active, Shape::flow, "overhead", 32},
    Test{"am_lat", Api::uct, Verb::active, Shape::ping_pong},
    Test{"am_bw", Api::uct, Verb::active, Shape::flow, "overhead"},
    Test{"put_lat", Api::uct, Verb::put, Shape::ping_pong},
    Test{"put_bw", Api::uct, Verb::put, Shape::flow, "overhead", 32},
    Test{"get", Api::uct, Verb::get, Shape::flow},
    Test{"get_bw", Api::uct, Verb::get, Shape::flow, "overhead", 32},
    Test{"add_lat", Api::uct, Verb::add, Shape::ping_pong},
    Test{"add_mr", Api::uct, Verb::add, Shape::flow, "overhead"},
    Test{"fadd", Api::uct, Verb::fetch_add, Shape::flow},
    Test{"swap", Api::uct, Verb::swap, Shape::flow},
    Test{"cswap", Api::uct, Verb::compare_swap, Shape::flow},
};

constexpr std::uint64_t most_pieces = 65536;
constexpr std::uint64_t most_outstanding = 65536;
constexpr std::uint64_t most_threads = 256;
constexpr std::uint64_t most_bytes = std::uint64_t{1} << 46U;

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

/// The limit keeps sums and products of sizes from overflowing.
std::uint64_t bounded_size(std::string_view text) {
  const std::uint64_t size = parse_size(text);
  if (size > most_bytes) {
    throw make_error(errc::too_large, "{} is more than any host has of memory", format_size(size));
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
    pieces.insert(pieces.end(), count, bounded_size(item.substr(0, colon)));
    if (pieces.size() > most_pieces)
      throw make_error(errc::invalid_argument, "a message has at most {} pieces", most_pieces);
  }
  if (pieces.empty()) throw Error(errc::invalid_argument, "it names no size");
  return pieces;
}

void read_layout(Spec& spec, const std::string& text) {
  const std::vector<std::string> of_uct{"short", "shortiov", "bcopy", "zcopy"};
  if (!text.starts_with("contig") && !text.starts_with("iov")) {
    std::vector<std::string> all = of_uct;
    all.insert(all.end(), {"contig", "iov"});
    spec.layout = static_cast<Spec::Layout>(one_of(text, all));
    return;
  }
  const auto [send, receive] = two_of(text, {"contig", "iov"}, 0);
  spec.send_iov = send == 1;
  spec.receive_iov = receive == 1;
}

void read_flag(Spec& spec, const std::string& flag, const std::string& text) {
  if (flag == "-s") spec.pieces = parse_pieces(text);
  if (flag == "-i") spec.stride = bounded_size(text);
  if (flag == "-n") spec.iterations = count_up_to(text);
  if (flag == "-w") spec.warm_up = parse_count(text);
  if (flag == "-O") spec.window = count_up_to(text, most_outstanding);
  if (flag == "-W") spec.flow_window = count_up_to(text);
  if (flag == "-H") spec.header_size = bounded_size(text);
  if (flag == "-T") spec.threads = static_cast<unsigned>(count_up_to(text, most_threads));
  if (flag == "-D") read_layout(spec, text);
  if (flag == "-E") spec.sleeps = one_of(text, {"poll", "sleep"}) == 1;
  if (flag == "-r") spec.stream_data = one_of(text, {"recv", "recv_data"}) == 1;
  if (flag == "-x") spec.transport = text;
  if (flag == "-d") spec.device = text;
  if (flag == "--blocks") spec.blocks = count_up_to(text);
  if (flag == "--memory") spec.heap = one_of(text, {"allocate", "heap"}) == 1;
  if (flag == "--path") parse_path(text);
  if (flag == "-e") {
    spec.error_handling =
        static_cast<ucp::ErrorHandling>(one_of(text, {"none", "peer", "failover"}));
  } else if (flag == "-A" && text != "thread") {
    spec.async_mode =
        static_cast<Spec::AsyncMode>(one_of(text, {"thread_spinlock", "thread_mutex", "signal"}));
  } else if (flag == "-M") {
    spec.thread_mode =
        static_cast<ucp::ThreadMode>(one_of(text, {"single", "serialized", "multi"}));
  } else if (flag == "-m") {
    // In the order of MemoryType, after `detect`.
    const auto [send, receive] =
        two_of(text, {"host", "cuda", "cuda-managed", "rocm", "rocm-managed"});
    spec.send_memory = static_cast<ucp::MemoryType>(send + 1);
    spec.receive_memory = static_cast<ucp::MemoryType>(receive + 1);
  }
}

const Test& find_test(const Flags& flags) {
  const auto named = flags.find("-t");
  if (named == flags.end())
    throw make_error(errc::invalid_argument, "name a test with -t; the tests are {}", test_names());
  const bool prefers_uct = flags.contains("-x") || flags.contains("-d");
  const Test* found = nullptr;
  for (const Test& test : all_tests) {
    if (test.name == named->second && (found == nullptr || prefers_uct)) found = &test;
  }
  if (found != nullptr) return *found;
  throw make_error(errc::invalid_argument, "{} is not a test; the tests are {}",
                   quote(named->second), test_names());
}

/// Returns whether one of ucx_perftest's flags has any effect on this test.
bool takes(const Spec& spec, const std::string& flag, const std::string& text) {
  const Test& test = *spec.test;
  const auto among = [&](std::string_view letters) {
    return flag.size() == 2 && letters.find(flag[1]) != std::string_view::npos;
  };
  if (test.api == Api::node) return !among("OMDEixdWHAoBzUCrIy");
  if (flag == "-D") return (test.api == Api::ucp) == (text[0] == 'c' || text[0] == 'i');
  if (flag == "-H") return test.verb == Verb::active;
  if (flag == "-o") return !test.is_message();
  if (test.api == Api::uct) return flag == "-W" ? test.verb == Verb::active : !among("MEezUCrIy");
  if (among("UC")) return test.verb <= Verb::tag_sync;
  if (flag == "-r") return test.verb == Verb::stream;
  if (flag == "-y") return test.verb == Verb::active;
  if (flag == "-z") return !test.is_atomic();
  return !among("xdWA");
}

}  // namespace

std::span<const Test> tests() { return all_tests; }

std::span<const LackingFlag> lacking_flags() {
  static constexpr std::array<LackingFlag, 8> all{{{"-g,--daemon-local", "daemon"},
                                                   {"-G,--daemon-remote", "daemon"},
                                                   {"-a", "GPU kernels"},
                                                   {"-L", "GPU kernels"},
                                                   {"-F", "GPU kernels"},
                                                   {"-Y", "GPU kernels"},
                                                   {"-K", "set-up by MAD"},
                                                   {"-P", "set-up by MPI"}}};
  return all;
}

std::string test_names() {
  std::vector<std::string> names;
  for (const Test& test : all_tests) {
    if (std::ranges::count(names, test.name) == 0) names.emplace_back(test.name);
  }
  return join(names);
}

Spec::Spec(Flags typed)
    : flags(std::move(typed)),
      test(&find_test(flags)),
      window(test->window),
      header_size(test->api == Api::uct ? 8 : 0),
      one_sided(flags.contains("-o") && !test->is_message()),
      on_demand(flags.contains("-B")),
      verify_each(flags.contains("--verify")),
      quiet(flags.contains("-q")),
      wakeup(flags.contains("-I")),
      preregistered(flags.contains("-z")),
      any_tag(flags.contains("-C")),
      unexpected(flags.contains("-U")),
      copies_eager(flags.contains("-y")) {
  for (const auto& [flag, text] : flags) {
    try {
      read_flag(*this, flag, text);
    } catch (const Error& error) {
      throw make_error(error.code(), "{}: {}", flag, error.what());
    }
  }
  size = std::accumulate(pieces.begin(), pieces.end(), std::uint64_t{0});
  if (!iterations && !on_node() && !verify_each && !flags.contains("--sweep"))
    iterations = 1'000'000;
}

std::vector<std::string> Spec::ignored_flags() const {
  std::vector<std::string> ignored;
  for (const auto& [flag, text] : flags) {
    if (!takes(*this, flag, text)) ignored.push_back(flag == "-D" ? "-D " + text : flag);
  }
  return ignored;
}

void Spec::check() const {
  const auto refuse = [&](bool wrong, std::string_view why) {
    if (wrong) throw make_error(errc::invalid_argument, "{} {}", test->name, why);
  };
  for (const LackingFlag& lacking : lacking_flags()) {
    if (flags.contains(std::string(lacking.names.substr(0, 2)))) {
      throw make_error(errc::invalid_argument,
                       "{} is for ucx_perftest's {}, which farpoint perf lacks",
                       lacking.names.substr(0, 2), lacking.purpose);
    }
  }
  if (on_node()) {
    const std::vector<std::string> ignored = ignored_flags();
    refuse(!ignored.empty(),
           fmt::format("does not take {} as a test of a node{}", join(ignored),
                       test->verb == Verb::put ? "" : "; -x chooses UCT's test of that name"));
    refuse(pieces.size() > 1, "takes one size; give --blocks for several");
    refuse(flags.contains("-e") && error_handling != ucp::ErrorHandling::peer,
           "always handles errors as -e peer does");
  }
  for (const char* flag : {"--blocks", "--memory", "--path"}) {
    refuse(
        !on_node() && flags.contains(flag),
        fmt::format("does not take {}, which is for the tests of a node: put, get and fadd", flag));
  }
  refuse(test->api == Api::uct && transport.empty(),
         "runs on UCT, and needs a transport such as -x posix; see `farpoint info`");
  refuse(test->api == Api::uct && threads > 1, "runs on UCT, which takes one thread");
  refuse(test->is_atomic() && size != 4 && size != 8,
         fmt::format("works on 4 or 8 bytes, and -s is {}", size));
  refuse(size == 0 && (!test->is_message() || test->verb == Verb::stream || test->api == Api::uct),
         "needs an -s of at least 1");
  refuse(
      stride != 0 && std::ranges::max(pieces) > stride,
      fmt::format("cannot fit a piece of {} bytes into -i {}", std::ranges::max(pieces), stride));
  refuse(test->api == Api::ucp && (send_iov || receive_iov) && !test->is_message(),
         "cannot use -D iov, since UCP takes lists for messages alone");
  if (in_host_memory()) return;
  const auto managed = [](ucp::MemoryType type) {
    return type == ucp::MemoryType::cuda_managed || type == ucp::MemoryType::rocm_managed;
  };
  refuse(on_node() && test->is_atomic(), "needs -m host");
  refuse(!verifiable() && (test->is_atomic() || test->name == "ucp_put_lat"),
         "cannot read ROCm memory, as it would have to");
  refuse(verify_each && !verifiable(), "cannot check ROCm memory; leave --verify out");
  refuse(on_node() && (heap || managed(send_memory) || managed(receive_memory)),
         "allocates host, cuda or rocm memory, and only the first on the heap");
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
  const std::uint64_t least = two ? bounded_size(text.substr(0, colon)) : 0;
  const std::uint64_t most = two ? bounded_size(text.substr(colon + 1)) : 0;
  if (least == 0 || least > most)
    throw make_error(errc::invalid_argument, "--sweep: write {} like 8:1MiB", quote(text));
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t size = least; size < most; size *= 2) sizes.push_back(size);
  sizes.push_back(most);
  return sizes;
}

}  // namespace farpoint::tools::perf
