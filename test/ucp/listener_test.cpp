// Connections through a Listener.

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <random>
#include <thread>

#include "support/network.hpp"
#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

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

MATRIX_TEST("a request is accepted on another worker of the context, and on no other", "[short]",
            .layer = Layer::thin, .feature = "listener", .rows = "tcp") {
  const ucp::Context context(context_options(row));
  ucp::Worker listening(context);
  const ucp::Worker serving(context);
  std::optional<ucp::ConnectionRequest> waiting;
  ucp::Listener listener(listening, {"127.0.0.1", 0},
                         [&](ucp::ConnectionRequest request) { waiting = std::move(request); });
  Peer client("ucp.client", {.args = {"127.0.0.1", std::to_string(listener.address().port)}});
  REQUIRE(progress_until(listening, [&] { return waiting.has_value(); }));
  ucp::ConnectionRequest& request = waiting.value();

  const ucp::Worker stranger{ucp::Context(context_options(row))};
  REQUIRE(error_of([&] { request.accept_on(stranger); }) == errc::invalid_argument);
  const ucp::Endpoint accepted = request.accept_on(serving);
  REQUIRE(error_of([&] { request.accept_on(serving); }) == errc::closed);
  listener = {};
  listening = {};
  finish(accepted.send_stream(to_bytes("hello")));
  Bytes got(5);
  finish(serving.recv(got, 1));
  REQUIRE(progress_until(serving, [&] { return client.ready(); }));
  REQUIRE(client.receive() == "hello");
  client.finish();
}

// The listener's address is that of eth0, which only the client's context has.
TEST_ROLE("ucp.other-device") {
  auto options = context_options(row("tcp"));
  const ucp::Worker server{ucp::Context(options)};
  std::optional<ucp::ConnectionRequest> waiting;
  const ucp::Listener listener(server, {"198.51.100.1", 0}, [&](ucp::ConnectionRequest request) {
    waiting = std::move(request);
  });
  options.overrides["NET_DEVICES"] = "eth0";
  const ucp::Endpoint client(ucp::Worker(ucp::Context(options), {.progress_thread = true}),
                             listener.address());
  ROLE_CHECK(progress_until(server, [&] { return waiting.has_value(); }));
  parent.send(message_of([&] { waiting.value().accept(); }));
  ROLE_CHECK(progress_until(server, [&] { return client.status().failed(); }));
}

TEST_CASE("a client fails if it is accepted on a device that the context lacks", "[short]") {
  const Netns here;
  const Netns elsewhere;
  wire(here, "198.51.100.1/24", elsewhere, "198.51.100.2/24");
  Peer both("ucp.other-device", {.prefix = here.prefix()});
  CHECK_THAT(both.receive(), contains("cannot accept") && contains("eth0"));
  both.finish();
}

// This makes a use of freed memory crash. The many clients that vanish would fill the log.
const Strings scrambled_heap{"FARPOINT_LOG=error", "MALLOC_PERTURB_=85",
                             "GLIBC_TUNABLES=glibc.malloc.tcache_count=0"};

// A client opens its socket at once, and sends its request only when its worker is progressed.
TEST_ROLE("ucp.late-request") {
  const ucp::Context context(context_options(row("tcp")));
  const ucp::Worker server(context);
  const ucp::Worker slow(context);
  const ucp::Worker prompt(context, {.progress_thread = true});
  int requests = 0;
  const ucp::Listener listener(server, {"127.0.0.1", 0},
                               [&](ucp::ConnectionRequest) { ++requests; });
  const ucp::Endpoint late(slow, listener.address());
  // The listener takes its sockets in order, so it has the first once it has heard from the second.
  const ucp::Endpoint early(prompt, listener.address());
  ROLE_CHECK(progress_until(server, [&] { return requests == 1; }));
  listener.close();
  ROLE_CHECK(
      progress_until(slow, [&] { return server.progress() == 0 && late.status().failed(); }));
  ROLE_CHECK(requests == 1);
}

TEST_CASE("a client fails if its request is still on its way when the listener closes", "[short]") {
  REQUIRE_NOTHROW(Peer("ucp.late-request", {.env = scrambled_heap}).finish());
}

// UCX 1.13 watches only so many sockets for each worker, and later versions ignore that setting.
TEST_ROLE("ucp.crowded-listener") {
  const ucp::Context context(context_options(row("tcp")));
  const ucp::Worker server(context);
  std::vector<ucp::ConnectionRequest> kept;
  const ucp::Listener listener(server, {"127.0.0.1", 0}, [&](ucp::ConnectionRequest request) {
    kept.push_back(std::move(request));
  });
  const std::array workers{ucp::Worker(context), ucp::Worker(context), ucp::Worker(context)};
  std::vector<ucp::Endpoint> clients(24);
  for (std::size_t i = 0; i < clients.size(); ++i)
    clients[i] = ucp::Endpoint(workers.at(i % workers.size()), listener.address());
  const auto all_failed_or_kept = [&] {
    for (const ucp::Worker& worker : workers) worker.progress();
    const auto failed = [](const ucp::Endpoint& client) { return client.status().failed(); };
    return std::ranges::count_if(clients, failed) + kept.size() == clients.size();
  };
  ROLE_CHECK(progress_until(server, all_failed_or_kept) && !kept.empty());
  listener.close();
  kept.clear();
  ROLE_CHECK(progress_until(server, all_failed_or_kept));
}

// Here the sockets leave the listener's worker one by one, for a worker that becomes full.
TEST_ROLE("ucp.crowded-server") {
  const ucp::Context context(context_options(row("tcp")));
  const ucp::Worker listening(context);
  const ucp::Worker serving(context);
  std::optional<ucp::ConnectionRequest> waiting;
  const ucp::Listener listener(listening, {"127.0.0.1", 0}, [&](ucp::ConnectionRequest request) {
    waiting = std::move(request);
  });
  const std::array workers{ucp::Worker(context), ucp::Worker(context)};
  std::vector<ucp::Endpoint> ends;
  for (std::size_t i = 0; i < 18; ++i) {
    const ucp::Worker& worker = workers.at(i % workers.size());
    const ucp::Endpoint client = ends.emplace_back(worker, listener.address());
    ROLE_CHECK(progress_until(worker, [&] { return listening.progress() == 0 && waiting; }));
    if (error_of([&] { ends.push_back(waiting.value().accept_on(serving)); }))
      ROLE_CHECK(progress_until(worker, [&] { return client.status().failed(); }));
    waiting.reset();
  }
}

TEST_CASE("a listener turns away the clients whose sockets UCX cannot watch", "[short]") {
  Strings settings = scrambled_heap;
  settings.emplace_back("UCX_ASYNC_MAX_EVENTS=16");
  const std::string role = GENERATE("ucp.crowded-listener", "ucp.crowded-server");
  REQUIRE_NOTHROW(Peer(role, {.env = settings}).finish());
}

/// Keeps a few clients connecting to the port until `stop`, and ends each at a random step.
void keep_connecting(const ucp::Context& context, std::uint16_t port, unsigned seed,
                     const std::function<bool()>& stop) {
  std::minstd_rand random(seed);
  const ucp::Worker worker(context);
  std::array<ucp::Endpoint, 4> clients;
  while (!stop()) {
    ucp::Endpoint& client = clients.at(random() % clients.size());
    if (!client || client.status().failed() || random() % 8 == 0) {
      client = {};
      // The port may refuse a client at once.
      std::ignore = error_of([&] {
        client = ucp::Endpoint(worker, ucp::SocketAddress{"127.0.0.1", port});
      });
    }
    if (worker.progress() == 0) worker.wait(std::chrono::microseconds(random() % 100));
  }
}

// Arguments: the port and the seed.
TEST_ROLE("ucp.fickle-clients") {
  const ucp::Context context(context_options(row("tcp")));
  const auto port = static_cast<std::uint16_t>(std::stoul(args.at(0)));
  parent.send("ready");
  keep_connecting(context, port, std::stoul(args.at(1)), [&] { return parent.ready(); });
}

// Arguments: the port, the seed and the number of requests. It answers each in a random way, and
// closes its listener at random moments. Another thread adds clients from this process.
TEST_ROLE("ucp.fickle-listener") {
  const ucp::SocketAddress address{"127.0.0.1", static_cast<std::uint16_t>(std::stoul(args.at(0)))};
  const unsigned seed = std::stoul(args.at(1));
  const ucp::Context context(context_options(row("tcp")));
  const ucp::Worker worker(
      context, {.thread_mode = seed % 2 == 0 ? ucp::ThreadMode::single : ucp::ThreadMode::multi});
  const ucp::Worker other(context);
  const std::jthread clients([&](const std::stop_token& token) {
    keep_connecting(context, address.port, seed, [&] { return token.stop_requested(); });
  });
  std::minstd_rand random(seed);
  std::deque<ucp::ConnectionRequest> kept;
  std::array<ucp::Endpoint, 2> accepted;
  unsigned long requests = 0;
  const auto answer = [&](ucp::ConnectionRequest request) {
    ++requests;
    switch (random() % 6) {
      case 0:
        return kept.push_back(std::move(request));
      case 1:  // The client may be gone.
        return void(error_of([&] { accepted[0] = request.accept(); }));
      case 2:
        return void(error_of([&] { accepted[1] = request.accept_on(other); }));
      default:
        return request.reject();
    }
  };
  while (requests < std::stoul(args.at(2))) {
    const ucp::Listener listener(worker, address, answer);
    const unsigned long enough = requests + random() % 8;
    ROLE_CHECK(progress_until(worker, [&] {
      other.progress();
      if (!kept.empty() && random() % 16 == 0) kept.pop_front();
      return requests >= enough;
    }));
    listener.close();
  }
}

TEST_CASE("a process survives rejecting clients and closing listeners at any moment", "[kills]") {
  const char* const asked = std::getenv("FARPOINT_TEST_REQUESTS");
  const std::string port = std::to_string(free_port());
  const std::string seed = GENERATE("1", "2");
  Peer clients("ucp.fickle-clients", {.args = {port, seed}, .env = scrambled_heap});
  clients.expect("ready");
  Peer listener("ucp.fickle-listener",
                {.args = {port, seed, asked != nullptr ? asked : "200"}, .env = scrambled_heap});
  REQUIRE_NOTHROW(listener.finish());
  REQUIRE_NOTHROW(clients.finish());
}

}  // namespace
}  // namespace farpoint::test
