// One process outlives a series of peers, which are killed during wire-up and traffic over tcp.
// FARPOINT_TEST_KILLS sets the number of kills in each case, and FARPOINT_TEST_KILL_SEED their
// moments. A moment is a count of UCX's socket calls, because the dangerous ones lie between two
// such calls, where a timer would seldom strike.

#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <list>
#include <mutex>
#include <random>
#include <thread>

#include "ucp/compat/imports.hpp"
#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

/// Counts down with each socket call. The call that finds 0 here first runs `at_moment`.
std::atomic<long> calls_left = -1;
std::function<void()> at_moment;

template <auto call, class... Args>
auto counted(Args... args) {
  if (calls_left-- == 0) at_moment();
  return call(args...);
}

void count_socket_calls(std::function<void()> action) {
  at_moment = std::move(action);
  const auto count = [](const char* name, auto* replacement) {
    ROLE_CHECK(ucp::compat::redirect_import("libucs.so", name, replacement));
  };
  count("connect", &counted<::connect, int, const sockaddr*, socklen_t>);
  count("send", &counted<::send, int, const void*, std::size_t, int>);
  count("sendmsg", &counted<::sendmsg, int, const msghdr*, int>);
  count("recv", &counted<::recv, int, void*, std::size_t, int>);
}

/// What a process must know of its peer.
struct Contact {
  std::array<std::byte, 512> address;
  std::array<std::byte, 512> key;
  std::uint64_t base;
  std::uint16_t port;
};

/// Either end of the connections. It keeps random operations going on each of its endpoints.
class Party {
 public:
  /// The arguments are the way of connecting, `server` or `client`, and a seed. `number` tells
  /// the processes that share that seed apart.
  Party(const Strings& args, std::uint64_t number)
      : way_(args.at(0)),
        serves_(args.at(1) == "server"),
        random_((std::stoull(args.at(2)) << 32) + number) {
    worker_.on_active_message(ask_id, [](ucp::ActiveMessage&) {});
    if (!serves_ || way_ != "listener") return;
    listener_ = {worker_, {"127.0.0.1", 0}, [this](ucp::ConnectionRequest request) {
                   add_link([&] { return request.accept(); });
                 }};
  }

  Contact contact() const {
    Contact own{{}, {}, region_.address(), listener_ ? listener_.address().port : std::uint16_t{0}};
    const Bytes address = worker_.address();
    const Bytes key = region_.pack();
    ROLE_CHECK(address.size() <= own.address.size() && key.size() <= own.key.size());
    std::ranges::copy(address, own.address.begin());
    std::ranges::copy(key, own.key.begin());
    return own;
  }

  /// Drops the endpoints to the last peer, and starts to connect to this one.
  void meet(const Contact& peer, ucp::Tag round) {
    links_.clear();
    peer_ = peer;
    round_ = round;
    exchanged_ = false;
    if (way_ == "mutual") {  // Either side's request may arrive before the other makes its own.
      for (auto steps = below(2) * below(32); steps != 0; --steps) step();
    } else if (serves_) {
      return;
    }
    add_link([&] {
      return way_ == "listener" ? ucp::Endpoint(worker_, {"127.0.0.1", peer_.port})
                                : ucp::Endpoint(worker_, peer_.address);
    });
  }

  /// Returns whether there was anything to do.
  bool step() {
    for (Link& link : links_) {
      if (link.endpoint.status().ok() && link.flush.done()) post_batch(link);
    }
    if (auto message = worker_.claim(0, 0)) {
      exchanged_ |= message->info().tag == round_;
      const ucp::Buffer target = below(2) == 0 ? ucp::Buffer(pieces_) : region_.bytes();
      message->recv(target).then([](std::error_code, ucp::TagInfo) {});
    }
    const bool busy = worker_.progress() != 0;
    if (!busy || below(4) == 0) std::this_thread::sleep_for(below(100) * 1us);
    return busy;
  }

  std::size_t below(std::size_t limit) { return random_() % limit; }
  /// Whether a message from this round's peer has arrived, or a flush to it has completed.
  bool exchanged() const { return exchanged_; }
  /// Whether every endpoint has failed, and all its operations have ended.
  bool all_failed() {
    return std::ranges::all_of(links_, [](Link& link) {
      return link.endpoint.status().failed() && link.flush.done() && link.pending.use_count() == 1;
    });
  }

 private:
  /// A transfer of this size fills a socket, so that UCX has to queue what follows.
  static constexpr std::size_t largest = 8 << 20;

  struct Link {
    ucp::Endpoint endpoint;
    ucp::RemoteKey key{};
    ucp::Request<> flush{};
    std::shared_ptr<int> pending = std::make_shared<int>(0);  // Each operation holds a copy.
  };

  void add_link(const std::function<ucp::Endpoint()>& connect) {
    // This throws if the peer is dead already. If it threw for a live one, no exchange would come.
    std::ignore = error_of([&] { links_.push_back({connect()}); });
  }

  void post_batch(Link& link) {
    // A key can be unpacked only once the first flush has completed the wire-up.
    if (link.flush.status().ok()) {
      exchanged_ = true;
      if (!link.key) link.key = link.endpoint.unpack(peer_.key);
    }
    link.endpoint.send({}, round_);
    for (int i = 0; i < 4 && link.key; ++i) post_operation(link);
    link.flush = link.endpoint.flush();
  }

  void post_operation(const Link& link) {
    const std::size_t limit = below(16) == 0 ? largest : below(2) == 0 ? 64 : 40'000;
    const auto bytes = region_.bytes().first(1 + below(limit));
    const ucp::Local local{.memory = below(2) == 0 ? &region_ : nullptr};
    const ucp::Endpoint& endpoint = link.endpoint;
    const auto ended = [held = link.pending](auto...) {};
    switch (below(6)) {
      case 0:
        endpoint.put(bytes, peer_.base, link.key, local).then(ended);
        break;
      case 1:
        endpoint.get(bytes, peer_.base, link.key, local).then(ended);
        break;
      case 2:
        endpoint.fetch({}, peer_.base, link.key).then(ended);
        break;
      case 3:
        endpoint.send(bytes, round_).then(ended);
        break;
      case 4:
        endpoint.send_sync(bytes, round_).then(ended);
        break;
      default:
        endpoint.send_active(ask_id, {}, bytes).then(ended);
    }
  }

  std::string way_;
  bool serves_;
  std::mt19937_64 random_;
  ucp::Context context_{context_options(row("tcp"))};
  ucp::Memory region_ = ucp::Memory::allocate(context_, largest);
  std::array<iovec, 2> pieces_{
      {{region_.bytes().data(), 8}, {region_.bytes().data() + 8, largest - 8}}};
  ucp::Worker worker_{context_};
  ucp::Listener listener_;
  std::list<Link> links_;
  Contact peer_{};
  ucp::Tag round_ = 0;
  bool exchanged_ = false;
};

/// A wire-up takes about half this many socket calls on each side.
constexpr std::size_t moments = 32;

/// In these rounds the count starts only after an exchange, which shows that the survivor works.
bool is_late(ucp::Tag round) { return round % 4 == 0; }

void step_until_killed(Channel& parent, const Strings& args, const Contact& survivor,
                       ucp::Tag round) {
  Party party(args, round + 1);
  // A victim that stops before it is killed leaves bytes unread, so its socket sends a reset.
  count_socket_calls([] { std::this_thread::sleep_for(patience()); });
  parent.send_value(party.contact());
  if (!is_late(round) && party.below(2) == 0) calls_left = static_cast<long>(party.below(moments));
  party.meet(survivor, round);
  for (const Deadline end = deadline_after(patience()); Clock::now() < end;) party.step();
}

// The victims are forked, because the first context of a process can take half a second.
TEST_ROLE("ucp.victims") {
  ROLE_CHECK(ucp::Context(context_options(row("tcp"))));
  const auto survivor = parent.receive_value<Contact>();
  for (auto round = parent.receive_value<ucp::Tag>(); round-- != 0;) {
    parent.expect("start");
    const pid_t victim = fork();
    ROLE_CHECK(victim >= 0);
    if (victim == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      step_until_killed(parent, args, survivor, round);
      _exit(1);
    }
    parent.expect("kill");
    int status = 0;
    ROLE_CHECK(kill(victim, SIGKILL) == 0 && waitpid(victim, &status, 0) == victim);
    ROLE_CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    parent.send("killed");
  }
}

void step_until(Party& party, const std::function<bool()>& done) {
  const Deadline deadline = deadline_after(patience());
  while (!done()) {
    ROLE_CHECK(Clock::now() < deadline);
    party.step();
  }
}

TEST_ROLE("ucp.survivor") {
  std::mutex mutex;  // UCX's own thread makes a listener's socket calls.
  std::atomic<bool> killed = true;
  const auto kill_victim = [&] {
    const std::lock_guard lock(mutex);
    if (killed) return;
    parent.send("kill");
    parent.expect("killed");
    killed = true;
  };
  Party party(args, 0);
  count_socket_calls(kill_victim);
  parent.send_value(party.contact());
  for (auto round = parent.receive_value<ucp::Tag>(); round-- != 0;) {
    const auto victim = parent.receive_value<Contact>();
    killed = false;
    const auto moment = static_cast<long>(party.below(moments));
    if (!is_late(round)) calls_left = moment;
    party.meet(victim, round);
    if (is_late(round)) {
      step_until(party, [&] { return party.exchanged(); });
      calls_left = 4 * moment;
    }
    // The moment never comes if the victim has stopped first.
    for (int idle = 0; !killed && idle < 100;) idle += party.step() ? 0 : 1;
    kill_victim();
    calls_left = -1;
    // Otherwise the next round closes the endpoints by force, perhaps before they have failed.
    if (party.below(4) != 0) step_until(party, [&] { return !party.step() && party.all_failed(); });
    parent.send("survived");
  }
}

std::uint64_t number_from(const char* variable, std::uint64_t fallback) {
  const std::string text = environment(variable);
  return text.empty() ? fallback : std::stoull(text);
}

void outlive_peers(const std::string& way, const std::string& side) {
  const std::uint64_t kills = number_from("FARPOINT_TEST_KILLS", 25);
  const std::uint64_t seed = number_from("FARPOINT_TEST_KILL_SEED", 1);
  // Fresh memory is filled with 0x5a, which UCX takes for the datatype of a list.
  Peer survivor("ucp.survivor",
                {.args = {way, side, std::to_string(seed)}, .env = {"MALLOC_PERTURB_=165"}});
  Peer victims("ucp.victims",
               {.args = {way, side == "server" ? "client" : "server", std::to_string(seed)}});
  victims.send_value(survivor.receive_value<Contact>());
  victims.send_value(kills);
  survivor.send_value(kills);
  for (ucp::Tag round = kills; round-- != 0;) {
    CAPTURE(seed, round);
    allow(90s);
    victims.send("start");
    survivor.send_value(victims.receive_value<Contact>());
    REQUIRE(survivor.receive() == "kill");
    victims.send("kill");
    survivor.send(victims.receive());
    REQUIRE(survivor.receive() == "survived");
  }
  victims.finish();
  survivor.finish();
}

TEST_CASE("a server outlives killed clients of its worker's address", "[kills]") {
  outlive_peers("address", "server");
}

TEST_CASE("a client outlives killed servers that it reaches by address", "[kills]") {
  outlive_peers("address", "client");
}

TEST_CASE("a worker outlives killed peers when both sides connect by address", "[kills]") {
  outlive_peers("mutual", "server");
}

TEST_CASE("a server outlives killed clients of its listener", "[kills]") {
  outlive_peers("listener", "server");
}

TEST_CASE("a client outlives killed servers that it reaches through a listener", "[kills]") {
  outlive_peers("listener", "client");
}

// Argument: a row.
TEST_ROLE("ucp.two-contexts") {
  for (int i = 0; i < 2; ++i) ROLE_CHECK(ucp::Context(context_options(row(args.at(0)))));
}

TEST_CASE("the first context with tcp warns if UCX's calls cannot be redirected") {
  Dl_info uct{};
  REQUIRE(dladdr(dlsym(RTLD_DEFAULT, "uct_query_components"), &uct) != 0);
  const TempDir dir;
  std::filesystem::create_symlink(uct.dli_fname, dir / "renamed.so");
  const auto log_of = [](const std::string& row_name, const std::string& preloaded) {
    Peer program("ucp.two-contexts",
                 {.args = {row_name},
                  .env = {"FARPOINT_LOG", "UCX_LOG_LEVEL", "LD_PRELOAD=" + preloaded,
                          "ASAN_OPTIONS=verify_asan_link_order=0:" + environment("ASAN_OPTIONS")},
                  .capture = true});
    program.finish();
    return program.err();
  };
  const std::string warning = log_of("tcp", dir / "renamed.so");
  CHECK_THAT(warning, contains("cannot redirect the calls of libuct.so"));
  CHECK(std::ranges::count(warning, '\n') == 1);
  CHECK(log_of("self", dir / "renamed.so") == "");
  CHECK(log_of("tcp", uct.dli_fname) == "");
}

}  // namespace
}  // namespace farpoint::test
