#include <fcntl.h>
#include <net/if.h>
#include <netdb.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/backoff.hpp"
#include "base/cgroup.hpp"
#include "base/log.hpp"
#include "base/network.hpp"
#include "base/text.hpp"
#include "support/peer.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("the limits of a control group are read under both versions, and from its ancestors") {
  const TempDir root;
  const auto set = [&](const std::string& file, std::string_view text) {
    write_file(root / ("sys/fs/cgroup/" + file), text);
  };
  CHECK_FALSE(cpu_quota(root.path()));
  SECTION("version 2") {
    write_file(root / "proc/self/cgroup", "0::/pod/a:b\n");
    set("pod/a:b/cpu.max", "max 100000\n");
    set("pod/a:b/pids.max", "max\n");
    set("pod/pids.max", "12\n");
    set("pod/pids.current", "11\n");
    CHECK_FALSE((cpu_quota(root.path()) || exhausted_task_limit(root.path())));
    set("pod/cpu.max", "150000 100000\n");
    set("pod/pids.current", "12\n");
  }
  SECTION("version 1, in a container that sees only its own group") {
    write_file(root / "proc/self/cgroup", "3:pids:/docker/1\n2:cpu,cpuacct:/docker/1\n");
    set("cpu/cpu.cfs_period_us", "100000\n");
    set("cpu/cpu.cfs_quota_us", "-1\n");
    CHECK_FALSE(cpu_quota(root.path()));
    set("cpu/cpu.cfs_quota_us", "150000\n");
    set("pids/pids.max", "12\n");
    set("pids/pids.current", "12\n");
  }
  CHECK(cpu_quota(root.path()) == 1.5);
  CHECK(exhausted_task_limit(root.path()) == 12);
}

TEST_CASE("every error code has its own name, and an Error keeps its message as it is") {
  std::set<std::string> names;
  for (int code = 1; code <= static_cast<int>(errc::io_error); ++code) {
    names.insert(make_error_code(static_cast<errc>(code)).message());
  }
  CHECK(names.size() == static_cast<std::size_t>(errc::io_error));
  CHECK(!names.contains("unknown"));
  CHECK(make_error_code(errc::peer_lost).message() == "peer_lost");
  CHECK(make_error_code(errc::io_error).message() == "io_error");
  CHECK(error_category().message(-1) == "unknown");
  const Error error = make_error(errc::not_found, "no {}", "{peer}");
  CHECK(error.code() == errc::not_found);
  CHECK(std::string(error.what()) == "no {peer}");
}

TEST_CASE("sizes are read as people write them") {
  for (const char* text : {"4096", "4k", "4K", "4KiB", " 4 kb ", "4096B"}) {
    CHECK(parse_size(text) == 4096);
  }
  CHECK(parse_size("1.5G") == 3ULL << 29U);
  CHECK(parse_size("18446744073709551615") == UINT64_MAX);
  for (const char* text : {"", "k", "-1", "1.5", "4,096", "4x", "1e3", "nan", "inf", "16777216T"}) {
    CHECK_THAT(message_of([&] { parse_size(text); }), contains(quote(text) + " is not a size"));
  }
  CHECK(format_size(0) == "0 B");
  CHECK(format_size(1023) == "1023 B");
  CHECK(format_size(1536) == "1.5 KiB");
  CHECK(format_size(UINT64_MAX) == "16 EiB");
}

TEST_CASE("times are read as people write them, and a deadline never overflows") {
  for (const char* text : {"90", "90s", "1.5m", "1.5 MIN", "90000ms", "0.025h"}) {
    CHECK(parse_duration(text) == 90s);
  }
  CHECK(parse_duration("7us") == 7us);
  for (const char* text : {"", "s", "-1s", "2 days", "1,5s", "9999999h"}) {
    CHECK(error_of([&] { parse_duration(text); }) == errc::invalid_argument);
  }
  CHECK(format_duration(250ms) == "250 ms");
  CHECK(format_duration(90s) == "90 s");
  CHECK(format_duration(24h) == "86400 s");
  const Deadline now = Clock::now();
  CHECK(deadline_after(1s, now) == now + 1s);
  CHECK(deadline_after(Duration::max()) == Deadline::max());
}

TEST_CASE("an integer is read only if it is all of the text and fits its type") {
  CHECK(parse_integer<std::uint8_t>("255") == 255);
  CHECK(parse_integer<std::uint64_t>("ffffffffffffffff", 16) == UINT64_MAX);
  for (const char* text : {"", "256", "-1", "+1", " 1", "1 ", "1.0", "0x1", "f"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_integer<std::uint8_t>(text));
  }
}

TEST_CASE("a back-off doubles up to its limit, and starts again after a reset") {
  Backoff backoff(10ms, 50ms);
  for (const Duration delay : {10ms, 20ms, 40ms}) CHECK(backoff.next() == delay);
  for (int i = 0; i < 100; ++i) REQUIRE(backoff.next() == 50ms);
  backoff.reset();
  CHECK(backoff.next() == 10ms);
  CHECK(Backoff(10ms, 1ms).next() == 1ms);
}

TEST_CASE("a sleep ends at its deadline or on a stop request", "[threads]") {
  const Deadline deadline = deadline_after(1ms);
  sleep_until(deadline, {});
  CHECK(Clock::now() >= deadline);

  std::jthread sleeper([](const std::stop_token& stop) {
    sleep_until(Deadline::max(), stop);
    ROLE_CHECK(stop.stop_requested());
  });
}

TEST_CASE("a numeric address keeps its family, host, port and scope") {
  for (const std::string host : {"127.0.0.1", "::1", "fe80::1%lo"}) {
    const IpAddress address = resolve(host, 7420, "test", AF_UNSPEC, AI_NUMERICHOST).at(0);
    CHECK(address.family() == (host == "127.0.0.1" ? AF_INET : AF_INET6));
    CHECK(address.host() == host);
    CHECK(address.port() == 7420);
    CHECK(address.link_local() == host.starts_with("fe80"));
  }
  CHECK(resolve("", 0, "test", AF_INET).at(0).host() == "127.0.0.1");
  CHECK(resolve("", 0, "test", AF_INET, AI_PASSIVE).at(0).host() == "0.0.0.0");

  const auto wrong_family = [] { resolve("::1", 0, "the peer", AF_INET, AI_NUMERICHOST); };
  CHECK(error_of(wrong_family) == errc::not_found);
  CHECK(message_of(wrong_family).starts_with("the peer: "));
}

TEST_CASE("a socket binds to the loopback interface's address, and reports its port") {
  const std::vector<InterfaceAddress> all = interface_addresses();
  const auto loopback =
      std::ranges::find(all, "127.0.0.1", [](const auto& each) { return each.address.host(); });
  REQUIRE(loopback != all.end());
  CHECK(loopback->interface == "lo");
  CHECK((loopback->flags & IFF_LOOPBACK) != 0);

  const Fd listener = checked_fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  REQUIRE(bind(listener.get(), loopback->address.get(), loopback->address.size()) == 0);
  CHECK(bound_address(listener.get()).host() == "127.0.0.1");
  CHECK(bound_address(listener.get()).port() != 0);
  CHECK(error_of([] { bound_address(-1); }) == errc::io_error);
}

TEST_CASE("lists are trimmed, and quoted text cannot break a line") {
  CHECK(split_list(" a, b c,,\td ,") == Strings{"a", "b c", "d"});
  CHECK(split_list(" ").empty());
  CHECK(join({"", "a", "b"}, "/") == "/a/b");
  CHECK(lower_case("Mlx5_É") == "mlx5_É");
  CHECK(quote("a\n\"\x1b") == R"("a\n\"\x1b")");
  CHECK_THAT(quote("\xff"), contains("\\x") && !contains("\xff"));
}

TEST_CASE("a descriptor is closed once, by its last owner") {
  int number = -1;
  {
    Fd outer;
    {
      Fd inner = checked_fd(open("/dev/null", O_RDONLY | O_CLOEXEC), "open");
      number = inner.get();
      outer = std::move(inner);
    }
    CHECK(fcntl(number, F_GETFD) >= 0);
  }
  CHECK(fcntl(number, F_GETFD) < 0);
}

TEST_CASE("a system error gives its cause and a matching code") {
  CHECK(std::string(system_error("open x", ENOENT).what()) == "open x: No such file or directory");
  CHECK(system_error("x", ENOENT).code() == errc::not_found);
  CHECK(system_error("x", EACCES).code() == errc::unauthorized);
  CHECK(system_error("x", ENOSPC).code() == errc::resource_limit);
  CHECK(system_error("x", EIO).code() == errc::io_error);
  CHECK_THAT(system_error("x", ENOMEM).what(), contains("ulimit -v"));
}

TEST_ROLE("descriptors") {
  const std::string refusal = message_of([] { require_descriptors(64, "a rail"); });
  require_descriptors(16, "a rail");
  parent.send(refusal);
}

TEST_CASE("running out of descriptors names the limit and the cure") {
  Peer peer("descriptors", {.prefix = {"prlimit", "--nofile=64"}});
  CHECK_THAT(peer.receive(), contains("a rail: ") && contains("is 64") && contains("ulimit -n"));
  peer.finish();
}

TEST_CASE("a library thread has a name and takes none of the program's signals", "[threads]") {
  const auto blocked = [](int number) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    return sigismember(&mask, number) == 1;
  };
  std::array<char, 16> name{};
  bool blocks_interrupt = false;
  bool blocks_fault = true;
  start_thread("fp-test", [&] {
    pthread_getname_np(pthread_self(), name.data(), name.size());
    blocks_interrupt = blocked(SIGINT);
    blocks_fault = blocked(SIGSEGV);
  }).join();
  CHECK(std::string(name.data()) == "fp-test");
  CHECK(blocks_interrupt);
  CHECK(!blocks_fault);
  CHECK(!blocked(SIGINT));
}

TEST_ROLE("log") {
  log::debug("one {}", "{}");
  log::warn("two");
  set_log_sink([](LogLevel, std::string_view) { throw std::runtime_error("full"); });
  log::warn("three");
  parent.send(std::to_string(random_id()));
}

TEST_CASE("FARPOINT_LOG sets the level, and a sink that throws loses no line") {
  std::set<std::string> ids;
  const auto logged = [&](const std::string& setting) {
    Peer peer("log", {.env = {setting}, .capture = true});
    CHECK(ids.insert(peer.receive()).second);
    peer.finish();
    return peer.err();
  };
  CHECK_THAT(logged("FARPOINT_LOG"), !contains("one") && contains("two") && contains("three"));
  CHECK_THAT(logged("FARPOINT_LOG=DEBUG"), contains("one {}"));
  CHECK(logged("FARPOINT_LOG=off").empty());
  CHECK_THAT(logged("FARPOINT_LOG=loud"), contains("\"loud\"; use trace") && contains("two"));
}

TEST_CASE("a log sink gets one line at a time from all threads", "[threads]") {
  Strings lines;
  set_log_level(LogLevel::warn);
  set_log_sink([&](LogLevel, std::string_view line) { lines.emplace_back(line); });
  const auto write = [] {
    for (int i = 0; i < 500; ++i) log::warn("line {}", i);
  };
  std::thread other(write);
  write();
  other.join();
  set_log_sink({});
  CHECK(lines.size() == 1000);
}

}  // namespace
}  // namespace farpoint::test
