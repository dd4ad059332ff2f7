// perf, the demo, the benchmark and the examples. They must run and move the right bytes; how fast
// is for the benchmark to say.

#include <filesystem>

#include "measure/timing.hpp"
#include "tools/job.hpp"

namespace farpoint::test {
namespace {

double number(const std::string& json, const std::string& field) {
  const std::string key = '"' + field + "\":";
  REQUIRE_THAT(json, contains(key));
  return std::stod(json.substr(json.find(key) + key.size()));
}

std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

TEST_CASE("perf runs each test on the transport and path that it reports", "[perf]") {
  struct Way {
    Strings flags;
    std::string route;
  };
  const Way way = GENERATE(Way{{}, R"("transport":"shm","path":"mapped")"},
                           Way{{"--memory", "heap"}, R"("memory":"heap","transport":"shm")"},
                           Way{{"--transports", "tcp"}, R"("transport":"tcp","path":"carried")"});
  const std::string name = GENERATE("put", "get", "fadd");
  const int size = name == "fadd" ? 8 : 1000;
  Strings arguments{"perf", "--pair", "--json", "-t", name, "-n", "20", "--blocks", "3"};
  arguments.insert(arguments.end(), {"-s", std::to_string(size)});
  arguments.insert(arguments.end(), way.flags.begin(), way.flags.end());

  const std::string json = Job().ok(arguments);
  CAPTURE(json);
  REQUIRE(json.starts_with(R"({"test":")" + name + '"'));
  REQUIRE(occurrences(json, "\n") == 1);
  REQUIRE_THAT(json, contains(way.route));
  REQUIRE(number(json, "size") == size);
  REQUIRE(number(json, "blocks") == 3);
  REQUIRE(number(json, "iterations") == 20);
  REQUIRE(number(json, "p50") > 0);
  REQUIRE(number(json, "p50") <= number(json, "p99"));
  const double rate = number(json, "ops_per_second");
  REQUIRE(std::abs(rate * number(json, "mean") / 1e6 - 1) < 1e-9);
  REQUIRE(std::abs(rate * 3 * size / number(json, "bytes_per_second") - 1) < 1e-9);
}

TEST_CASE("perf needs no rendezvous, and leaves nothing behind", "[perf]") {
  const TempDir scratch;
  const Output done = run(Job::command({"perf", "--pair", "-t", "fadd", "-s", "4", "-n", "5"}),
                          {.env = {"TMPDIR=" + scratch.path()}});
  REQUIRE(done.err == "");
  REQUIRE(done.status == 0);
  REQUIRE_THAT(done.out, contains("fadd, 1 x 4 B, 5 iterations"));
  REQUIRE_THAT(done.out, contains("shm, path mapped"));
  REQUIRE(std::filesystem::is_empty(scratch.path()));
}

TEST_CASE("perf refuses what it cannot measure", "[perf]") {
  const Job job;
  job.fails(2, "the tests are put, get, fadd", {"perf", "--pair"});
  job.fails(2, "\"pat\" is not a test", {"perf", "--pair", "-t", "pat"});
  job.fails(2, "give --pair", {"perf", "-t", "put"});
  job.fails(2, "4 or 8 bytes", {"perf", "--pair", "-t", "fadd", "-s", "16"});
  job.fails(2, "at least 1", {"perf", "--pair", "-t", "put", "-n", "0"});
  job.fails(2, "\"pigeon\"", {"perf", "--pair", "-t", "put", "--transports", "pigeon"});
  job.fails(2, "cannot meet", {"perf", "--pair", "-t", "put", "--rendezvous", "mem://job"});
  job.fails(1, "of memory", {"perf", "--pair", "-t", "put", "-s", "1000T"});
  job.fails(1, "too many", {"perf", "--pair", "-t", "put", "--blocks", "99999999999"});
}

TEST_CASE("perf ends with a message when its peer dies", "[perf]") {
  const Job job;
  Process perf(Job::command({"perf", "--pair", "-t", "put", "-n", "100000000000"}), job.options());
  // By name, the initiator comes first and the owner last.
  const std::string nodes = job.ok({"ls", "--wait", "2", "--json"});
  const auto peer = static_cast<pid_t>(number(nodes.substr(nodes.rfind("\"pid\"")), "pid"));
  REQUIRE(peer != perf.pid());
  REQUIRE(kill(peer, SIGKILL) == 0);
  REQUIRE(perf.wait() == 1);
  // Which one depends on whether the two had connected.
  REQUIRE_THAT(perf.err(), contains("has died") || contains("-owner"));
  REQUIRE(perf.out() == "");
}

TEST_CASE("the measurements' check finds any wrong byte, in a block or between two", "[perf]") {
  const auto workload = tools::Workload::strided(3, 5);
  std::vector<std::byte> memory(workload.extent);
  workload.load(tools::Side::remote, memory);
  const auto check = [&] { workload.check(tools::Side::remote, memory); };
  REQUIRE(message_of(check) == "");
  for (std::size_t i = 0; i < memory.size(); ++i) {
    memory[i] ^= std::byte{1};
    REQUIRE_THAT(message_of(check), contains("byte " + std::to_string(i) + " of the remote"));
    memory[i] ^= std::byte{1};
  }
}

TEST_CASE("percentiles are taken by nearest rank", "[perf]") {
  const std::vector<double> values{1, 2, 3, 4, 5};
  REQUIRE(tools::percentile(values, 0.5) == 3);
  REQUIRE(tools::percentile(values, 0.99) == 5);
  REQUIRE(tools::percentile(std::span(values).first(1), 0.5) == 1);
}

TEST_CASE("the demo moves its cargo over shared memory and tcp, beside plain UCP", "[perf]") {
  const Output done = run({build_path("bench/demo")});
  CAPTURE(done.out);
  REQUIRE(done.err == "");
  REQUIRE(done.status == 0);
  REQUIRE_THAT(done.out, contains("libucp"));
  REQUIRE(occurrences(done.out, " mapped ") == 6);
  REQUIRE(occurrences(done.out, " carried ") == 6);
  REQUIRE_THAT(done.out, contains("Every byte was checked"));
}

TEST_CASE("the benchmark runs every kind of operation and yardstick", "[perf]") {
  // Rows without a target, so that speed cannot fail this.
  const Output done =
      run({build_path("bench/bench"), "--rounds", "1", "--filter",
           "shm get 256,shm ping-pong,shm build+post,tcp get 1024,tcp put 8 B,tcp stream"});
  CAPTURE(done.out);
  REQUIRE(done.err == "");
  REQUIRE(done.status == 0);
  REQUIRE(occurrences(done.out, "    memcpy ") == 1);
  REQUIRE(occurrences(done.out, "    bare socket ") == 3);
  REQUIRE(occurrences(done.out, "    plain UCP ") == 4);
  REQUIRE(run({build_path("bench/bench"), "--filter", "nothing"}).status == 2);
}

TEST_CASE("the README holds the two short programs verbatim", "[examples]") {
  const std::string readme = read_file(source_path("README.md"));
  for (const std::string name : {"owner", "writer"}) {
    const std::string program = read_file(source_path("examples/" + name + ".cpp"));
    CHECK(occurrences(program, "\n") < 15);
    CHECK_THAT(readme, contains("```cpp\n" + program + "```\n"));
  }
}

TEST_CASE("the examples work whichever side starts first", "[examples]") {
  const std::string transport = GENERATE("", "tcp");
  const bool owner_first = GENERATE(true, false);
  const auto check = [&](const Strings& owner_command, const std::string& owner_says,
                         const Strings& writer_command, const std::string& writer_says) {
    const Job job;
    ProcessOptions options = job.options();
    options.env.push_back("FARPOINT_TRANSPORTS=" + transport);
    Process first(owner_first ? owner_command : writer_command, options);
    job.ok({"ls", "--wait", "1"});
    Process second(owner_first ? writer_command : owner_command, options);
    const std::array statuses{first.wait(), second.wait()};
    CAPTURE(transport, owner_first, owner_command);
    REQUIRE(first.err() + second.err() == "");
    REQUIRE(statuses == std::array{0, 0});
    REQUIRE((owner_first ? first : second).out() == owner_says);
    REQUIRE((owner_first ? second : first).out() == writer_says);
  };
  check({build_path("examples/owner")}, "prefill wrote hello\n", {build_path("examples/writer")},
        "");
  const std::string tour = build_path("examples/two_floors");
  check({tour, "owner"}, "pages: 7 0 13 0 10\nprefill: request 42\n", {tour, "writer"},
        "read back 4096 bytes, ticket 0\n");
}

}  // namespace
}  // namespace farpoint::test
