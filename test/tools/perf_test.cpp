// perf must run and move the right bytes. Its speed is not checked here.

#include <filesystem>

#include "base/format.hpp"
#include "measure/workload.hpp"
#include "perf/sampler.hpp"
#include "perf/spec.hpp"
#include "support/matrix.hpp"
#include "support/network.hpp"
#include "tools/perf.hpp"

namespace farpoint::test {
namespace {

/// A batch file with a line for each of ucx_perftest's tests, or for those that send messages.
std::size_t write_batch(const Job& job, bool only_messages = false) {
  std::string batch;
  for (const auto& test : tools::perf::tests()) {
    if (test.api != tools::perf::Api::ucp || (only_messages && !test.is_message())) continue;
    batch += fmt::format("{0} -t {0}{1}\n", test.name, test.is_atomic() ? " -s 8" : "");
  }
  write_file(job.files / "batch", batch);
  return lines_of(batch).size();
}

TEST_CASE("perf runs a node's tests on the transport and path that it reports", "[perf]") {
  const auto [flags, transport, path] = GENERATE(table<std::string, std::string, std::string>(
      {{"--pair", "shm", "mapped"},
       {"--pair --memory heap -T 2", "shm", "carried"},
       {"--pair --transports tcp --verify", "tcp", "carried"},
       {"--pair --transports tcp --path direct -T 1", "tcp", "direct"},
       {"--pair --transports tcp --encrypt", "tcp", "carried"},
       {"--pair --transports shm --listen 127.0.0.1", "shm", "mapped"},
       {"-l", "self", "mapped"}}));
  const Job job;
  write_file(job.files / "batch", "a -t put\nb -t get\nc -t fadd -s 4\n");
  const std::vector<Json> all = results(job, flags + " -b batch -s 1000 -n 20 -w 3 --blocks 3");
  REQUIRE(all.size() == 3);
  for (const Json& result : all) {
    CAPTURE(result.dump());
    CHECK(result["transport"] == transport);
    CHECK(result["path"] == path);
    CHECK(result["blocks"] == 3);
    const double threads = result["threads"];
    CHECK(result["iterations"] == 20 * threads);
    const Json& latency = result["latency_us"];
    CHECK((latency["p50"] > 0 && latency["p50"] <= latency["p99"] &&
           latency["p99"] <= latency["p99.9"]));
    const double rate = result["ops_per_second"];
    CHECK(std::abs(rate * latency["mean"].get<double>() / 1e6 / threads - 1) < 1e-9);
    CHECK(std::abs(rate * 3 * result["size"].get<double>() /
                       result["bytes_per_second"].get<double>() -
                   1) < 1e-9);
  }
}

MATRIX_TEST("perf runs all of ucx_perftest's tests", "[perf]", .layer = Layer::thin,
            .feature = "perf", .except = "cuda_copy,cuda_ipc,rocm") {
  const Job job;
  const std::size_t count = write_batch(job);
  const Output done =
      run(Job::command(words_of(fmt::format("perf --json {} -b batch -s 20k -n 10 -w 2",
                                            row.self() ? "-l" : "--pair"))),
          {.env = {"UCX_TLS=" + row.ucx_tls, "UCX_NET_DEVICES=" + row.ucx_devices,
                   "UCX_UD_VERBS_ETH_DGID_CHECK=n", "UCX_WARN_UNUSED_ENV_VARS=n"},
           .directory = job.files.path()});
  REQUIRE(done.err == "");
  REQUIRE(done.status == 0);
  REQUIRE(lines_of(done.out).size() == count);
  for (const std::string& line : lines_of(done.out)) {
    const Json result = Json::parse(line);
    CAPTURE(line);
    CHECK(result["test"] == result["name"]);
    CHECK(result["verified"] == true);
    const std::string transports = result["transport"];
    CHECK(row.expects(transports.substr(0, transports.find('+'))));
  }
}

TEST_CASE("perf takes ucx_perftest's flags for messages", "[perf]") {
  const std::string transport = GENERATE("--pair", "--pair --transports tcp", "-l");
  const Job job;
  const std::size_t tests = write_batch(job, true);
  const std::string ways =
      "list -s 16,48,1k:3 -D iov,iov -O 3 -y\n"
      "strided -s 700,30k,9 -i 40k -D iov,iov -z -r recv_data -H 100\n"
      "gathered -s 700,3k,9 -i 4k -D iov -C -r recv_data -I\n"
      "scattered -s 100k:3 -i 128k -D contig,iov -U -B\n"
      "asleep -s 300k -epeer -E sleep -z -U -H 8\n"
      "threads -T 2 -M multi -m host,host -e none\n";
  write_file(job.files / "ways", ways);
  CAPTURE(transport);
  CHECK(results(job, transport + " -q -n 10 -w 2 -b ways -b batch").size() ==
        tests * lines_of(ways).size());
}

TEST_CASE("perf runs one-sided tests without the responder, and refuses that over tcp", "[perf]") {
  const Job job;
  write_file(job.files / "batch",
             "a -t ucp_put_lat -o\nb -t ucp_put_bw -o -z\nc -t ucp_get -o -B\nd -t tag_lat -s 0\n");
  CHECK(results(job, "--pair --transports shm -n 50 -w 2 -b batch").size() == 4);
  job.fails(1, "unless the responder progresses",
            words_of("perf --pair --transports tcp -t ucp_put_bw -o"));
}

TEST_CASE("perf says once which flags a test ignores, and takes no host for a mode", "[perf]") {
  const Job job;
  PerfServer server(job);
  const Output done =
      run(Job::command(words_of(
              "perf -t stream_bw -U -x posix -D zcopy -r recv --sweep 8:16 -n 1200 -w 0 -N -f -e "
              "127.0.0.1 -p " +
              server.port)),
          job.options());
  CHECK(done.err == "farpoint perf: stream_bw ignores -D zcopy, -U, -x\n");
  CHECK(done.status == 0);
  CHECK(words_of(lines_of(done.out).back()).at(1) == "1,200");
  CHECK(server.process.wait() == 0);
}

TEST_CASE("a perf server tells a client of ucx_perftest what to run", "[perf]") {
  const Job job;
  const ProcessOptions on_loopback{.env = {"UCX_TLS=posix"}};
  PerfServer server(job);
  const std::string flags = GENERATE("-t tag_lat", "-t am_bw -x posix -d memory", "-b absent");
  const Process client(words_of(ucx_perftest() + " 127.0.0.1 " + flags + " -p " + server.port),
                       on_loopback);
  CHECK(server.process.wait() == 1);
  CHECK_THAT(server.process.err(),
             contains("the client is ucx_perftest") && contains("run `farpoint perf`"));
}

TEST_CASE("perf prints ucx_perftest's columns and CSV header", "[perf]") {
  const std::string program = ucx_perftest();
  const Job job;
  write_file(job.files / "batch", "# a comment\r\n\r\nfirst -s 64\r\n");
  for (const std::string flags : {"-t tag_lat -R 99", "-t tag_bw -f", "-t ucp_get -v -b batch"}) {
    Strings arguments = words_of("-l -n 100 " + flags);
    arguments.insert(arguments.begin(), program);
    Strings theirs =
        lines_of(run(arguments, {.env = {"UCX_TLS=self"}, .directory = job.files.path()}).out);
    arguments.front() = "perf";
    const Strings ours = lines_of(job.ok(arguments));
    CAPTURE(ours, theirs);
    const bool csv = flags.ends_with("batch");
    const auto heading = std::ranges::find(theirs, ours.at(0));
    REQUIRE(theirs.end() - heading > (csv ? 1 : 5));
    CHECK(std::equal(heading, heading + (csv ? 1 : 5), ours.begin()));
    const auto separators = [&](const std::string& row) {
      return csv ? static_cast<std::size_t>(std::ranges::count(row, ',')) : words_of(row).size();
    };
    CHECK(separators(ours.back()) == separators(theirs.back()));
  }
}

TEST_CASE("a perf client meets its server by address or by name", "[perf]") {
  const Job job;
  write_file(job.files / "batch", "a -t tag_bw\nb -t put\n");
  const std::string run = " -b batch -n 10 -w 1 --transports tcp";
  SECTION("IPv4, without a store") {
    const ProcessOptions bare{.env = {"FARPOINT_DEVICES=lo"}, .directory = job.files.path()};
    Process server(Job::command(words_of("perf -p 0 --listen 127.0.0.1")), bare);
    const std::string port = words_of(server.wait_for_line("ready")).back();
    const Output done =
        test::run(Job::command(words_of("perf localhost --json -p " + port + run)), bare);
    CHECK(done.err == "");
    CHECK(done.status == 0);
    CHECK(lines_of(done.out).size() == 2);
    CHECK(server.wait() == 0);
    CHECK_THAT(server.out(), contains("tag_bw, 1 x 8 B\nput, "));
  }
  SECTION("IPv6") {
    if (!std::filesystem::exists("/proc/net/if_inet6") ||
        read_file("/proc/net/if_inet6").find(" lo\n") == std::string::npos)
      skip("loopback has no IPv6 address");
    PerfServer server(job, "-6 --listen ::1");
    CHECK(results(job, "::1 -6 -p " + server.port + run).size() == 2);
    CHECK(server.process.wait() == 0);
  }
  SECTION("a name") {
    Process server(Job::command({"perf", "--name", "gauge"}), job.options());
    CHECK(results(job, "--peer gauge" + run).size() == 2);
    CHECK(server.wait() == 0);
  }
  SECTION("a name, and too few ports for two nodes") {
    const std::string listen = "127.0.0.1:" + std::to_string(free_port());
    Process server(Job::command({"perf", "--name", "gauge", "--listen", listen}), job.options());
    job.fails(1, "listen on a range", words_of("perf --peer gauge -t put"));
  }
}

TEST_CASE("a bad argument or a vanished peer ends both sides of perf with a message", "[perf]") {
  const Job job;
  PerfServer server(job);
  const std::string client = "perf 127.0.0.1 -p " + server.port;
  SECTION("a bad argument") {
    const auto [flags, status, why] = GENERATE(
        table<std::string, int, std::string>({{" -t ucp_add -s 3", 2, "4 or 8 bytes"},
                                              {" -t tag_lat -L warp", 2, "GPU kernels"},
                                              {" -t tag_lat --devices absent0", 1, "absent0"}}));
    job.fails(status, why, words_of(client + flags));
    CHECK(server.process.wait() == 1);
    CHECK_THAT(server.process.err(), contains(why));
  }
  SECTION("a death or a stop") {
    const std::string name = GENERATE("tag_lat", "ucp_put_bw", "put", "tag_bw --transports tcp");
    enum Fault { server_dies, client_dies, server_stops };
    const Fault fault = GENERATE(server_dies, client_dies, server_stops);
    Process runner(Job::command(words_of(client + " --timeout 3s -n 100000000000 -t " + name)),
                   job.options());
    server.process.wait_for_line(", 1 x 8 B");
    if (name == "tag_lat" && fault == server_dies) runner.wait_for_line("[running]");
    fault == server_stops ? server.process.stop()
                          : (fault == server_dies ? server.process : runner).kill();
    Process& survivor = fault == client_dies ? server.process : runner;
    CAPTURE(name, fault);
    CHECK(survivor.wait() == 1);
    CHECK_THAT(survivor.err(), contains("peer") || contains("owner"));
  }
}

TEST_CASE("perf needs no rendezvous, and leaves nothing behind", "[perf]") {
  const TempDir scratch;
  const Output done = run(Job::command(words_of("perf --pair -t fadd -s 4 -n 5")),
                          {.env = {"TMPDIR=" + scratch.path()}});
  REQUIRE(done.err == "");
  REQUIRE(done.status == 0);
  REQUIRE_THAT(done.out, contains("1 x 4 B over shm, path mapped; p50"));
  REQUIRE(std::filesystem::is_empty(scratch.path()));
}

TEST_CASE("perf gives its peer's error even if the peer has already exited", "[perf]") {
  const Job job;
  // On one CPU and without preemption at a wake-up, the peer exits before the client runs again.
  Strings command{"chrt", "--batch", "0", "taskset", "-c", std::to_string(sched_getcpu())};
  std::ranges::copy(job.command(words_of("perf --pair -t put --transports pigeon")),
                    std::back_inserter(command));
  for (int attempt = 0; attempt < 5; ++attempt) CHECK_THAT(run(command).err, contains("pigeon"));
}

TEST_CASE("perf verifies a simulated GPU's memory in its Node tests", "[perf]") {
  const Job job;
  write_file(job.files / "batch", "a -t put -m cuda\nb -t get -m host,cuda --verify\n");
  const auto perf = [&](const std::string& flags, const Strings& variables) {
    return run(Job::command(words_of("perf --pair --json -s 64k --blocks 3 -n 3 -w 1 " + flags)),
               job.options(variables));
  };
  Strings variables = simulated_gpus();
  const Output right = perf("-b batch", variables);
  REQUIRE(right.err == "");
  REQUIRE(lines_of(right.out).size() == 2);
  for (const std::string& line : lines_of(right.out)) CHECK(Json::parse(line)["verified"] == true);

  std::ranges::copy(faulty_socket("flip"), std::back_inserter(variables));
  const Output wrong = perf("-t put -m cuda --transports tcp", variables);
  CHECK(wrong.status == 1);
  CHECK_THAT(wrong.err, contains("wrong data"));
}

TEST_CASE("perf verifies a simulated GPU's memory in its tests of the thin layer", "[perf]") {
  const Job job;
  Strings variables = simulated_gpus();
  if (run(Job::command({"info"}), job.options(variables)).out.find("cuda_copy") ==
      std::string::npos)
    not_applicable("this UCX has no CUDA");
  write_file(job.files / "batch",
             "a -t tag_bw\nb -t ucp_am_bw -s 100\nc -t ucp_put_bw -T 2\nd -t ucp_get -m host,cuda\n"
             "e -t ucp_put_lat\nf -t stream_lat -r recv_data\ng -t ucp_swap -s 8 -m cuda,host\n");
  const auto perf = [&](const std::string& flags) {
    return run(Job::command(words_of("perf --pair --json -m cuda -s 64k -n 3 -w 1 " + flags)),
               job.options(variables));
  };
  const Output right = perf("-b batch");
  CAPTURE(right.err);
  REQUIRE(right.status == 0);
  REQUIRE(lines_of(right.out).size() == 7);
  for (const std::string& line : lines_of(right.out)) CHECK(Json::parse(line)["verified"] == true);

  std::ranges::copy(faulty_socket("flip"), std::back_inserter(variables));
  // UCX's usual segments are too short for the library to damage.
  variables.insert(variables.end(), {"UCX_TCP_TX_SEG_SIZE=256k", "UCX_TCP_RX_SEG_SIZE=256k"});
  const Output wrong = perf("-t tag_bw -m host,cuda --transports tcp,cuda_copy");
  CHECK(wrong.status == 1);
  CHECK_THAT(wrong.err, contains("wrong data"));
}

TEST_CASE("perf refuses what it cannot measure", "[perf]") {
  const Job job;
  write_file(job.files / "batch", "a -t put\nb -t put -n many\n");
  const auto refused = [&](int status, const std::string& why, const std::string& flags) {
    job.fails(status, why, words_of("perf --pair " + flags));
  };
  refused(2, "the tests are put, get, fadd, tag_lat", "");
  refused(2, "\"pat\" is not a test", "-t pat");
  refused(2, "4 or 8 bytes", "-t fadd -s 16");
  refused(2, "-n: it must be at least 1", "-t put -n 0");
  refused(2, "-g is for ucx_perftest's daemon", "-t ucp_am_bw --daemon-local 127.0.0.1");
  refused(2, "needs a transport such as -x", "-t am_lat");
  refused(2, "a piece of 16 bytes into -i 8", "-t tag_lat -s 4,16 -i 8 -D iov");
  refused(1, "a header of at most", "-t ucp_am_lat -H 1M");
  refused(1, "of memory", "-t tag_lat -s 10T");
  refused(2, "\"--colour\" is no option", "-t tag_lat --colour");
  refused(2, "put does not take -O", "-t put -O 4");
  refused(2, "cannot use -D iov", "-t ucp_get -D iov");
  refused(2, "give one of HOST", "-t put localhost");
  refused(2, "-c: ", "-t put -c 0,1000");
  refused(2, "-R: ", "-t put -R 101");
  refused(2, "like 8:1MiB", "-t put --sweep 64:8");
  refused(2, "\"batch\" line 2: -n: ", "-b batch");
  refused(2, "\"pigeon\"", "-t put --transports pigeon");
  refused(2, "cannot encrypt", "-t tag_lat --encrypt");
  refused(1, "cannot read \"absent\"", "-b absent");
  refused(1, "cannot write", "-t put --report absent/out.html");
  refused(1, "of memory", "-t put -s 1000T");
  refused(1, "too many", "-t put --blocks 99999999999");
  job.fails(1, "cannot reach",
            words_of("perf 127.0.0.1 -t put --timeout 100ms -p " + std::to_string(free_port())));
}

TEST_CASE("the measurements' check finds any wrong byte, in a block or between two", "[perf]") {
  auto workload =
      GENERATE(tools::Workload::strided(3, 5), tools::Workload::of_pieces({3, 0, 6, 1}, 0, 7));
  std::vector<std::byte> memory(workload.extent);
  workload.load(tools::Side::remote, memory);
  const auto check = [&] { workload.check(tools::Side::remote, memory); };
  REQUIRE(message_of(check) == "");
  for (std::size_t i = 0; i < memory.size(); ++i) {
    memory[i] ^= std::byte{1};
    REQUIRE_THAT(message_of(check), contains("byte " + std::to_string(i) + " of the remote"));
    memory[i] ^= std::byte{1};
  }
  workload.reseed(2);
  REQUIRE_THAT(message_of(check), contains("wrong data"));
}

TEST_CASE("percentiles are taken by nearest rank, to within half a percent", "[perf]") {
  tools::perf::Histogram times;
  for (int i = 1; i <= 1000; ++i) times.add(i * i * 1e-9);
  for (const auto& [rank, nth] : {std::pair{0.0, 1}, {1.0, 10}, {50.0, 500}, {99.9, 999}})
    CHECK(std::abs(times.percentile(rank) / (nth * nth * 1e-9) - 1) < 0.005);
}

}  // namespace
}  // namespace farpoint::test
