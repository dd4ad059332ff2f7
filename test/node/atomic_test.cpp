#include <algorithm>

#include "farpoint/ucp/context.hpp"
#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

/// Runs every atomic on the word at `offset`, whose neighbours hold a pattern.
template <Word T>
void check_atomics(Pair& pair, const RemoteSegment& segment, std::uint64_t offset) {
  CAPTURE(sizeof(T), offset);
  const Endpoint& ep = pair.ep;
  const RemoteAddress at = segment.at(offset);
  pair.fill(1, segment.name());
  Bytes model = pattern(segment.size(), 1);
  T word = 0;
  copy_to(writable_bytes_of(word), 0, std::span(model).subspan(offset, sizeof(T)));
  const auto step = [&](Request<T> request, T after) {
    CHECK(result(request) == word);
    word = after;
    copy_to(model, offset, bytes_of(word));
    CHECK(pair.holds(model, segment.name()));
  };

  const auto a = static_cast<T>(0xF0E1'D2C3'B4A5'9687);
  const auto b = static_cast<T>(0x8FF0'0FF0'8FF0'0FF1);
  step(ep.swap(at, ~T{0}), ~T{0});
  step(ep.fetch_add(at, T{3}), 2);  // Wraps, with no carry into the neighbour.
  step(ep.fetch_add(at, a), a + 2);
  step(ep.fetch_and(at, b), word & b);
  step(ep.fetch_or(at, a), word | a);
  step(ep.fetch_xor(at, b), word ^ b);
  step(ep.compare_swap(at, static_cast<T>(word ^ (T{1} << (8 * sizeof(T) - 1))), a), word);
  step(ep.compare_swap(at, word, b), b);
}

VARIANT_TEST("each atomic gives the earlier value and changes only its own word", "[node][verbs]",
             .feature = "atomics") {
  Pair pair(variant, 64);
  check_atomics<std::uint64_t>(pair, pair.data, 8);
  check_atomics<std::uint64_t>(pair, pair.data, 56);
  check_atomics<std::uint32_t>(pair, pair.data, 16);
  check_atomics<std::uint32_t>(pair, pair.data, 60);
}

/// Draws tickets in bursts, and adds to a second word by compare-and-swap once per burst.
std::vector<std::uint64_t> draw_tickets(const Endpoint& ep, const RemoteSegment& segment,
                                        std::size_t bursts) {
  std::vector<std::uint64_t> tickets;
  std::uint32_t guess = 0;
  for (std::size_t burst = 0; burst < bursts; ++burst) {
    std::vector<Request<std::uint64_t>> requests(16);
    for (auto& request : requests) request = ep.fetch_add(segment.at(0), std::uint64_t{1});
    for (auto& request : requests) tickets.push_back(result(request));
    // A swap fails only when the other process has made progress, so this loop ends.
    for (bool swapped = false; !swapped;) {
      const std::uint32_t found = result(ep.compare_swap(segment.at(8), guess, guess + 1));
      swapped = found == guess;
      guess = swapped ? guess + 1 : found;
    }
  }
  return tickets;
}

/// Draws tickets while a second node, made with `options`, does too. No ticket may be drawn twice.
void check_contention(Pair& pair, const RemoteSegment& segment, const NodeOptions& options) {
  constexpr std::size_t bursts = 50;
  NodeProcess rival(options);
  rival.open(pair.owner_name, segment.name());
  auto theirs =
      rival.start([](ProcessState& state) { return draw_tickets(state.ep, state.remote, bursts); });

  // Keeps drawing for as long as the rival does, however much faster this path is.
  std::vector<std::uint64_t> tickets;
  do {
    const auto more = draw_tickets(pair.ep, segment, 1);
    tickets.insert(tickets.end(), more.begin(), more.end());
  } while (theirs.wait_for(200us) != std::future_status::ready && tickets.size() < 30'000);
  const auto more = theirs.get();
  tickets.insert(tickets.end(), more.begin(), more.end());

  std::ranges::sort(tickets);
  CHECK((std::ranges::adjacent_find(tickets) == tickets.end()));
  CHECK(tickets.back() == tickets.size() - 1);
  CHECK(pair.word(0, segment.name()) == tickets.size());
  CHECK(pair.word(8, segment.name()) == tickets.size() / 16);
}

VARIANT_TEST("atomics from two processes on different paths lose no update", "[node]",
             .feature = "atomics", .except = "self") {
  Pair pair(variant, 64);
  NodeOptions options = pair.options("rival");
  options.path = pair.variant.path == Path::carried ? Path::direct : Path::carried;
  check_contention(pair, pair.data, options);
}

VARIANT_TEST("NIC atomics work on an RDMA rail, and are refused without one or on UCX 1.22",
             "[node][verbs]", .feature = "NIC atomics", .except = "self") {
  Pair pair(variant, 64);
  const bool has_rdma_rail = variant.family == "rc" || variant.family == "dc" ||
                             variant.family == "ugni" || variant.row.name == "shm+ib";
  if (!has_rdma_rail) {
    const Error refusal =
        thrown([&] { pair.owner.create("nic", 64, {.atomics = AtomicAgent::nic}); });
    CHECK(refusal.code() == errc::unsupported);
    CHECK(mentions(refusal, "no rc or dc rail"));
    ucx_cannot("this transport has no atomics in a NIC");
    return;
  }

  const RemoteSegment segment = pair.add("nic", 64, {.atomics = AtomicAgent::nic});
  if (ucp::version() >= "1.16" && ucp::version() < "1.23") {
    const Error refusal = failure(pair.ep.fetch_add(segment.at(32), std::uint64_t{1}));
    CHECK(refusal.code() == errc::unsupported);
    CHECK(mentions(refusal, "an atomic on segment \"nic\""));
    CHECK(pair.holds(Bytes(64), "nic"));
    CHECK(result(pair.ep.fetch_add(pair.data.at(0), std::uint64_t{1})) == 0);
    ucx_cannot("1.16 to 1.22 have no atomics with error handling");
    return;
  }
  check_contention(pair, segment, pair.options("rival"));
  check_atomics<std::uint64_t>(pair, segment, 16);
  check_atomics<std::uint32_t>(pair, segment, 28);
}

}  // namespace
}  // namespace farpoint::test
