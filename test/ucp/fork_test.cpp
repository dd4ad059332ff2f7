// The thin layer in a program that has children.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

/// Two connected workers of this process. A listener needs UCX's own thread, so tcp uses one.
struct WorkerPair {
  explicit WorkerPair(const Row& row)
      : context(context_options(row)), server(context, {.progress_thread = true}), client(context) {
    if (row.name != "tcp") {
      endpoint = ucp::Endpoint(client, server.address());
      return;
    }
    listener = {server, {"127.0.0.1", 0}, [this](auto request) { accepted = request.accept(); }};
    endpoint = ucp::Endpoint(client, listener.address());
  }

  bool talks() const {
    Bytes got(2);
    auto receive = server.recv(got, 1);
    return status_of(endpoint.send_sync(to_bytes("hi"), 1)).ok() && status_of(receive).ok() &&
           to_text(got) == "hi";
  }

  ucp::Context context;
  ucp::Worker server;
  ucp::Worker client;
  ucp::Endpoint accepted;
  ucp::Listener listener;
  ucp::Endpoint endpoint;
};

/// Returns whether `body` ran to its end in a child of this process.
bool in_a_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    const std::string failure = message_of(body);
    std::fputs(failure.c_str(), stderr);
    _exit(failure.empty() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// The argument says how it starts its child.
TEST_ROLE("ucp.parent-of-a-sleeper") {
  const ucp::Worker worker{ucp::Context(context_options(row("tcp")))};
  ucp::Endpoint accepted;
  const ucp::Listener listener(worker, {"127.0.0.1", 0},
                               [&](auto request) { accepted = request.accept(); });
  parent.send_value(listener.address().port);
  parent.send(to_text(worker.address()));
  ROLE_CHECK(progress_until(worker, [&] { return parent.ready(); }));
  pid_t child = 0;
  if (args.at(0) == "fork") {
    child = fork();
    if (child == 0) _exit(static_cast<int>(sleep(600)));
  } else {
    // `popen` and `system` start their child in this way, which runs no fork handlers.
    std::array<std::string, 2> words{"sleep", "600"};
    const std::array<char*, 3> command{words[0].data(), words[1].data(), nullptr};
    ROLE_CHECK(posix_spawnp(&child, "sleep", nullptr, nullptr, command.data(), environ) == 0);
  }
  parent.send_value(child);
  parent.wait_closed();
}

TEST_CASE("a process that dies is lost to its tcp peers, although its child lives") {
  const std::string how = GENERATE("fork", "spawn");
  CAPTURE(how);
  Peer program("ucp.parent-of-a-sleeper", {.args = {how}});
  const ucp::Worker worker{ucp::Context(context_options(row("tcp")))};
  const ucp::SocketAddress port{"127.0.0.1", program.receive_value<std::uint16_t>()};
  const std::array endpoints{ucp::Endpoint(worker, port),
                             ucp::Endpoint(worker, to_bytes(program.receive()))};
  for (const ucp::Endpoint& endpoint : endpoints) {
    finish(endpoint.send({}, 1));
    finish(endpoint.flush());
  }
  program.send("start a child");
  const auto child = program.receive_value<pid_t>();

  // `Peer::kill` would end the child too.
  REQUIRE(kill(program.pid(), SIGKILL) == 0);
  for (const ucp::Endpoint& endpoint : endpoints) {
    REQUIRE(progress_until(worker, [&] { return endpoint.status().failed(); }));
    REQUIRE(endpoint.status().error() == errc::peer_lost);
  }
  REQUIRE(eventually([&] { return !error_of([&] { ucp::Listener(worker, port, [](auto) {}); }); }));
  REQUIRE(kill(child, 0) == 0);
  program.kill();
}

TEST_ROLE("ucp.forks-and-connects") {
  const Row chosen = row(args.at(0));
  const WorkerPair own(chosen);
  ROLE_CHECK(own.talks());
  ROLE_CHECK(in_a_child([&] {
    // The second pair needs UCX's thread to start again, after the first has ended it.
    ROLE_CHECK(WorkerPair(chosen).talks());
    const WorkerPair second(chosen);
    ROLE_CHECK(in_a_child([&] { ROLE_CHECK(WorkerPair(chosen).talks()); }));
    ROLE_CHECK(second.talks());
  }));
  ROLE_CHECK(own.talks());
  ROLE_CHECK(WorkerPair(chosen).talks());
}

MATRIX_TEST("a forked child makes its own workers and connects, and so does its parent", "",
            .layer = Layer::thin, .feature = "tag", .rows = "shm,tcp") {
  Peer program("ucp.forks-and-connects", {.args = {row.name}, .capture = true});
  CHECK(program.wait(3 * default_timeout) == 0);
  REQUIRE(program.out() + program.err() == "");
}

TEST_ROLE("ucp.forks-with-handles") {
  auto pair = std::make_unique<WorkerPair>(row(args.at(0)));
  ROLE_CHECK(pair->talks());
  auto memory = ucp::Memory::allocate(pair->context, 64);
  auto key = pair->endpoint.unpack(memory.pack());
  auto pending = pair->server.recv({}, 2);
  auto dropped = pair->server.recv({}, 3);
  const Bytes word = to_bytes("word");

  ROLE_CHECK(in_a_child([&] {
    const ucp::Endpoint& endpoint = pair->endpoint;
    const std::vector<std::function<void()>> uses{
        [&] { const ucp::Worker worker(pair->context); },
        [&] { ucp::Memory::allocate(pair->context, 64); },
        [&] { pair->server.address(); },
        [&] { pair->server.recv({}, 1).wait(); },
        [&] { pair->server.flush().wait(); },
        [&] { pair->client.signal(); },
        [&] { endpoint.send({}, 1).wait(); },
        [&] { endpoint.send_active(1, {}).wait(); },
        [&] { endpoint.put(word, memory.address(), key).wait(); },
        [&] { endpoint.flush().wait(); },
        [&] { endpoint.close().wait(); },
        [&] { memory.pack(); },
        [&] { key.range(); },
        [&] { pending.wait(patience()); }};
    for (const auto& use : uses) ROLE_CHECK(message_of(use).find("fork") != std::string::npos);
    ROLE_CHECK(endpoint.status() == errc::invalid_argument);
    ROLE_CHECK(pair->server.progress() == 0);
    dropped.cancel();
    dropped = {};
    key = {};
    memory = {};
    pair.reset();
  }));

  ROLE_CHECK(pair->talks());
  finish(pair->endpoint.send({}, 2));
  finish(std::move(pending));
  finish(pair->endpoint.put(word, memory.address(), key));
  finish(pair->endpoint.flush());
  ROLE_CHECK(to_text(memory.bytes().first(4)) == "word");
  if (!pair->listener) return;
  finish(ucp::Endpoint(pair->client, pair->listener.address()).flush());
}

MATRIX_TEST("inherited handles refuse every use in a child, which may destroy them", "",
            .layer = Layer::thin, .feature = "tag", .rows = "shm,tcp") {
  Peer program("ucp.forks-with-handles", {.args = {row.name}, .capture = true});
  CHECK(program.wait(3 * default_timeout) == 0);
  REQUIRE(program.out() + program.err() == "");
}

}  // namespace
}  // namespace farpoint::test
