#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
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

  ProcessOptions options(const Strings& more_variables) const {
    ProcessOptions all = options();
    all.env.insert(all.env.end(), more_variables.begin(), more_variables.end());
    return all;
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

inline std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

/// This variable hides a machine's real GPUs from a command.
inline constexpr const char* no_gpus = "CUDA_VISIBLE_DEVICES=-1";

/// Returns the variables that give a command the simulated driver's two GPUs.
inline Strings simulated_gpus() {
  const std::string others = environment("LD_LIBRARY_PATH");
  return {"LD_LIBRARY_PATH=" + build_path("test/device/simulator") +
              (others.empty() ? "" : ":" + others),
          "CUDA_VISIBLE_DEVICES", "UCX_MEMTYPE_CACHE=n"};
}

/// Returns the variables that make a command's large sends `flip` a bit, or `crash`.
inline Strings faulty_socket(const std::string& fault) {
  return {"LD_PRELOAD=" + build_path("test/tools/libfaulty_socket.so"), "FAULTY_SOCKET=" + fault,
          "ASAN_OPTIONS=verify_asan_link_order=0:" + environment("ASAN_OPTIONS")};
}

/// Waits until the command has one of the threads that a node starts.
[[nodiscard]] inline bool has_made_its_node(const Process& command) {
  const std::string threads = "/proc/" + std::to_string(command.pid()) + "/task";
  return eventually([&] {
    return std::ranges::any_of(std::filesystem::directory_iterator(threads), [](const auto& each) {
      std::string name;
      return std::ifstream(each.path() / "comm") >> name && name.starts_with("fp-");
    });
  });
}

}  // namespace farpoint::test
