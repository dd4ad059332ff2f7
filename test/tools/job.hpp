#pragma once

#include <memory>

#include "support/process.hpp"
#include "support/test.hpp"

namespace farpoint::test {

/// A store and a working directory of their own, for running the command as a user does.
struct Job {
  ProcessOptions options() const {
    return {.env = {"FARPOINT_RENDEZVOUS=" + store.url(), "FARPOINT_DEVICES=lo"},
            .directory = files.path()};
  }

  static Strings command(Strings arguments) {
    arguments.insert(arguments.begin(), build_path("tools/farpoint"));
    return arguments;
  }

  Output farpoint(const Strings& arguments, const std::string& input = "") const {
    ProcessOptions with_input = options();
    with_input.input = input;
    return run(command(arguments), with_input);
  }

  /// Runs the command and returns its stdout. It must succeed and leave stderr empty.
  std::string ok(const Strings& arguments, const std::string& input = "") const {
    const Output done = farpoint(arguments, input);
    CAPTURE(arguments);
    REQUIRE(done.err == "");
    REQUIRE(done.status == 0);
    return done.out;
  }

  void fails(int status, const std::string& message, const Strings& arguments) const {
    const Output done = farpoint(arguments);
    CAPTURE(arguments);
    CHECK(done.status == status);
    CHECK_THAT(done.err, contains(message));
    CHECK(done.out == "");
  }

  /// Starts `farpoint expose`, and returns once it is ready.
  std::unique_ptr<Process> expose(Strings arguments) const {
    arguments.insert(arguments.begin(), "expose");
    auto owner = std::make_unique<Process>(command(arguments), options());
    REQUIRE(owner->wait_for_line("ready").starts_with("ready "));
    return owner;
  }

  /// Runs `script` in a shell where `$0` is the command.
  static Strings shell(const std::string& script) {
    return {"sh", "-c", script, build_path("tools/farpoint")};
  }

  TempDir store;
  TempDir files;
};

}  // namespace farpoint::test
