// Peers that are stopped, asleep, computing or not receiving, and memory withdrawn while in use.

#include <algorithm>
#include <barrier>
#include <cstdio>
#include <random>

#include "faults/faults.hpp"

namespace farpoint::test {
namespace {

// The timeout of operations that are meant to time out.
constexpr Duration brief = 150ms;

VARIANT_TEST("a process that was paused does not blame its peer", "[faults]", .feature = "failure",
             .rows = "shm,tcp", .paths = "carried") {
  Pair pair(variant);
  const Duration timeout = scaled(1s);
  NodeProcess paused(pair.options("paused"));
  paused.open("owner");
  pair.owner.stop();
  paused.run(
      [](ProcessState& state, Duration within) {
        state.requests.push_back(
            state.ep.get(state.buffers.emplace_back(8), state.remote.at(0), {.timeout = within}));
      },
      timeout);
  paused.stop();
  std::this_thread::sleep_for(timeout + 100ms);
  paused.resume();
  CHECK_FALSE(paused.run([](ProcessState& state) { return state.requests[0].wait_for(20ms); }));
  pair.owner.resume();
  CHECK(paused.run([](ProcessState& state) { return outcome(state.requests[0]); }) == ok);
}

VARIANT_TEST("a stopped owner gives timed_out at the deadline, and the buffers are then left alone",
             "[faults][verbs]", .feature = "failure", .except = self_row) {
  Bytes into(MiB);
  std::optional<Pages> source(16 * MiB);
  Pair pair(variant, 17 * MiB);
  pair.fill(1);
  round_trip(pair.ep, pair.data, 8, 1);
  const Endpoint sibling = pair.connect();
  pair.owner.stop();

  const Deadline began = Clock::now();
  Request<> get = pair.ep.get(into, pair.data.at(0));
  Request<> put = sibling.put(source->bytes(), pair.data.at(MiB));
  if (one_sided(variant)) {
    CHECK(outcome(get) == ok);
    CHECK(outcome(put) == ok);
  }
  const Deadline posted = Clock::now();
  const Error error =
      failure(one_sided(variant) ? pair.ep.send(1, bytes_of(began), {.timeout = brief})
                                 : pair.ep.flush({.timeout = brief}));
  CHECK(error.code() == errc::timed_out);
  CHECK(mentions(error, "owner"));
  CHECK(milliseconds(Clock::now() - posted) >= milliseconds(brief));
  if (!one_sided(variant)) {
    CHECK(outcome(get) == errc::timed_out);
    CHECK(outcome(put) == errc::timed_out);
  }
  CHECK(milliseconds(Clock::now() - posted) < milliseconds(brief + scaled(2s)));
  CHECK(sibling.status() == errc::timed_out);
  CHECK(outcome(pair.node.connect("owner", {.timeout = brief})) == errc::timed_out);

  source.reset();
  fill_pattern(into, 2);
  pair.owner.resume();
  pair.reconnect();
  round_trip(pair.ep, pair.data, MiB, 3);
  CHECK(has_pattern(into, 2));
  CHECK(outcome(sibling.flush()) == errc::timed_out);
}

TEST_CASE("an owner learns of a link that ended while it was stopped", "[faults]") {
  const Pages source(16 * MiB);
  Pair pair(tcp_carried(), source.bytes().size());
  pair.owner.stop();
  // The frame that ends the link is stuck behind these bytes, and the user does not connect again.
  REQUIRE(outcome(pair.ep.put(source.bytes(), pair.data.at(0), {.timeout = brief})) ==
          errc::timed_out);
  pair.owner.resume();
  CHECK(pair.withdraw() == ok);
}

VARIANT_TEST("a put that timed out never overwrites its repetition on a new link",
             "[faults][verbs]", .feature = "failure", .except = self_row, .paths = "carried") {
  constexpr std::size_t size = 2 * MiB;
  const Bytes stale = pattern(size, 0);
  Pair pair(variant, size);
  for (std::uint64_t round = 1; round <= 3; ++round) {
    const Bytes fresh = pattern(size, round);
    pair.owner.stop();
    REQUIRE(outcome(pair.ep.put(stale, pair.data.at(0), {.notify = "stale", .timeout = brief})) ==
            errc::timed_out);
    // The owner wakes to find the old link's bytes and the new link's hello both waiting.
    Request<Endpoint> connecting = pair.node.connect("owner");
    CHECK_FALSE(connecting.wait_for(20ms));
    pair.owner.resume();
    pair.ep = result(connecting);
    pair.data = result(pair.ep.open("data"));
    result(pair.ep.put(fresh, pair.data.at(0), {.notify = "fresh"}));
    CHECK(pair.next_notification() == "fresh");
    CHECK(pair.holds(fresh));
  }
}

VARIANT_TEST("memory that is withdrawn under traffic can be reused or unmapped at once",
             "[faults][threads]", .feature = "failure") {
  constexpr std::size_t part = MiB;
  constexpr std::size_t threads = 3;
  Pair pair(variant);
  for (int round = 0; round < 6; ++round) {
    const bool unmaps = round % 2 == 1;
    CAPTURE(round);
    const RemoteSegment target = pair.add("target", threads * part);
    std::atomic<std::size_t> under_way = 0;
    std::atomic<std::size_t> refused = 0;
    const Background users(threads, [&](std::size_t thread, const std::stop_token& stop) {
      const Endpoint ep = pair.connect();
      const RemoteAddress at = target.at(thread * part);
      Bytes local(part);
      const Bytes zeros(part);
      const Error error = thrown([&] {
        for (int turn = 0; !stop.stop_requested(); ++turn) {
          if (thread == 0) result(ep.put(local, at));
          if (thread == 1) result(ep.get(local, at));
          if (thread == 2) result(ep.fetch_add(at, std::uint64_t{1}));
          if (thread == 1) ensure(same(local, zeros), "no get sees the memory's next use");
          if (turn == 0) ++under_way;
        }
      });
      if (error.code() != errc::withdrawn) throw Error(error);
      ++refused;
    });
    REQUIRE(eventually([&] { return under_way == threads; }));

    pair.owner.run(
        [](ProcessState& state, bool unmap) {
          result(state.segments.at("target").withdraw());
          std::memset(state.bytes("target").data(), 0x5A, threads * part);
          if (unmap) state.segments.erase("target");
        },
        unmaps);
    REQUIRE(eventually([&] { return refused == threads; }));
    round_trip(pair.ep, pair.data, 64, round);
    if (!unmaps) CHECK(pair.holds(Bytes(threads * part, std::byte{0x5A}), "target"));
  }
}

VARIANT_TEST("withdrawn memory is held until a stopped importer answers or dies", "[faults][verbs]",
             .feature = "failure", .except = self_and_ud_rows) {
  const bool dies = GENERATE(false, true);
  CAPTURE(dies);
  const Job job(variant);
  const Node node(job.options("owner"));
  std::optional<Pages> pages(4096);
  const std::weak_ptr<void> memory = pages->keep_alive();
  Segment exposed = node.expose("exposed", pages->bytes(), {.keep_alive = pages->keep_alive()});
  pages.reset();
  const Segment own = node.allocate("own", 4096);
  NodeProcess importer(job.options("importer"));
  importer.open("owner", "exposed");
  // A segment whose last handle is dropped is no longer imported.
  importer.run(
      [](ProcessState& state) { state.kept = std::make_shared<RemoteSegment>(state.remote); });
  importer.open("owner", "own");
  round_trip(importer, 4096, 1);
  importer.stop();

  Request<> exposed_withdrawal = exposed.withdraw({.timeout = brief});
  const Error error = failure(own.withdraw({.timeout = brief}));
  CHECK(error.code() == errc::timed_out);
  CHECK(mentions(error, "importer"));
  CHECK(outcome(std::exchange(exposed_withdrawal, {})) == errc::timed_out);
  exposed = {};
  Request<> again = own.withdraw();
  CHECK_FALSE(again.wait_for(20ms));
  CHECK_FALSE(memory.expired());

  if (dies) {
    importer.kill();
  } else {
    importer.resume();
  }
  CHECK(outcome(again) == ok);
  CHECK(eventually([&] { return memory.expired(); }));
  if (!dies) {
    CHECK(importer.run([](ProcessState& state) {
      return outcome(state.ep.put(Bytes(8), state.remote.at(0)));
    }) == errc::withdrawn);
  }
  CHECK(has_pattern(own.bytes(), 1));
}

VARIANT_TEST("a dropped put's failure reaches its own thread, whoever flushes first",
             "[faults][threads]", .feature = "failure") {
  constexpr int rounds = 50;
  Pair pair(variant);
  const RemoteSegment gone = pair.add("gone", 8);
  REQUIRE(pair.withdraw("gone") == ok);
  const Endpoint careless = pair.connect();
  std::barrier step(2);
  int reported = 0;
  int reported_by_node = 0;
  int undisturbed = 0;
  in_parallel(2, [&](std::size_t thread) {
    for (int round = 0; round < rounds; ++round) {
      if (thread == 0) careless.put(bytes_of(round), gone.at(0));
      step.arrive_and_wait();
      if (thread == 1) {
        pair.ep.put(bytes_of(round), pair.data.at(0));
        undisturbed += outcome(pair.ep.flush()) == ok;
        if (round % 2 == 1) reported_by_node += outcome(pair.node.flush()) == errc::withdrawn;
      }
      step.arrive_and_wait();
      if (thread == 0) reported += outcome(careless.flush()) == errc::withdrawn;
    }
  });
  CHECK(reported == rounds);
  CHECK(reported_by_node == rounds / 2);
  CHECK(undisturbed == rounds);
}

/// Calls `post` to send messages that nobody reads, and checks that it blocks at the documented
/// limits: 8 MiB at the receiver and `queued` at the sender. Then `read` must find them all.
template <class Read>
void check_back_pressure(Pair& pair, std::size_t size, std::size_t queued,
                         const std::function<void(std::size_t)>& post, Read read) {
  const std::size_t bound = 8 * MiB / size + queued + 2;
  const std::size_t total = bound + std::min<std::size_t>(bound, 4000);
  const Usage before = usage_of(pair.owner.process().pid());
  std::atomic<std::size_t> posted = 0;
  auto sender = std::async(std::launch::async, [&] {
    for (; posted < total; ++posted) post(posted);
    return outcome(pair.ep.flush());
  });
  CHECK(eventually([&] { return posted >= queued; }));
  CHECK(sender.wait_for(300ms) == std::future_status::timeout);
  CHECK(posted <= bound);
  const Usage growth = usage_of(pair.owner.process().pid()) - before;
  if (!sanitized) CHECK(growth.memory < std::int64_t{28} << 20);

  NodeProcess other(pair.options("other"));
  other.open("owner");
  round_trip(other, 64, 1);
  pair.owner.run(read, total);
  CHECK(sender.get() == ok);
}

VARIANT_TEST("unread notifications are bounded, slow their sender, and are not lost",
             "[faults][threads]", .feature = "failure", .except = self_row, .paths = "first") {
  constexpr std::size_t size = 64 * KiB;
  Pair pair(variant);
  const auto post = [&](std::size_t number) {
    std::string payload = std::to_string(number);
    payload.resize(size, ' ');
    pair.ep.notify(payload);
  };
  check_back_pressure(
      pair, size, 32 * MiB / size, post, [](ProcessState& state, std::size_t total) {
        for (std::size_t number = 0; number < total; ++number) {
          const std::string payload = result(state.node->next_notification()).payload;
          ensure(payload.size() == size && std::stoull(payload) == number, "they arrive in order");
        }
      });
}

VARIANT_TEST("unread messages are bounded, slow their sender, and are not lost",
             "[faults][threads]", .feature = "failure", .rows = "shm,tcp", .paths = "first") {
  const Bytes message = pattern(KiB, 1);
  Pair pair(variant);
  const auto post = [&](std::size_t number) { pair.ep.send(number, message); };
  check_back_pressure(pair, KiB, 65'536, post, [](ProcessState& state, std::size_t total) {
    const Bytes expected = pattern(KiB, 1);
    Bytes into(KiB);
    for (std::size_t number = 0; number < total; ++number) {
      const Message next = result(state.node->recv(TagFilter{.mask = 0}, into));
      ensure(next.tag == number && same(into, expected), "they arrive in order");
    }
  });
}

VARIANT_TEST("a notification never overtakes a large batch", "[faults][threads]",
             .feature = "failure") {
  constexpr std::size_t block = 4096;
  constexpr std::size_t size = 1024 * block;
  Bytes source(size);
  Pair pair(variant, size);
  // Backwards, so that no blocks merge and the owner looks first at what was sent last.
  Batch batch;
  for (std::size_t end = size; end > 0; end -= block) {
    batch.add(std::span(source).subspan(end - block, block), pair.data.at(end - block));
  }
  for (std::uint64_t round = 0; round < 8; ++round) {
    CAPTURE(round);
    fill_pattern(source, round);
    pair.owner.run(
        [](ProcessState& state, std::uint64_t seed) { state.buffers = {pattern(size, seed)}; },
        round);
    auto arrived = pair.owner.start([](ProcessState& state) {
      result(state.node->next_notification());
      return same(state.bytes(), state.buffers.front());
    });
    if (round % 2 == 0) {
      pair.ep.put(batch, {.notify = "with"});
    } else {
      pair.ep.put(batch);
      pair.ep.notify("after");
    }
    CHECK(arrived.get());
    REQUIRE(outcome(pair.ep.flush()) == ok);
  }
}

VARIANT_TEST("an owner is served while it computes", "[faults][threads]", .feature = "failure",
             .except = self_row) {
  Pair pair(variant, MiB + 16);
  const RemoteAddress computing = pair.data.at(MiB);
  auto released = pair.owner.start([](ProcessState& state) {
    auto* const words = reinterpret_cast<std::uint64_t*>(&state.bytes()[MiB]);
    std::atomic_ref(words[0]).store(1);
    const Deadline end = deadline_after(scaled(default_timeout));
    while (Clock::now() < end) {
      if (std::atomic_ref(words[1]).load() != 0) return true;
    }
    return false;
  });
  REQUIRE(eventually([&] { return result(pair.ep.fetch_or(computing, std::uint64_t{0})) == 1; }));
  pair.reconnect();
  round_trip(pair.ep, pair.data, MiB, 1);
  result(pair.ep.swap(pair.data.at(MiB + 8), std::uint64_t{1}));
  CHECK(released.get());
}

VARIANT_TEST("an idle owner uses under 1% of a core", "[faults]", .feature = "failure",
             .except = self_row, .paths = "first") {
  constexpr Duration window = 1s;
  Pair pair(variant, MiB);
  round_trip(pair.ep, pair.data, MiB, 1);
  pair.owner.open("owner");
  pair.owner.run([](ProcessState& state) { result(state.segments.at("data").publish()); });
  const Usage before = usage_of(pair.owner.process().pid());
  std::this_thread::sleep_for(window);
  const Usage spent = usage_of(pair.owner.process().pid()) - before;
  CHECK(milliseconds(spent.cpu) < milliseconds(scaled(window / 100)));
}

VARIANT_TEST("a sleeping owner wakes promptly, and every time", "[faults][threads]",
             .feature = "failure", .except = self_row, .paths = "carried") {
  const std::uint64_t wakeups = env_number("FARPOINT_TEST_WAKEUPS", repeats(4000));
  allow(60s + wakeups * 5ms);
  Pair pair(variant);
  std::uint64_t count = 0;
  const auto wake = [&] {
    const Deadline began = Clock::now();
    ensure(result(pair.ep.fetch_add(pair.data.at(0), std::uint64_t{1})) == count++,
           "each atomic happens once");
    return Clock::now() - began;
  };

  std::vector<Duration> from_sleep(51);
  for (Duration& took : from_sleep) {
    std::this_thread::sleep_for(3ms);
    took = wake();
  }
  std::ranges::sort(from_sleep);
  const Duration median = from_sleep[from_sleep.size() / 2];
  // An emulated NIC takes longer than that by itself.
  if (!variant.emulated()) CHECK(milliseconds(median) < milliseconds(scaled(1ms)));

  // The pauses are spread over the moments at which the owner stops spinning and goes to sleep.
  std::mt19937 random(1);
  Duration slowest{};
  for (std::uint64_t i = 0; i < wakeups; ++i) {
    const Deadline until = Clock::now() + Duration(random() % (8000U << (i % 8)));
    while (Clock::now() < until) std::this_thread::yield();
    slowest = std::max(slowest, wake());
  }
  // After a lost wake-up only one of the owner's timers would wake it, and that would be late.
  CHECK(milliseconds(slowest) < milliseconds(scaled(500ms)));
  std::printf("%s: %s wake-ups, the slowest in %.3f ms; from sleep, a median of %.3f ms\n",
              variant.row.name.c_str(), std::to_string(wakeups).c_str(), milliseconds(slowest),
              milliseconds(median));
}

}  // namespace
}  // namespace farpoint::test
