// The demo, the benchmark and the examples. They must run and move the right bytes. Their speed
// is not checked here.

#include "tools/job.hpp"

namespace farpoint::test {
namespace {

TEST_CASE("the demo moves its data over shared memory and tcp, beside plain UCP", "[perf]") {
  const Output done = run({build_path("bench/demo")});
  CAPTURE(done.out);
  REQUIRE(done.err == "");
  REQUIRE(done.status == 0);
  REQUIRE_THAT(done.out, contains("libucp"));
  REQUIRE(occurrences(done.out, " mapped ") == 6);
  REQUIRE(occurrences(done.out, " carried ") == 6);
  REQUIRE_THAT(done.out, contains("Every byte was checked"));
}

TEST_CASE("the benchmark runs every kind of operation and baseline", "[perf]") {
  const std::string rows =
      "shm get 256,shm ping-pong,two threads,shm build+post 100000 x,tcp get 8 B,tcp stream,thin "
      "shm,tcp put 256 x 4001 B,tls get 256,kv shm describe,grant";
  const Output done =
      run({build_path("bench/bench"), "--rounds", "1", "--report-only", "--filter", rows});
  CAPTURE(done.out);
  REQUIRE(done.err == "");
  REQUIRE(done.status == 0);
  REQUIRE(occurrences(done.out, "    memcpy ") == 1);
  REQUIRE(occurrences(done.out, "    bare socket ") == 3);
  REQUIRE(occurrences(done.out, "    bare TLS socket ") == 1);
  REQUIRE(occurrences(done.out, "    plain UCP ") == 3);
  REQUIRE(occurrences(done.out, "    tuned UCP ") == 3);
  REQUIRE(occurrences(done.out, "    hand-written UCP ") == 3);
  REQUIRE(run({build_path("bench/bench"), "--filter", "nothing"}).status == 2);
}

TEST_CASE("the GPU benchmark judges no speed on the simulated driver", "[perf]") {
  const Output done = run({build_path("bench/gpu"), "--rounds", "1"}, {.env = simulated_gpus()});
  CAPTURE(done.out);
  REQUIRE(done.err == "");
  REQUIRE(done.status == 0);
  CHECK_THAT(done.out, contains("times mean nothing") && !contains("target 0.9"));
  CHECK(occurrences(done.out, "mapped over cuda_ipc") == 4);
  CHECK(occurrences(done.out, "    cuMemcpyAsync ") == 4);
  CHECK(occurrences(done.out, "carried over tcp") == 4);
  CHECK(run({build_path("bench/gpu")}, {.env = {no_gpus}}).status == 1);
}

TEST_CASE("the KV-cache example survives aborted requests and a worker that dies", "[examples]") {
  const std::string transport = GENERATE("", "tcp");
  const std::string fatal = GENERATE("5", "10");  // The fifth is a prompt that is aborted.
  const Job job;
  ProcessOptions options = job.options();
  options.env.push_back("FARPOINT_TRANSPORTS=" + transport);
  const std::string program = build_path("examples/kv_cache");
  Process decode({program, "decode", "24"}, options);
  REQUIRE(run({program, "prefill", fatal}, options).status == 128 + SIGKILL);
  const Output second = run({program, "prefill"}, options);
  CHECK(decode.wait() == 0);
  CHECK(decode.err() + second.err == "");
  CHECK(second.status == 0);
  CHECK(decode.out() == "decoded 24 requests, aborted 4, and lost 1 worker\n");
  // Each prompt that stalled in the second worker has 16 layers left.
  CHECK_THAT(second.out, Catch::Matchers::Matches("decode refused (48|64) late layers\n"));
}

TEST_CASE("the coroutine example logs every entry", "[examples]") {
  const Output done = run({build_path("examples/coroutines")});
  CHECK(done.out + done.err == "one\nthree\ntwo\n");
  CHECK(done.status == 0);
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
  const std::string tour = build_path("examples/node_tour");
  check({tour, "owner"}, "pages: 7 0 13 0 10\nprefill: request 42\n", {tour, "writer"},
        "read back 4096 bytes, ticket 0\n");
}

}  // namespace
}  // namespace farpoint::test
