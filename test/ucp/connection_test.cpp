// Failure, closing, lifetimes and listeners.

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include "support/network.hpp"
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

// Arguments: host and port. Reports how a first message ends, and then what comes back.
TEST_ROLE("ucp.client") {
  const ucp::Worker worker{ucp::Context(context_options(row("tcp")))};
  const auto port = static_cast<std::uint16_t>(std::stoul(args.at(1)));
  const ucp::Endpoint endpoint(worker, ucp::SocketAddress{args.at(0), port});
  Bytes got(5);
  auto greeting = endpoint.recv_stream(got, ucp::Fill::all);
  ROLE_CHECK(progress_until(worker, [&] { return greeting.done(); }));
  if (greeting.status().ok()) {
    finish(endpoint.send_sync(got, 1));
  } else {
    ROLE_CHECK(progress_until(worker, [&] { return endpoint.status().failed(); }));
  }
  parent.send(greeting.status().ok() ? to_text(got) : endpoint.status().error().message());
  ROLE_CHECK(progress_until(worker, [&] { return parent.ready(); }));
}

MATRIX_TEST("a listener accepts and rejects, and its port is free again at once", "[short]",
            .layer = Layer::thin, .feature = "listener", .rows = "tcp") {
  const std::string host = "127.0.0.1";
  const ucp::Worker worker{ucp::Context(context_options(row))};
  std::optional<ucp::ConnectionRequest> waiting;
  const auto hold = [&](ucp::ConnectionRequest request) { waiting = std::move(request); };
  const ucp::Listener listener(worker, {host, 0}, hold);
  const ucp::SocketAddress bound = listener.address();
  REQUIRE(bound.port != 0);
  REQUIRE(error_of([&] { const ucp::Listener twin(worker, bound, hold); }) == errc::name_taken);

  const auto client_hears = [&](const std::function<void(ucp::ConnectionRequest&)>& answer) {
    Peer client("ucp.client", {.args = {host, std::to_string(bound.port)}});
    if (answer) {
      REQUIRE(progress_until(worker, [&] { return waiting.has_value(); }));
      REQUIRE(waiting.value().client().host == host);
      answer(waiting.value());
      waiting.reset();
    }
    REQUIRE(progress_until(worker, [&] { return client.ready(); }));
    std::string heard = client.receive();
    client.finish();
    return heard;
  };
  ucp::Endpoint accepted;
  REQUIRE(client_hears([&](ucp::ConnectionRequest& request) {
            accepted = request.accept();
            finish(accepted.send_stream(to_bytes("hello")));
            Bytes got(5);
            finish(worker.recv(got, 1));
            REQUIRE(accepted.transports() == Strings{"tcp"});
          }) == "hello");
  REQUIRE(client_hears([](ucp::ConnectionRequest& request) { request.reject(); }) == "unreachable");
  REQUIRE(client_hears([](ucp::ConnectionRequest&) {}) == "unreachable");
  REQUIRE(client_hears([&](ucp::ConnectionRequest& request) {
            listener.close();
            REQUIRE(error_of([&] { request.accept(); }) == errc::closed);
          }) == "unreachable");
  REQUIRE(ucp::Listener(worker, bound, hold).address().port == bound.port);
  // UCX 1.22 now and then reports a refused connection as one that was reset.
  REQUIRE_THAT(client_hears({}), Catch::Equals("unreachable") || Catch::Equals("peer_lost"));
}

MATRIX_TEST("a client connects from the address that it names, if an interface has it", "",
            .layer = Layer::thin, .feature = "listener", .rows = "tcp") {
  const ucp::Worker worker(ucp::Context(context_options(row)), {.client_id = 42});
  std::optional<ucp::ConnectionRequest> waiting;
  const ucp::Listener listener(worker, {"127.0.0.1", 0}, [&](ucp::ConnectionRequest request) {
    waiting = std::move(request);
  });
  const auto connect = [&](const ucp::SocketAddress& from) {
    return ucp::Endpoint(worker, listener.address(),
                         {.local_address = from, .send_client_id = true});
  };
  REQUIRE_THAT(message_of([&] { connect({"127.0.0.2", 0}); }), contains("no interface has"));
  REQUIRE(error_of([&] { connect({"", 0}); }) == errc::not_found);

  const ucp::SocketAddress from{"127.0.0.1", free_port()};
  const ucp::Endpoint client = connect(from);
  REQUIRE(progress_until(worker, [&] { return waiting.has_value(); }));
  CHECK(waiting.value().client().port == from.port);
  CHECK(waiting.value().client_id() == 42);
}

// Arguments: the row, an address of its device, and UCX's name for that address's family.
TEST_ROLE("ucp.both-ends") {
  const Row chosen = row(args.at(0));
  auto options = context_options(chosen);
  options.overrides["TCP_AF_PRIO"] = args.at(2);
  const ucp::Context context(options);
  const ucp::Worker server(context, {.progress_thread = true});
  ucp::Endpoint accepted;
  Bytes got(5);
  std::atomic<bool> heard = false;
  const ucp::Listener listener(server, {args.at(1), 0}, [&](ucp::ConnectionRequest request) {
    ROLE_CHECK(request.client().host == args.at(1));
    accepted = request.accept();
    server.recv(got, 1).then([&](std::error_code error, ucp::TagInfo) { heard = !error; });
  });
  const ucp::Endpoint client(ucp::Worker(context), listener.address());
  finish(client.send_sync(to_bytes("hello"), 1));
  ROLE_CHECK(eventually([&] { return heard.load(); }) && to_text(got) == "hello");
  ROLE_CHECK(chosen.expects(client.transports().at(0)));
}

MATRIX_TEST("a listener serves IPv6 once tcp is told to, and says so before", "",
            .layer = Layer::thin, .feature = "listener", .rows = "tcp") {
  const ucp::Worker worker{ucp::Context(context_options(row))};
  const ucp::SocketAddress address{"::1", 0};
  const auto listen = [&] { ucp::Listener(worker, address, [](ucp::ConnectionRequest) {}); };
  REQUIRE(error_of(listen) == errc::unsupported);
  REQUIRE_THAT(message_of([&] { ucp::Endpoint(worker, address); }),
               contains("TCP_AF_PRIO to inet6"));

  const Netns net;  // UCX's tcp transport passes over ::1.
  net.run({"ip", "address", "add", "2001:db8::1/64", "dev", "lo", "nodad"});
  Peer("ucp.both-ends", {.args = {row.name, "2001:db8::1", "inet6"}, .prefix = net.prefix()})
      .finish();
}

TEST_CASE("a listener on an RDMA device's address gives an rc endpoint", "[.guest]") {
  REQUIRE_NOTHROW(Peer("ucp.both-ends", {.args = {"rc_v", "198.51.100.1", "inet"}}).finish());
}

}  // namespace
}  // namespace farpoint::test
