// Peers that are killed, restarted or disconnected, or that exit.

#include <unistd.h>

#include <array>
#include <random>

#include "faults/faults.hpp"

namespace farpoint::test {
namespace {

VARIANT_TEST("a killed owner fails its own endpoints at once, and harms no other",
             "[faults][threads][verbs]", .feature = "failure", .except = self_row) {
  const bool busy = GENERATE(false, true);
  CAPTURE(busy);
  // The kernel reports a death at once on shm and tcp. On ud it shows only when UCX times out, and
  // on rc when the NIC's retries or a keep-alive fail.
  std::optional<ScopedEnv> ud_timeout;
  if (variant.family == "ud") ud_timeout.emplace("UCX_UD_TIMEOUT", "5s");
  const bool by_kernel = variant.family == "shm" || variant.family == "tcp";
  const Duration notice_limit = scaled(by_kernel ? 100ms : 4s);

  Bytes block = pattern(4 * MiB, 1);
  Pair pair(variant, block.size());
  NodeProcess bystander(pair.options("bystander"));
  bystander.create("data", 4096, {.backing = variant.backing});
  const Endpoint other = result(pair.node.connect("bystander"));
  const RemoteSegment other_data = result(other.open("data"));
  round_trip(pair.ep, pair.data, 4096, 1);

  Request<> unreceived = pair.connect().send(1, block);
  std::atomic<int> transfers = 0;
  std::future<std::error_code> traffic;
  if (busy) {
    traffic = std::async(std::launch::async, [&, ep = pair.connect()] {
      std::error_code code;
      for (const Deadline end = deadline_after(scaled(hang_limit)); !code && Clock::now() < end;) {
        code = outcome(ep.put(block, pair.data.at(0)));
        ++transfers;
      }
      return code;
    });
    REQUIRE(eventually([&] { return transfers > 1; }));
  }

  pair.owner.kill();
  const Deadline died = Clock::now();
  Request<> put = pair.ep.put(bytes_of(died), pair.data.at(0));
  CHECK(outcome(pair.ep.flush()) == errc::peer_lost);
  CHECK(outcome(unreceived) == errc::peer_lost);
  if (busy) CHECK(traffic.get() == errc::peer_lost);
  CHECK(milliseconds(Clock::now() - died) < milliseconds(notice_limit));

  CHECK(outcome(put) == errc::peer_lost);
  CHECK(pair.ep.status() == errc::peer_lost);
  CHECK(outcome(pair.ep.flush()) == errc::peer_lost);
  CHECK(outcome(pair.ep.get(block, pair.data.at(0))) == errc::peer_lost);
  CHECK(outcome(pair.ep.fetch_add(pair.data.at(0), std::uint64_t{1})) == errc::peer_lost);
  CHECK(outcome(pair.ep.open("data")) == errc::peer_lost);
  CHECK(mentions(failure(pair.ep.notify("late")), "owner"));

  CHECK(other.status() == ok);
  CHECK(outcome(other.notify("unharmed")) == ok);
  CHECK(bystander.run([](ProcessState& state) {
    return result(state.node->next_notification()).payload;
  }) == "unharmed");

  // UCX's shared memory has one queue for all senders, and a sender that dies can block it. The
  // docs allow the other direct links to stall then, but only until their deadline.
  const bool may_stall = busy && variant.family == "shm" && variant.path == Path::direct;
  const Duration timeout = scaled(may_stall ? 2s : 30s);
  const Error error = thrown([&] { round_trip(other, other_data, 4096, 2, timeout); });
  INFO(error.what());
  if (may_stall && error.code() == errc::timed_out) {
    CHECK(other.status() == errc::timed_out);
  } else {
    CHECK(error.code() == ok);
    CHECK(bystander.holds(pattern(4096, 2)));
  }
}

VARIANT_TEST("an endpoint that nobody uses learns of its owner's death", "[faults]",
             .feature = "failure", .except = self_and_ud_rows, .paths = "first") {
  Pair pair(variant);
  pair.owner.kill();
  CHECK(eventually([&] { return pair.ep.status() == errc::peer_lost; }));
}

VARIANT_TEST("an owner hears of a killed importer long before its lease ends", "[faults]",
             .feature = "failure", .except = self_and_ud_rows, .paths = "first") {
  const Job job(variant);
  const Node owner(job.options("owner"));
  const Segment segment = owner.allocate("data", 8);
  NodeOptions options = job.options("user");
  options.lease = 1h;
  NodeProcess user(options);
  user.open("owner");
  CHECK(result(owner.next_peer_event()).kind == PeerEvent::Kind::joined);
  user.kill();
  CHECK(result(owner.next_peer_event()).kind == PeerEvent::Kind::lost);
}

VARIANT_TEST("connecting to a killed peer waits for its successor", "[faults][verbs]",
             .feature = "failure", .except = self_and_ud_rows, .paths = "first") {
  Pair pair(variant);
  pair.owner.kill();
  REQUIRE(eventually([&] { return pair.ep.status() == errc::peer_lost; }));
  Request<Endpoint> patient = pair.node.connect("owner");
  const Error error = failure(pair.node.connect("owner", {.timeout = scaled(200ms)}));
  CHECK(mentions(error, "owner"));
  // A closed Unix socket proves a death. Over a network, only the route is known to have failed.
  CHECK(error.code() == (variant.family == "shm" ? errc::peer_lost : errc::unreachable));
  CHECK_FALSE(patient.done());

  NodeProcess successor(pair.options("owner"));
  CHECK(result(patient).peer().pid == successor.process().pid());
}

VARIANT_TEST("senders that are killed mid-message end their receives and leak nothing", "[faults]",
             .feature = "failure", .except = self_and_ud_rows, .paths = "first") {
  constexpr std::size_t size = 16 * MiB;
  const std::size_t kills = env_number("FARPOINT_TEST_KILLS", repeats(200));
  allow(60s + kills * 1s);
  const Job job(variant);
  Bytes into(size);
  const Node node(job.options("owner"));
  const Segment segment = node.allocate("data", 4096);
  NodeProcess bystander(job.options("bystander"));
  bystander.open("owner");

  // The next sender starts while this one is sending.
  const auto start_sender = [&](std::size_t round) {
    return std::async(std::launch::async, [&job, round] {
      return std::make_unique<NodeProcess>(job.options("sender-" + std::to_string(round % 2)));
    });
  };
  auto next = start_sender(0);
  std::mt19937 random(1);
  Usage warm;
  for (std::uint64_t round = 0; round < kills; ++round) {
    CAPTURE(round);
    const std::unique_ptr<NodeProcess> sender = next.get();
    if (round == kills / 10) warm = usage_of(getpid());
    if (round + 1 < kills) next = start_sender(round + 1);
    sender->open("owner");
    sender->run(
        [](ProcessState& state, std::uint64_t tag) {
          static const Pages message(size);
          fill_pattern(message.bytes().last(4096), tag);
          state.requests.push_back(state.ep.send(tag, message.bytes()));
        },
        round);
    REQUIRE(eventually([&] { return node.probe(round).has_value(); }));

    // A stopped sender is certain to die mid-message. The others die at a random point.
    const bool stopped = round % 4 == 0;
    if (stopped) sender->stop();
    Request<Message> receive = node.recv(round, into);
    receive.wait_for(std::chrono::microseconds(random() % 2000));
    sender->kill();
    if (outcome(receive) == ok && !stopped) {
      REQUIRE(has_pattern(std::span(into).last(4096), round));
    } else {
      REQUIRE(receive.status() == errc::peer_lost);
    }

    round_trip(bystander, 4096, round);
    bystander.run([](ProcessState& state) { result(state.ep.notify("alive")); });
    REQUIRE(result(node.next_notification()).sender == "bystander");
  }

  Usage growth;
  const bool bounded = eventually([&] {
    growth = usage_of(getpid()) - warm;
    return growth.descriptors <= 4 &&
           (sanitized || (growth.mappings <= 40 && growth.memory < std::int64_t{24} << 20));
  });
  INFO("the owner grew by " << describe(growth));
  CHECK(bounded);
}

VARIANT_TEST("an owner restarts under 8 threads: old handles write nothing and new ones work",
             "[faults][threads]", .feature = "failure", .except = self_and_ud_rows) {
  constexpr std::size_t threads = 8;
  // Each thread writes the incarnation of the owner that it is connected to into a word of its own.
  // Puts through old handles go to the second half of the words, which must stay zero.
  using Words = std::array<std::uint64_t, 2 * threads>;
  const Job job(variant);
  const Node node(job.options("user"));
  std::optional<NodeProcess> owner;
  std::array<std::atomic<std::uint64_t>, threads> served{};

  const auto use = [&](std::size_t thread, const std::stop_token& stop) {
    Endpoint old_ep;
    std::optional<RemoteSegment> old_data;
    while (!stop.stop_requested()) {
      const Error error = thrown([&] {
        const Endpoint ep = result(node.connect("owner"));
        const RemoteSegment data = result(ep.open("data"));
        const std::uint64_t incarnation = ep.peer().incarnation;
        if (old_data) {
          const RemoteAddress stale = old_data->at(8 * (threads + thread));
          ensure(outcome(old_ep.put(bytes_of(incarnation), stale)) == errc::peer_lost,
                 "an old endpoint fails");
          ensure(outcome(ep.put(bytes_of(incarnation), stale)) == errc::peer_lost,
                 "an old segment fails");
        }
        old_ep = ep;
        old_data = data;
        while (!stop.stop_requested()) {
          result(ep.put(bytes_of(incarnation), result(ep.open("data")).at(8 * thread)));
          result(ep.flush());
          served.at(thread) = incarnation;
          std::this_thread::sleep_for(1ms);
        }
      });
      if (error.code() && error.code() != errc::peer_lost) throw Error(error);
    }
  };
  const Background users(threads, use);

  for (int restart = 0; restart < 4; ++restart) {
    CAPTURE(restart);
    if (owner) owner->kill();
    owner.emplace(job.options("owner"));
    owner->create("data", sizeof(Words), {.backing = variant.backing});
    const std::uint64_t incarnation =
        owner->run([](ProcessState& state) { return state.node->self().incarnation; });
    for (const auto& latest : served) REQUIRE(eventually([&] { return latest == incarnation; }));

    const Endpoint ep = result(node.connect("owner"));
    const RemoteSegment data = job.checked(result(ep.open("data")));
    for (std::size_t word = 0; word < 2 * threads; ++word) {
      std::uint64_t value = 1;
      result(ep.get(writable_bytes_of(value), data.at(8 * word)));
      CHECK(value == (word < threads ? incarnation : 0));
    }
  }
}

/// A segment of the user's own, for the owner to write to.
Segment make_inbox(const Pair& pair) {
  if (pair.variant.backing == Backing::allocated) return pair.node.allocate("inbox", MiB);
  const Pages pages(MiB);
  return pair.node.expose("inbox", pages.bytes(), {.keep_alive = pages.keep_alive()});
}

constexpr std::uint64_t message_count = 1000;

std::size_t message_size(std::uint64_t number) { return number * 37 % 2048; }

void post_messages(ProcessState& state, const Endpoint& ep) {
  for (std::uint64_t number = 0; number < message_count; ++number) {
    ep.send(number, state.buffers.emplace_back(pattern(message_size(number), number)));
  }
}

void read_messages(const Node& node, std::size_t senders) {
  std::map<std::string, std::uint64_t> next;
  Bytes into(2048);
  for (std::size_t i = 0; i < senders * message_count; ++i) {
    const Message message = result(node.recv(TagFilter{.mask = 0}, into));
    ensure(message.tag == next[message.sender]++, "messages arrive once and in order");
    ensure(
        same(std::span(into).first(message.size), pattern(message_size(message.tag), message.tag)),
        "a message arrives whole");
  }
}

VARIANT_TEST("all that was posted before a graceful end arrives, however soon the process exits",
             "[faults]", .feature = "failure", .except = self_row) {
  const bool closes = GENERATE(true, false);
  CAPTURE(closes);
  Pair pair(variant);
  const Segment inbox = make_inbox(pair);
  NodeProcess& sender = pair.owner;
  sender.open("user", "inbox");
  sender.run(
      [](ProcessState& state, bool close) {
        post_messages(state, state.ep);
        state.ep.put(state.buffers.emplace_back(pattern(MiB, 1)), state.remote.at(0),
                     {.notify = "last"});
        if (close) result(state.ep.close());
      },
      closes);
  if (closes) {
    sender.kill();
  } else {
    sender.finish();
    CHECK(eventually([&] { return pair.ep.status() == errc::peer_lost; }));
  }
  read_messages(pair.node, 1);
  CHECK(result(pair.node.next_notification()).payload == "last");
  CHECK(has_pattern(inbox.bytes(), 1));
}

VARIANT_TEST("peers that write to each other exit in any order, with no barrier", "[faults]",
             .feature = "failure", .except = self_row, .paths = "first") {
  constexpr int members = 3;
  const Job job(variant);
  std::deque<NodeProcess> processes;
  for (int member = 0; member < members; ++member) processes.emplace_back(std::nullopt);
  const auto take_part = [](ProcessState& state, const NodeOptions& options) {
    const Node node(options);
    std::vector<Request<>> closes;
    for (int member = 0; member < members; ++member) {
      if (std::to_string(member) == options.name) continue;
      const Endpoint ep = result(node.connect(std::to_string(member)));
      post_messages(state, ep);
      closes.push_back(ep.close());
    }
    read_messages(node, members - 1);
    wait_all(closes);
  };
  CHECK_NOTHROW(in_parallel(members, [&](std::size_t member) {
    processes[member].run(take_part, job.options(std::to_string(member)));
    processes[member].finish();
  }));
}

VARIANT_TEST("disconnect cancels here, gives peer_lost at the peer, and stops the peer's writes",
             "[faults][threads]", .feature = "failure", .except = self_row) {
  const Bytes block(MiB);
  Pair pair(variant);
  const Segment inbox = make_inbox(pair);
  pair.owner.open("user", "inbox");
  auto writer = pair.owner.start([](ProcessState& state) {
    const Bytes bytes = pattern(MiB, 1);
    std::error_code code = outcome(state.ep.put(bytes, state.remote.at(0), {.notify = "begun"}));
    for (const Deadline end = deadline_after(scaled(hang_limit)); !code && Clock::now() < end;) {
      code = outcome(state.ep.put(bytes, state.remote.at(0)));
    }
    return code;
  });
  Request<> unreceived = pair.ep.send(1, block);
  result(pair.node.next_notification());

  REQUIRE(outcome(pair.node.disconnect("owner")) == ok);
  fill_pattern(inbox.bytes(), 2);
  CHECK(outcome(unreceived) == errc::cancelled);
  CHECK(pair.ep.status() == errc::cancelled);
  CHECK(writer.get() == errc::peer_lost);

  pair.reconnect();
  round_trip(pair.ep, pair.data, 64, 3);
  CHECK(has_pattern(inbox.bytes(), 2));
  // Takes the node's lock, since ThreadSanitizer sees no order that passes through another process.
  CHECK_FALSE(pair.node.probe(1).has_value());
  pair.owner.open("user", "inbox");
  round_trip(pair.owner, MiB, 4);
}

}  // namespace
}  // namespace farpoint::test
