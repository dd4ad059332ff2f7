// Failure, closing and lifetimes.

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;
using ucp::CloseMode;
using ucp::ErrorHandling;

MATRIX_TEST("a killed peer fails its endpoint once, and what was pending", "[short]",
            .layer = Layer::thin, .feature = "failure", .except = self_and_gpu_rows) {
  std::vector<std::error_code> errors;
  const ScopedEnv prompt("UCX_UD_TIMEOUT", row.name.starts_with("ud")
                                               ? std::optional<std::string>("3s")
                                               : std::nullopt);
  Session s(row, {.on_error = [&](std::error_code error) { errors.push_back(error); }});
  const Bytes bytes = pattern(8);
  auto unmatched = s.endpoint.send_sync(bytes, 1);
  s.peer().kill();
  s.endpoint.send(bytes, 2);
  REQUIRE(s.until([&] { return !errors.empty(); }));
  REQUIRE(status_of(unmatched).failed());
  REQUIRE(errors == std::vector<std::error_code>{errc::peer_lost});
  REQUIRE(s.endpoint.status() == errc::peer_lost);
  REQUIRE(s.endpoint.put_implicit(bytes, s.base, s.key) == errc::peer_lost);
  REQUIRE(status_of(s.endpoint.close()) == errc::peer_lost);
  REQUIRE(s.endpoint.status() == errc::closed);
}

TEST_CASE("an error handler may drop its endpoint, its key and its worker") {
  Session* session = nullptr;
  Session s(row("tcp"), {.on_error = [&](std::error_code) {
              session->key = {};
              session->endpoint = {};
              session->worker = {};
            }});
  session = &s;
  s.peer().kill();
  REQUIRE(s.until([&] { return !s.worker; }));
}

/// Posts operations that stay pending on a stopped peer: messages, and RMA where that needs the
/// peer. Atomics are posted only if `previous` is given. None of them may be refused.
void post_backlog(Session& s, Counter& counter, Bytes& bytes, std::uint64_t* previous,
                  bool with_puts_and_gets = true) {
  for (int i = 0; i < 4; ++i) {
    counter.posted(s.endpoint.send_active(ask_id, {}, bytes, {ucp::Protocol::rendezvous}, counter));
    if (with_puts_and_gets) {
      counter.posted(s.endpoint.put(bytes, s.base, s.key, {}, counter));
      counter.posted(s.endpoint.get(bytes, s.base, s.key, {}, counter));
    }
    if (previous != nullptr) {
      counter.posted(s.endpoint.fetch({}, s.base, s.key, *previous, counter));
      counter.posted(s.endpoint.apply({}, s.base, s.key, counter));
    }
    counter.posted(s.endpoint.flush(counter));
  }
  REQUIRE(counter.failed == 0);
  REQUIRE(counter.pending >= 4);
}

MATRIX_TEST("a forced close or a drop ends every pending operation on a stopped peer", "[short]",
            .layer = Layer::thin, .feature = "failure", .except = self_and_gpu_rows) {
  Counter counter;
  Bytes bytes(30'000);
  std::uint64_t previous = 0;
  bool reported = false;
  // With error handling, atomics need PROTO_ENABLE=n from UCX 1.16, which on 1.22 has no put or
  // get.
  const bool with_atomics = ucx_older_than(16) || GENERATE(true, false);
  const bool with_puts_and_gets = !on_ucx_1_22() || !with_atomics;
  Session s(row, {.on_error = [&](std::error_code) { reported = true; },
                  .overrides = with_atomics ? atomics_with_error_handling() : ucp::Config()});
  s.peer().stop();
  post_backlog(s, counter, bytes, with_atomics ? &previous : nullptr, with_puts_and_gets);
  if (GENERATE(true, false)) {
    Counter closing;
    closing.posted(s.endpoint.close(CloseMode::force, closing));
    REQUIRE(s.until([&] { return closing.pending == 0; }));
    REQUIRE(closing.failed == 0);
    REQUIRE(s.endpoint.flush().status() == errc::closed);
    REQUIRE(s.endpoint.close().status().ok());
  } else {
    s.key = {};
    s.endpoint = {};
  }
  REQUIRE(s.until([&] { return counter.pending == 0; }));
  REQUIRE(counter.failed >= 4);
  REQUIRE_FALSE(reported);
}

MATRIX_TEST("a forced close ends atomics that wait for the connection", "", .layer = Layer::thin,
            .feature = "failure", .rows = "shm,tcp") {
  Counter counter;
  std::uint64_t previous = 0;
  Session s(row, {.overrides = atomics_with_error_handling()});
  s.peer().stop();
  const ucp::Endpoint fresh(s.worker, s.address);
  const ucp::RemoteKey key = fresh.unpack(s.packed_key);
  fresh.send_sync({}, 1);  // On shared memory, this starts a wire-up.
  for (int i = 0; i < 4; ++i) {
    counter.posted(fresh.fetch({}, s.base, key, previous, counter));
    counter.posted(fresh.apply({}, s.base, key, counter));
  }
  REQUIRE(counter.failed == 0);
  REQUIRE(counter.pending >= 4);
  fresh.close(CloseMode::force);
  REQUIRE(s.until([&] { return counter.pending == 0; }));
  REQUIRE(counter.failed >= 4);
}

MATRIX_TEST("a forced close ends a flush at any step of the wire-up", "[short]",
            .layer = Layer::thin, .feature = "failure", .rows = "tcp") {
  const ucp::Context context(context_options(row));
  bool connected = false;
  for (int steps = 0; !connected; ++steps) {
    REQUIRE(steps < 200);
    const ucp::Worker worker(context);
    const ucp::Worker peer(context);
    const ucp::Endpoint endpoint(worker, peer.address());
    endpoint.send_sync({}, 1);
    auto flush = endpoint.flush();
    for (int step = 0; step < steps; ++step) {
      peer.wait(std::chrono::milliseconds(1));
      peer.progress();
      worker.progress();
    }
    connected = flush.done();
    endpoint.close(CloseMode::force);
    REQUIRE(progress_until(worker, [&] { return flush.done(); }));
  }
}

MATRIX_TEST("without error handling there is no forced close, and the worker's end cancels", "",
            .layer = Layer::thin, .feature = "failure", .except = self_and_gpu_rows) {
  Counter counter;
  Bytes bytes(30'000);
  std::uint64_t previous = 0;
  std::error_code received;
  Session s(row, {.errors = ErrorHandling::none});
  s.peer().stop();
  // UCX 1.22 aborts if its worker ends while an atomic waits for room, as it does here on ud.
  const bool aborts = row.name.starts_with("ud") && on_ucx_1_22();
  post_backlog(s, counter, bytes, aborts ? nullptr : &previous);
  s.worker.recv(bytes, 5).then([&](std::error_code error, ucp::TagInfo) { received = error; });
  REQUIRE(s.endpoint.close(CloseMode::force).status() == errc::unsupported);
  REQUIRE(s.endpoint.status().ok());
  s.worker = {};
  s.endpoint = {};
  s.key = {};
  REQUIRE(counter.pending == 0);
  REQUIRE(counter.failed >= 4);
  REQUIRE(received == errc::cancelled);
  s.peer().kill();  // Without error handling, UCX may abort when it answers a worker that is gone.
}

MATRIX_TEST("a graceful close delivers what was posted", "", .layer = Layer::thin,
            .feature = "close", .except = gpu_rows) {
  Session s(row, {.errors = GENERATE(ErrorHandling::peer, ErrorHandling::none)});
  const Bytes sent = pattern(region_size);
  REQUIRE_FALSE(s.endpoint.put_implicit(sent, s.base, s.key).failed());
  finish(s.endpoint.close());
  REQUIRE(s.endpoint.native() == nullptr);
  REQUIRE((s.region(0, sent.size()) == sent));
}

MATRIX_TEST("the self transport refuses error handling and sleeping, and says which", "",
            .layer = Layer::thin, .feature = "failure", .rows = "self") {
  auto options = context_options(row);
  const auto refusal = [&](ErrorHandling errors) {
    const ucp::Worker worker{ucp::Context(options)};
    const auto connect = [&] { ucp::Endpoint(worker, worker.address(), {errors}); };
    REQUIRE(error_of(connect) == errc::unreachable);
    return message_of(connect);
  };
  REQUIRE_THAT(refusal(ErrorHandling::peer), contains("ErrorHandling::none"));
  options.features.wakeup = true;
  REQUIRE_THAT(refusal(ErrorHandling::none), contains("wakeup"));
  ucx_cannot("it has no error handling and no wake-up on this transport");
}

TEST_CASE("every order of destruction is safe, with operations pending") {
  std::array<std::size_t, 5> order{};
  std::iota(order.begin(), order.end(), 0);
  const auto options = context_options(row("self"));
  Bytes bytes(16);
  do {
    ucp::Context context(options);
    ucp::Worker worker(context);
    ucp::Memory memory(context, bytes);
    ucp::Endpoint endpoint(worker, worker.address(), {.error_handling = ErrorHandling::none});
    ucp::RemoteKey key = endpoint.unpack(memory.pack());
    auto request = worker.recv(bytes, 1);
    std::error_code ended;
    endpoint.send_sync(bytes, 2).then([&](std::error_code error) { ended = error; });
    const std::array<std::function<void()>, 5> drops{[&] { context = {}, memory = {}; },
                                                     [&] { worker = {}; }, [&] { endpoint = {}; },
                                                     [&] { key = {}; }, [&] { request = {}; }};
    for (const std::size_t next : order) drops.at(next)();
    REQUIRE(ended == errc::cancelled);
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("an empty handle says that it is closed") {
  const ucp::Worker worker;
  const ucp::Endpoint endpoint;
  REQUIRE(worker.progress() == 0);
  REQUIRE(endpoint.send({}, 0).status() == errc::closed);
  REQUIRE(error_of([&] { worker.flush().wait(); }) == errc::closed);
  REQUIRE(error_of([&] { worker.address(); }) == errc::closed);
  REQUIRE(error_of([] { const ucp::Worker orphan{ucp::Context()}; }) == errc::closed);
  REQUIRE(error_of([] { ucp::Memory().pack(); }) == errc::closed);
}

MATRIX_TEST("failover is an error handling mode from UCX 1.21, and is refused before", "",
            .layer = Layer::thin, .feature = "failure", .rows = "tcp") {
  const ucp::Context context(context_options(row));
  const ucp::Worker worker(context);
  const ucp::Worker target(context, {.progress_thread = true});
  const auto connect = [&] {
    return ucp::Endpoint(worker, target.address(), {.error_handling = ErrorHandling::failover});
  };
  if (ucx_older_than(21)) {
    REQUIRE(error_of(connect) == errc::unsupported);
    REQUIRE_THAT(message_of(connect), contains("needs UCX 1.21") && contains(ucp::version()));
    return;
  }
  std::atomic<std::size_t> heard = 0;
  target.on_active_message(ask_id, [&](ucp::ActiveMessage& message) { heard = message.size(); });
  const ucp::Endpoint endpoint = connect();
  const Bytes bytes = pattern(100);
  finish(endpoint.send_active(ask_id, {}, bytes));
  REQUIRE(progress_until(worker, [&] { return heard == bytes.size(); }));
  INFO("UCX has no tagged messages in this mode");
  REQUIRE(status_of(endpoint.send(bytes, 1)) == errc::unsupported);
  REQUIRE(endpoint.status().ok());
  REQUIRE(status_of(endpoint.close(CloseMode::force)).ok());
}

}  // namespace
}  // namespace farpoint::test
