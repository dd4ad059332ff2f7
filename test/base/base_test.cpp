#include <fcntl.h>
#include <pthread.h>

#include <array>
#include <set>

#include "base/log.hpp"
#include "base/text.hpp"
#include "support/peer.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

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
