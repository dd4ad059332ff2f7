// What the children of a process get of its stores and its server.

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "farpoint/rendezvous/server.hpp"
#include "helpers.hpp"

namespace farpoint::test {
namespace {

/// Returns the descriptors that a program would inherit if this process started it now.
std::set<std::string> inheritable() {
  std::set<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (fcntl(std::stoi(entry.path().filename()), F_GETFD) != 0) continue;
    found.insert(std::filesystem::read_symlink(entry, closed));
  }
  return found;
}

TEST_CASE("a program that the process starts inherits no descriptor of a store or a server") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  const StoreHost host(kind);
  const std::set<std::string> before = inheritable();
  // For http, the server's listening and accepted sockets are in this process too.
  std::optional<StoreServer> own;
  if (kind == "http") own.emplace(ServerOptions{.listen = "127.0.0.1:0"});
  const auto store = open_patiently(own ? own->url() : host.url());
  Watch watch(*store, "key");
  CHECK(watch.stays_quiet());
  put(*store, "key", "value", store->grant(long_lease));
  CHECK(watch.result());
  CHECK(inheritable() == before);
}

void in_forked_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const std::string failure = message_of(body);
    std::fputs(failure.c_str(), stderr);
    _exit(failure.empty() ? 0 : 1);
  }
  int status = -1;
  ROLE_CHECK(waitpid(child, &status, 0) == child && status == 0);
}

TEST_ROLE("forking client") {
  auto store = open_patiently(args.at(0));
  const auto lease = store->grant(long_lease);
  parent.send("connected");
  parent.expect("fork");
  in_forked_child([&] {
    ROLE_CHECK(message_of([&] { store->get("key"); }).find("fork") != std::string::npos);
    store.reset();
    put(*open_patiently(args.at(0)), "key", "from the child", lease);
  });
  ROLE_CHECK(get(*store, "key").value == "from the child");
  parent.send("done");
}

TEST_CASE("a forked child opens a store of its own, and leaves the parent's connection alone") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  const Authority authority;
  const StoreHost host(kind, {.authority = &authority});
  Peer client("forking client", {.args = {host.url() + "?cacert=" + authority.cert()}});
  client.expect("connected");
  const auto connections = [&] {
    const std::string statistics = host.control({"INFO", "stats"});
    return std::stoi(statistics.substr(statistics.find(':') + 1));
  };
  const int before = kind == "redis" ? connections() : 0;
  client.send("fork");
  client.expect("done");
  // The child and the count itself have connected, but the parent has not had to again.
  if (kind == "redis") CHECK(connections() == before + 2);
  CHECK_NOTHROW(client.finish());
}

TEST_ROLE("forking server") {
  std::optional<StoreServer> server(std::in_place, ServerOptions{.listen = "127.0.0.1:0"});
  in_forked_child([&] { server.reset(); });
  ROLE_CHECK(!open_store(server->url(), {.timeout = scaled(std::chrono::seconds(5))})->get("key"));
}

TEST_CASE("a forked child that destroys a server does not stop the parent's") {
  require_store("http");
  CHECK_NOTHROW(Peer("forking server").finish());
}

}  // namespace
}  // namespace farpoint::test
