// Real peer processes: the test executable runs itself again in a named role.
//
//   TEST_ROLE("owner") {                       // has `Channel& parent` and `const Strings& args`
//     Node node({.name = args.at(0)});
//     parent.send("ready");
//     ROLE_CHECK(parent.receive() == "go");    // a failure, or an exception, fails the test
//     parent.wait_closed();
//   }
//
//   test::Peer owner("owner", {.args = {"decode"}, .env = {"FARPOINT_LOG=debug"}});
//   owner.expect("ready");
//   owner.send("go");
//   owner.stop(); owner.resume();              // or owner.kill(); see Process and Channel
//   owner.finish();                            // closes the channel and requires exit status 0
//
// A Peer that is destroyed is killed. If it had already crashed, unnoticed, the test fails.
#pragma once

#include "support/channel.hpp"
#include "support/process.hpp"

namespace farpoint::test {

struct PeerOptions {
  Strings args{};
  /// As in `ProcessOptions`.
  Strings env{};
  /// A command that runs the peer, such as `{"prlimit", "--nofile=32"}` or `Netns::prefix()`.
  Strings prefix{};
  /// Keeps stdout and stderr for `out()` and `err()`.
  bool capture = false;
};

class Peer : public Channel, public Process {
 public:
  explicit Peer(const std::string& role, const PeerOptions& options = {});
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer();

  void finish(Duration timeout = default_timeout);

 private:
  Peer(std::string role, const PeerOptions& options, std::pair<Fd, Fd> sockets);

  std::string role_;
};

using Role = void (*)(Channel& parent, const Strings& args);
bool register_role(const char* name, Role role) noexcept;
void check_failed(const char* file, int line, const char* condition);

}  // namespace farpoint::test

#define FARPOINT_TEST_JOIN2(a, b) a##b
#define FARPOINT_TEST_JOIN(a, b) FARPOINT_TEST_JOIN2(a, b)

#define FARPOINT_TEST_ROLE(name, function)                                            \
  static void function(::farpoint::test::Channel&, const ::farpoint::test::Strings&); \
  [[maybe_unused]] static const bool FARPOINT_TEST_JOIN(function, _registered) =      \
      ::farpoint::test::register_role(name, function);                                \
  static void function([[maybe_unused]] ::farpoint::test::Channel& parent,            \
                       [[maybe_unused]] const ::farpoint::test::Strings& args)

#define TEST_ROLE(name) FARPOINT_TEST_ROLE(name, FARPOINT_TEST_JOIN(test_role_, __COUNTER__))

/// Fails the test from any thread or process. It ends a peer; the test's own threads go on.
#define ROLE_CHECK(...) \
  ((__VA_ARGS__) ? void() : ::farpoint::test::check_failed(__FILE__, __LINE__, #__VA_ARGS__))
