#pragma once

// Runs `farpoint perf`, and reads what it prints.

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/system.hpp"
#include "tools/job.hpp"

namespace farpoint::test {

using Json = nlohmann::json;

inline Strings words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

inline Strings lines_of(const std::string& text) {
  Strings lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

inline std::vector<Json> results(const Job& job, const std::string& arguments) {
  std::vector<Json> all;
  for (const std::string& line : lines_of(job.ok(words_of("perf --json " + arguments))))
    all.push_back(Json::parse(line));
  return all;
}

/// Returns the real program, or skips the test.
inline std::string ucx_perftest() {
  std::string program = environment("FARPOINT_UCX_PERFTEST");
  if (program.empty() && !have_program(program = "ucx_perftest"))
    skip("ucx_perftest is not installed");
  return program;
}

/// A server on a port of its own choice.
struct PerfServer {
  explicit PerfServer(const Job& job, const std::string& listen = "--listen 127.0.0.1")
      : process(Job::command(words_of("perf -p 0 " + listen)), job.options()),
        port(words_of(process.wait_for_line("ready")).back()) {}

  Process process;
  std::string port;
};

}  // namespace farpoint::test
