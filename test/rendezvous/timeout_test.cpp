// A store's timeout bounds every step of a call, and signals arrive meanwhile.

#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "base/listening.hpp"
#include "farpoint/rendezvous/server.hpp"
#include "helpers.hpp"
#include "named_host.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

bool becomes_readable(const Fd& socket) {
  pollfd watched{socket.get(), POLLIN, 0};
  return eventually([&] { return poll(&watched, 1, 0) == 1; });
}

Fd silent_listener() { return std::move(listen_on(resolve("127.0.0.1", 0, ""), "listen").front()); }

std::string address_of(const Fd& listener) {
  return "127.0.0.1:" + std::to_string(bound_address(listener.get()).port());
}

TEST_CASE(
    "a stopped server gives timed_out in a handshake and a login, and on an open connection") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  const Authority authority;
  StoreHost host(kind, {.password = "sesame", .authority = &authority});
  const std::string url = host.url() + "?cacert=" + authority.cert();
  auto connected = open_store(url, {.timeout = 300ms});
  REQUIRE(eventually([&] { return !error_of([&] { connected->get("key"); }); }));
  auto idle = open_patiently(url);
  CHECK_FALSE(idle->get("key"));

  host.process().stop();
  CHECK(error_of([&] { connected->grant(long_lease); }) == errc::timed_out);
  const auto fresh = open_store(url, {.timeout = 50ms});
  CHECK(error_of([&] { fresh->list(""); }) == errc::timed_out);
  CHECK(error_of([&] { fresh->wait("", 0, deadline_after(10ms), {}); }) == errc::timed_out);
  idle.reset();  // It must not wait for the server to answer its farewell.
}

/// Answers the requests of one client with `page`, each well within the client's timeout. It ends
/// the listing with `last` only after many times that timeout.
void serve_pages(const Fd& listener, const std::string& page, const std::string& last) {
  ROLE_CHECK(becomes_readable(listener));
  const Fd client(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  std::array<char, 65536> request{};
  for (int left = 200; left >= 0 && read(client.get(), request.data(), request.size()) > 0;
       --left) {
    std::this_thread::sleep_for(10ms);
    const std::string& reply = left > 0 ? page : last;
    send(client.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
  }
}

TEST_CASE("the pages of a listing share one timeout") {
  const std::string kind = GENERATE("redis", "etcd");
  CAPTURE(kind);
  require_store(kind);
  const auto http = [](const std::string& body) {
    return "HTTP/1.1 200 OK\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body;
  };
  const std::string page =
      kind == "redis" ? "*1\r\n$2\r\n[k\r\n" : http(R"({"header":{},"kvs":[{}],"more":true})");
  const std::string last = kind == "redis" ? "*1\r\n$0\r\n\r\n" : http(R"({"header":{}})");
  const Fd listener = silent_listener();
  const std::jthread server([&] { serve_pages(listener, page, last); });
  const auto store = open_store(kind + "://" + address_of(listener), {.timeout = 200ms});
  CHECK(error_of([&] { store->list(""); }) == errc::timed_out);
}

/// Checks that a signal reaches this thread while its wait for `url` has got no further than
/// `silent`, and that a stop request then ends the wait.
void check_interruptible(const std::string& url, const Fd& silent) {
  static std::atomic<bool> handled;
  handled = false;
  ROLE_CHECK(std::signal(SIGUSR1, [](int) { handled = true; }) != SIG_ERR);
  std::stop_source stop;
  std::thread sender = start_thread("sender", [&, caller = pthread_self()] {
    ROLE_CHECK(becomes_readable(silent));
    pthread_kill(caller, SIGUSR1);
    ROLE_CHECK(eventually([] { return handled.load(); }));
    stop.request_stop();
  });
  ROLE_CHECK(!open_store(url, {.timeout = 1h})->wait("", 0, Deadline::max(), stop.get_token()));
  sender.join();
}

TEST_ROLE("client of silent servers") {
  const std::string& kind = args.at(0);
  const Fd name_server(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const IpAddress address = resolve("127.0.0.1", 53, "").front();
  ROLE_CHECK(bind(name_server.get(), address.get(), address.size()) == 0);
  const std::string url = kind + "://store.test/job";
  check_interruptible(url, name_server);
  const auto read = [&] { open_store(url, {.timeout = 50ms})->get("key"); };
  ROLE_CHECK(error_of(read) == errc::timed_out);
  ROLE_CHECK(message_of(read).find("no name server answered") != std::string::npos);
  const auto serve = [] { StoreServer({.listen = "store.test:0", .timeout = 50ms}); };
  if (kind == "http") ROLE_CHECK(error_of(serve) == errc::timed_out);

  for (const std::string& scheme : {kind, kind + 's'}) {
    const Fd server = silent_listener();
    check_interruptible(scheme + "://" + address_of(server), server);
  }
}

/// Makes the host ask a name server on its own loopback, and wait for longer than any test lasts.
void use_local_name_server(const NamedHost& host, const TempDir& files) {
  write_file(files / "resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n");
  write_file(files / "nsswitch.conf", "hosts: files dns\n");
  for (const std::string name : {"resolv.conf", "nsswitch.conf"}) {
    host.run({"mount", "--bind", files / name, "/etc/" + name});
  }
}

TEST_CASE("a silent name server or store holds up neither the timeout, a signal nor a stop") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  require_store(kind);
  const TempDir files;
  const NamedHost host("client", "");
  use_local_name_server(host, files);
  Peer client("client of silent servers", {.args = {kind}, .prefix = host.command({})});
  CHECK_NOTHROW(client.finish());
}

TEST_CASE("a store's name is looked up, and an unknown one is named as the cause") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  const TempDir files;
  const NamedHost host("client", "::1 store.test\n127.0.0.1 store.test\n");
  use_local_name_server(host, files);
  const StoreHost server(kind, {.prefix = host.prefix()});
  const auto list = [&](const std::string& name) {
    return run(host.command({build_path("tools/farpoint"), "ls", "--rendezvous",
                             kind + "://" + name + ':' + std::to_string(server.port())}));
  };
  CHECK(list("Store.test").status == 0);
  CHECK_THAT(list("absent.test").err, contains("cannot look up the host \"absent.test\""));
}

}  // namespace
}  // namespace farpoint::test
