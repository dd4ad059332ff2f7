// Settings, resources, and what loading UCX leaves of the process.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/text.hpp"
#include "farpoint/base/log.hpp"
#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

ucp::ContextOptions tcp_with(const ucp::Config& defaults, const ucp::Config& overrides = {}) {
  ucp::ContextOptions options = context_options(row("tcp"));
  options.defaults = defaults;
  options.overrides.insert(overrides.begin(), overrides.end());
  return options;
}

TEST_CASE("an override beats the environment, which beats a default, and each takes effect") {
  // A header must fit one segment, so its limit shows the size that the transport really has.
  const auto expect = [](const ucp::ContextOptions& options, std::size_t size) {
    const ucp::Context context(options);
    REQUIRE(context.tcp_segments() == ucp::TcpSegments{.tx = size, .rx = 64 << 10});
    const std::size_t header = ucp::Worker(context).max_active_header();
    REQUIRE(header <= size);
    REQUIRE(header > size - 512);
  };
  const ucp::Config tuned{{"TCP_TX_SEG_SIZE", "16k"}};
  expect(tcp_with({}), 8 << 10);
  expect(tcp_with(tuned), 16 << 10);
  const ScopedEnv user("UCX_TCP_TX_SEG_SIZE", "12k");
  expect(tcp_with(tuned), 12 << 10);
  expect(tcp_with(tuned, {{"TCP_TX_SEG_SIZE", "20k"}}), 20 << 10);
}

TEST_CASE("a default yields to the environment under any of its names") {
  const auto connect = [] {
    const ucp::Context context(
        {.overrides = {{"TLS", "posix"}}, .defaults = {{"MM_ERROR_HANDLING", "y"}}});
    const ucp::Worker worker(context);
    const ucp::Endpoint endpoint(worker, ucp::Worker(context).address());
  };
  REQUIRE(message_of(connect).empty());
  const ScopedEnv user("UCX_POSIX_ERROR_HANDLING", "n");
  REQUIRE(error_of(connect) == errc::unreachable);
}

TEST_CASE("a wrong override is refused by name") {
  const auto refusal = [](const ucp::Config& overrides) {
    const auto attempt = [&] { const ucp::Context context(tcp_with({}, overrides)); };
    REQUIRE(error_of(attempt) == errc::invalid_argument);
    return message_of(attempt);
  };
  REQUIRE_THAT(refusal({{"NO_SUCH_THING", "1"}}), contains("NO_SUCH_THING"));
  REQUIRE_THAT(refusal({{"TCP_TX_SEG_SIZE", "wide"}}), contains("wide"));
  REQUIRE_THAT(refusal({{"RNDV_THRESH", "soon"}}), contains("RNDV_THRESH"));
  REQUIRE_THAT(message_of([] {
                 const ucp::Context context({.overrides = {{"TLS", "pigeon"}}});
               }),
               contains("pigeon"));
}

TEST_CASE("an operation whose feature is off is refused") {
  auto options = tcp_with({});
  options.features = {.tag = true};
  const ucp::Worker worker{ucp::Context(options)};
  const ucp::Endpoint endpoint(worker, worker.address());
  REQUIRE(endpoint.send_stream({}).status() == errc::unsupported);
  REQUIRE(endpoint.send_active(1, {}).status() == errc::unsupported);
  REQUIRE(endpoint.put_implicit({}, 0, {}) == errc::unsupported);
  REQUIRE(endpoint.fetch({}, 0, {}).status() == errc::unsupported);
  REQUIRE_THAT(message_of([&] { worker.arm(); }), contains("wakeup"));
  options.features = {};
  REQUIRE(error_of([&] { const ucp::Context context(options); }) == errc::invalid_argument);
}

TEST_CASE("workers of two contexts in one process talk to each other") {
  const ucp::Worker left{ucp::Context(tcp_with({}))};
  const ucp::Worker right(ucp::Context(tcp_with({})), {.progress_thread = true});
  REQUIRE(left.context().native() != right.context().native());
  const ucp::Endpoint endpoint(left, right.address());
  Bytes got(2);
  auto receive = right.recv(got, 1);
  finish(endpoint.send_sync(to_bytes("hi"), 1));
  finish(std::move(receive));
  REQUIRE(to_text(got) == "hi");
  REQUIRE(endpoint.lanes().at(0).device == "lo");
}

TEST_CASE("resources list what UCX has, whatever UCX_TLS says") {
  const ScopedEnv narrow("UCX_TLS", "self");
  const auto found = ucp::refresh_resources();
  REQUIRE(std::ranges::count(found, ucp::Resource{"tcp", "lo"}) == 1);
  REQUIRE(ucp::resources() == found);
  REQUIRE(ucp::version().starts_with("1."));
}

Strings all_variables() {
  Strings variables;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  return variables;
}

struct sigaction action_of(int signal) {
  struct sigaction action {};
  sigaction(signal, nullptr, &action);
  return action;
}

bool hooked_by_ucx(int signal) {
  Dl_info place{};
  return dladdr(reinterpret_cast<void*>(action_of(signal).sa_handler), &place) != 0 &&
         std::string_view(place.dli_fname).find("libucs") != std::string_view::npos;
}

/// How many other threads there are; each must block SIGTERM.
int check_other_threads() {
  int others = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const std::string name = read_file(task.path() / "comm");
    if (name != "async\n" && name != "fp-progress\n") continue;
    const std::string status = read_file(task.path() / "status");
    const auto blocked = std::stoull(status.substr(status.find("SigBlk:") + 7), nullptr, 16);
    ROLE_CHECK(((blocked >> (SIGTERM - 1)) & 1) == 1);
    ++others;
  }
  return others;
}

// Started with SIGHUP ignored.
TEST_ROLE("ucp.host-program") {
  const auto options = tcp_with({{"FENCE_MODE", "weak"},
                                 {"RC_TIMEOUT", "100ms"},
                                 {"UD_VERBS_ETH_DGID_CHECK", "n"},
                                 {"IB_GID_INDEX", "1"},
                                 {"TCP_CONN_NB", "y"},
                                 {"NOT_IN_THIS_UCX", "y"}});
  const Strings variables = all_variables();
  void (*const own)(int) = [](int) {};
  ROLE_CHECK(std::signal(SIGFPE, own) != SIG_ERR);
  const ucp::Worker worker{ucp::Context(options)};
  const ucp::Worker threaded(worker.context(), {.progress_thread = true});

  const ucp::Endpoint endpoint(worker, ucp::Worker(worker.context()).address());
  endpoint.send_sync({}, 1);
  ROLE_CHECK(progress_until(worker, [&] { return endpoint.status().failed(); }));

  for (const int signal : {SIGHUP, SIGILL, SIGSEGV, SIGBUS}) ROLE_CHECK(!hooked_by_ucx(signal));
  ROLE_CHECK(action_of(SIGHUP).sa_handler == SIG_IGN);
  ROLE_CHECK(action_of(SIGFPE).sa_handler == own);
  ROLE_CHECK(eventually([] { return check_other_threads() == 2; }));
  ROLE_CHECK(all_variables() == variables);
}

TEST_CASE("a program keeps its signals and environment, and a dead peer prints nothing") {
  Peer program("ucp.host-program", {.env = {"FARPOINT_LOG", "UCX_LOG_LEVEL"},
                                    .prefix = {"env", "--ignore-signal=HUP"},
                                    .capture = true});
  program.finish();
  REQUIRE(program.out() + program.err() == "");
}

TEST_ROLE("ucp.tuned-by-its-user") {
  const ucp::Worker worker{ucp::Context(tcp_with({}))};
  parent.send_value(hooked_by_ucx(SIGHUP));
}

TEST_CASE("a user who sets UCX's log or signals gets what was asked for") {
  const TempDir dir;
  Peer verbose("ucp.tuned-by-its-user", {.env = {"UCX_LOG_LEVEL=info"}, .capture = true});
  REQUIRE_FALSE(verbose.receive_value<bool>());
  verbose.finish();
  REQUIRE(verbose.out().empty());
  REQUIRE_THAT(verbose.err(), contains("UCX: ") && contains(ucp::version()));

  Peer own("ucp.tuned-by-its-user",
           {.env = {"UCX_LOG_LEVEL=info", "UCX_LOG_FILE=" + dir / "log", "UCX_DEBUG_SIGNO=HUP"},
            .capture = true});
  REQUIRE(own.receive_value<bool>());
  own.finish();
  REQUIRE(own.out() + own.err() == "");
  REQUIRE_THAT(read_file(dir / "log"), contains(ucp::version()));
}

TEST_CASE("the example in the manual moves its bytes") {
  const ucp::Context context({.overrides = {{"TLS", "tcp"}, {"NET_DEVICES", "lo"}}});
  const ucp::Worker target(context, {.progress_thread = true});
  const auto memory = ucp::Memory::allocate(context, 4096);
  const ucp::Worker worker(context);
  const ucp::Endpoint endpoint(worker, target.address());
  const auto key = endpoint.unpack(memory.pack(), {.address = memory.address(), .size = 4096});
  const std::string_view text = "hello";
  finish(endpoint.put(std::as_bytes(std::span(text)), memory.address(), key));
  finish(endpoint.flush());
  REQUIRE(to_text(memory.bytes().first(5)) == text);
}

TEST_CASE("UCX's log goes to Farpoint's") {
  const auto options = tcp_with({});
  auto wrong = options;
  wrong.overrides["NET_DEVICES"] = "lo,no_such_device";
  Strings lines;
  set_log_sink([&](LogLevel, std::string_view line) { lines.emplace_back(line); });
  const std::error_code error = error_of([&] { const ucp::Context context(wrong); });
  set_log_sink({});
  REQUIRE_FALSE(error);
  REQUIRE_THAT(join(lines), contains("UCX: ") && contains("no_such_device"));
}

}  // namespace
}  // namespace farpoint::test
