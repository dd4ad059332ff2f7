// A long queue costs time in proportion to its length, and is worked off a little in each turn.

#include <ctime>
#include <numeric>
#include <random>

#include "support/test.hpp"
#include "transfer/progress/running_clock.hpp"
#include "transfer/simulation.hpp"

namespace farpoint::detail {
namespace {

using Posted = std::shared_ptr<OperationRequest<void>>;

/// A link whose owner has room for one unread notification, and reads none.
struct Backlog {
  using Kind = Operation::Kind;

  Backlog() { set_log_level(LogLevel::error); }
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  ~Backlog() {
    for (const Posted& request : requests) request->observed = true;
    set_log_level(LogLevel::warn);
  }

  Posted post(Kind kind, Duration timeout = Simulation::timeout) {
    const Posted request = requests.emplace_back(
        std::make_shared<OperationRequest<void>>(link->pipeline(), kind, timeout));
    Operation& operation = request->operation();
    if (kind == Kind::notify) operation.set_notification("unread");
    if (kind == Kind::put) operation.set_block({memory.data(), 0, 8}, import);
    link->pipeline().post(operation, request, endpoint);
    return request;
  }
  void post_many(std::size_t count, std::initializer_list<Kind> kinds,
                 Duration timeout = Simulation::timeout) {
    for (std::size_t i = 0; i < count; ++i) {
      for (const Kind kind : kinds) post(kind, timeout);
      if (i % 64 == 0) sim.initiator.loop.run();
    }
  }
  std::size_t ended() const { return std::ranges::count_if(requests, &State::done); }

  std::vector<std::byte> memory = std::vector<std::byte>(8);
  std::vector<Posted> requests;
  Simulation sim{{.inbox_budget = 1}};
  std::shared_ptr<Export> segment = sim.expose("segment", memory);
  std::shared_ptr<Link> link = sim.connect();
  std::shared_ptr<Import> import = sim.open(*link, "segment");
  std::shared_ptr<EndpointState> endpoint = sim.initiator.links.make_endpoint(link);
};

TEST_CASE_METHOD(Backlog, "no turn of the loop ends more than a part of a long queue") {
  constexpr std::size_t count = 8 * TurnBudget::steps;
  SECTION("notifications time out") {
    post_many(count, {Kind::notify});
    sim.settle();
    sim.advance(Simulation::timeout);
  }
  SECTION("the link fails") {
    post_many(count, {Kind::put, Kind::flush});
    sim.cut();
  }
  SECTION("the segment is withdrawn") {
    post_many(count, {Kind::put});
    sim.owner.target.exports.withdraw(*segment);
  }
  SECTION("a fence lifts") {
    post_many(1, {Kind::put, Kind::fence});
    post_many(count, {Kind::flush});
  }
  std::size_t most = 0;
  std::size_t before = ended();
  for (int turn = 0; turn < 1000 && before < requests.size(); ++turn) {
    sim.deliver(Side::owner);
    sim.owner.loop.run();
    sim.deliver(Side::initiator);
    sim.initiator.loop.run();
    const std::size_t now = ended();
    most = std::max(most, now - std::exchange(before, now));
  }
  CHECK(before == requests.size());
  CHECK(most <= 3 * TurnBudget::steps);
}

/// Ten times the work may take ten times the CPU, where quadratic growth would make it a hundred.
/// The margin is for caches, and for a noisy clock.
void check_linear(const std::function<void(std::size_t)>& work) {
  const auto cpu_seconds = [&](std::size_t count) {
    const std::clock_t start = std::clock();
    work(count);
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  const double tenth = cpu_seconds(2000);
  CHECK(cpu_seconds(20'000) < 30 * tenth + 0.1);
}

std::vector<std::uint64_t> shuffled(std::size_t count) {
  std::vector<std::uint64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::shuffle(numbers, std::mt19937(count));
  return numbers;
}

TEST_CASE("ending many operations of one Endpoint takes linear time") {
  using enum Operation::Kind;
  SECTION("notifications and flushes time out") {
    check_linear([](std::size_t count) {
      Backlog backlog;
      backlog.post_many(count, {notify}, 2 * Simulation::timeout);
      backlog.post_many(count, {notify, flush});
      backlog.sim.settle();
      for (int i = 0; i < 2; ++i) {
        backlog.sim.advance(Simulation::timeout);
        backlog.sim.settle();
      }
      CHECK(backlog.ended() == 3 * count);
    });
  }
  SECTION("puts are cancelled in any order") {
    const auto between = GENERATE(put, fence, notify);
    check_linear([&](std::size_t count) {
      Backlog backlog;
      backlog.post_many(count, {put, between});
      for (const std::uint64_t i : shuffled(count)) cancel_request(*backlog.requests[2 * i]);
      backlog.sim.settle();
      CHECK(backlog.ended() >= count);
    });
  }
}

TEST_CASE("matching many messages takes linear time in any order") {
  const std::uint64_t mask = GENERATE(UINT64_MAX, 0xffffffULL);
  const std::string first = GENERATE("receives", "messages", "dropped", "retracted");
  CAPTURE(mask, first);
  check_linear([&](std::size_t count) {
    EventLoop loop;
    Inbox inbox(loop);
    const auto sender = inbox.usage("sender");
    const auto deliver = [&](std::uint64_t tag, std::uint64_t id) {
      inbox.deliver(messages, {.usage = sender, .tag = tag, .payload = {}, .id = id, .link = {}});
    };
    std::vector<std::shared_ptr<Result<Message>>> receives(count);
    for (std::uint64_t tag = 0; tag < count; ++tag) {
      if (first == "messages" || first == "retracted") {
        deliver(tag, first == "retracted" ? tag + 1 : 0);
      } else {
        receives[tag] = inbox.receive(tag, mask, {});
      }
    }
    std::size_t right = 0;
    for (const std::uint64_t tag : shuffled(count)) {
      if (first == "retracted") {
        inbox.retract(0, tag + 1);
        right += inbox.probe(tag, mask) ? 0 : 1;
        continue;
      }
      if (first == "receives") deliver(tag, 0);
      if (first == "messages") receives[tag] = inbox.receive(tag, mask, {});
      if (first == "dropped") receives[tag]->abandon();
      const auto& value = receives[tag]->value;
      right += (first == "dropped" ? receives[tag]->done() : value && value->tag == tag) ? 1 : 0;
    }
    CHECK(right == count);
  });
}

TEST_CASE_METHOD(Backlog, "a publication wakes only the opens that still wait for its name") {
  std::vector<std::string> opened;
  const auto open = [&](const std::string& name) {
    const std::uint64_t id = link->imports().begin(
        name, [&, name](const auto& /*import*/, const auto& /*error*/) { opened.push_back(name); });
    link->imports().ask(id, std::nullopt);
    return id;
  };
  open("first");
  open("second");
  link->imports().forget(open("forgotten"));
  sim.settle();

  sim.expose("forgotten", memory);
  sim.expose("other", memory);
  CHECK_FALSE(sim.deliver(Side::initiator));
  sim.expose("second", memory);
  sim.settle();
  CHECK(opened == std::vector<std::string>{"second"});
  sim.shut_down();
}

TEST_CASE("a message goes to the oldest receive that wants it, whatever their masks") {
  struct Waiting {
    std::uint64_t tag;
    std::uint64_t mask;
    std::shared_ptr<Result<Message>> state;
  };
  std::mt19937 random(1);
  EventLoop loop;
  Inbox inbox(loop);
  const auto sender = inbox.usage("sender");
  // The size of a message names it. The plain lists here are the reference.
  std::vector<std::byte> buffer(4000);
  std::vector<std::pair<std::uint64_t, std::size_t>> unread;
  std::vector<Waiting> waiting;
  std::size_t matches = 0;
  for (std::size_t size = 0; size < buffer.size(); ++size) {
    const std::uint64_t tag = random() % 256;
    if (random() % 4 < (size / 500 % 2 == 0 ? 3U : 1U)) {
      inbox.deliver(messages, {.usage = sender,
                               .tag = tag,
                               .payload = std::string(size, 'x'),
                               .size = size,
                               .link = {}});
      const auto taker = std::ranges::find_if(
          waiting, [&](const Waiting& each) { return ((each.tag ^ tag) & each.mask) == 0; });
      if (taker == waiting.end()) {
        unread.emplace_back(tag, size);
        continue;
      }
      REQUIRE((taker->state->done() && taker->state->value->size == size));
      waiting.erase(taker);
    } else {
      const std::uint64_t mask = random() % 4 == 0 ? UINT64_MAX : random() % 256;
      const auto state = inbox.receive(tag, mask, buffer);
      const auto taken = std::ranges::find_if(
          unread, [&](const auto& each) { return ((each.first ^ tag) & mask) == 0; });
      REQUIRE(state->done() == (taken != unread.end()));
      if (!state->done()) {
        waiting.push_back({tag, mask, state});
        continue;
      }
      REQUIRE(state->value->size == taken->second);
      unread.erase(taken);
    }
    ++matches;
  }
  CHECK(matches > 1000);
}

TEST_CASE("unread peer events are bounded, and still tell who is there") {
  EventLoop loop;
  Inbox inbox(loop);
  const auto deliver = [&](PeerEvent::Kind kind, std::uint64_t incarnation) {
    PeerEvent event;
    event.kind = kind;
    event.peer.incarnation = incarnation;
    inbox.deliver(event);
  };
  for (std::uint64_t peer = 1; peer <= 10'000; ++peer) {
    deliver(PeerEvent::Kind::joined, peer);
    if (peer > 2) deliver(PeerEvent::Kind::left, peer - 2);
  }
  std::set<std::uint64_t> present;
  std::size_t events = 0;
  for (auto next = inbox.next_peer_event(); next->done();
       next = inbox.next_peer_event(), ++events) {
    const std::uint64_t peer = next->value->peer.incarnation;
    const bool joins = next->value->kind == PeerEvent::Kind::joined;
    REQUIRE((joins ? present.insert(peer).second : present.erase(peer) == 1));
  }
  CHECK(present == std::set<std::uint64_t>{9999, 10'000});
  CHECK((4096 <= events && events < 4200));
}

TEST_CASE("the clock of deadlines leaves out a pause, and counts a sleep") {
  using namespace std::chrono_literals;
  RunningClock clock;
  Deadline real(1h);
  const Deadline start = clock.at(real);
  CHECK(clock.at(real += 5ms) == start + 5ms);
  CHECK(clock.at(real += 1min) == start + 5ms + RunningClock::longest_gap);

  const Deadline asleep = clock.at(real);
  const Duration sleep = clock.begin_sleep(8s);
  CHECK(sleep == 2s);
  CHECK(clock.at(real += sleep) == asleep + sleep);
  clock.begin_sleep(8s);
  CHECK(clock.at(real += 1min) == asleep + 2 * sleep + RunningClock::longest_gap);
}

}  // namespace
}  // namespace farpoint::detail
