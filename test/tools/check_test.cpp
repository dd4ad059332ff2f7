// `farpoint check` must pass what works, and nothing else.

#include <nlohmann/json.hpp>
#include <set>

#include "base/format.hpp"
#include "check/plan.hpp"
#include "farpoint/ucp/context.hpp"
#include "support/network.hpp"
#include "tools/job.hpp"

namespace farpoint::test {
namespace {

using CheckJson = nlohmann::json;

/// The command `check`, with limits that a busy machine does not reach.
Strings check_command(Strings arguments) {
  arguments.insert(arguments.begin(), {"check", "--timeout", "20s", "--time-limit", "10m"});
  return Job::command(arguments);
}

/// Returns the rows of a report as lines such as `host exposed shm carried ok`.
std::set<std::string> report_rows(const CheckJson& report) {
  std::set<std::string> rows;
  for (const CheckJson& row : report.at("rows")) {
    const CheckJson& route = row["route"].is_null() ? row : row["route"];
    rows.insert(fmt::format("{} {} {} {} {}", row.value("local", ""), row.value("remote", ""),
                            route.value("transport", ""), route.value("path", ""),
                            row.value("result", "")));
  }
  return rows;
}

TEST_CASE("check passes what works, shows what is absent, and reports no secret", "[check]") {
  const Job job;
  const Output done =
      run(check_command({"--json"}), job.options({no_gpus, "FARPOINT_TOKEN=open-sesame"}));
  CAPTURE(done.out);
  REQUIRE(done.err == "");
  REQUIRE(done.status == 0);
  const CheckJson report = CheckJson::parse(done.out);
  CHECK(report_rows(report) ==
        std::set<std::string>{"host allocated shm mapped ok", "host exposed shm carried ok",
                              "host allocated shm carried ok", "host allocated shm direct ok",
                              "host exposed shm direct ok", "host allocated tcp carried ok",
                              "host exposed tcp carried ok", "  rdma auto absent",
                              "cuda cuda  auto absent"});
  for (const CheckJson& step : report["rows"][0]["steps"]) CHECK(step["result"] == "ok");
  CHECK(report["rows"][0]["steps"]["get"]["bytes_per_second"] > 0);
  CHECK(report["local"]["ucx_version"] == ucp::version());
  CHECK(report["local"].contains("topology"));
  CHECK_THAT(done.out, !contains("open-sesame") && !contains(job.store.path()));
}

TEST_CASE("check finds one wrong bit, and exits with 1", "[check]") {
  const Job job;
  Strings variables = faulty_socket("flip");
  variables.emplace_back(no_gpus);
  const Output done = run(check_command({"--transports", "tcp", "--json"}), job.options(variables));
  CAPTURE(done.out, done.err);
  REQUIRE(done.status == 1);
  const CheckJson report = CheckJson::parse(done.out);
  CHECK(report["summary"] == "0 ok, 2 wrong, 3 absent");
  const CheckJson& steps = report["rows"][1]["steps"];
  for (const char* step : {"put", "get", "notify"}) {
    CHECK(steps[step]["result"] == "wrong");
    CHECK_THAT(steps[step].value("cure", ""), contains("do not trust"));
    CHECK_FALSE(steps[step].contains("bytes_per_second"));
  }
  CHECK(steps["atomic"]["result"] == "ok");
}

TEST_CASE("check reports a crash in its row, and goes on", "[check]") {
  const Job job;
  Strings variables = faulty_socket("crash");
  variables.emplace_back(no_gpus);
  const Output done = run(check_command({"--path", "carried"}), job.options(variables));
  CAPTURE(done.out, done.err);
  CHECK(done.status == 1);
  CHECK_THAT(done.out, contains("FAILED [1]") && contains("[1] put: the test's process died of") &&
                           contains("Cure: ") && contains("Not passed: 2 ok, 2 failed, 2 absent"));
}

TEST_CASE("check does not pass if it has tried nothing", "[check]") {
  const Job job;
  const Output done = run(check_command({"--transports", "self"}), job.options({no_gpus}));
  CHECK(done.status == 1);
  CHECK_THAT(done.out, contains("Not passed: 0 ok, 4 absent"));
  job.fails(1, "raise --time-limit", {"check", "--time-limit", "0s"});
  job.fails(2, "\"pigeon\"", {"check", "--transports", "pigeon"});
  job.fails(2, "without --serve", {"check", "--serve", "a", "--peer", "b"});
}

TEST_CASE("check tests two hosts, and the server outlives the peers that it kills", "[check]") {
  const Job job;
  const Netns left;
  const Netns right;
  wire(left, "198.51.100.1/24", right, "198.51.100.2/24");
  wire(left, "203.0.113.1/24", right, "203.0.113.2/24", "eth1");
  wire(left, "192.0.2.1/24", right, "", "eth2");
  const ProcessOptions options = job.options(
      {no_gpus, "FARPOINT_DEVICES", "FARPOINT_RENDEZVOUS=none", "FARPOINT_TOKEN=secret"});
  const auto inside = [](const Netns& host, const Strings& arguments) {
    Strings command = host.prefix();
    std::ranges::copy(check_command(arguments), std::back_inserter(command));
    return command;
  };
  Process server(inside(right, {"--serve", "right", "--listen", ":7400"}), options);
  server.wait_for_line("ready as right");
  const Output done = run(inside(left, {"--peer", "198.51.100.2:7400", "--json"}), options);
  CAPTURE(done.out, done.err);
  REQUIRE(done.status == 0);
  const CheckJson report = CheckJson::parse(done.out);
  CHECK(report["summary"] == "4 ok, 4 absent");
  for (const CheckJson& row : report["rows"]) {
    if (row["transport"] != "tcp") continue;
    // The peer has no address behind eth2, and what eth0 carries must not pass for it.
    CHECK(row["result"] == (row["nic"] == "eth2" ? "absent" : "ok"));
    if (row["result"] != "ok") continue;
    CHECK(row["route"]["rails"][0]["local_device"] == row["nic"]);
    CHECK(row["steps"]["kill"]["result"] == "ok");
  }
  CHECK(server.wait() == 0);
  CHECK_THAT(server.out(), contains("checked: 4 ok"));
}

TEST_CASE("check moves the memory of each simulated GPU, and says that it is one", "[check]") {
  const Job job;
  const Output done = run(check_command({"--json"}), job.options(simulated_gpus()));
  CAPTURE(done.out, done.err);
  REQUIRE(done.status == 0);
  const CheckJson report = CheckJson::parse(done.out);
  CHECK(report["local"]["gpus"] == Strings{"Simulated GPU", "Simulated GPU"});
  for (const char* row : {"cuda:0 cuda:1 cuda_ipc mapped ok", "cuda:1 cuda:0 cuda_ipc mapped ok",
                          "cuda:0 cuda:1 shm carried ok", "cuda:1 cuda:1 tcp carried ok",
                          "host cuda:0 tcp carried ok", "cuda:0 allocated tcp carried ok"}) {
    CAPTURE(row);
    CHECK(report_rows(report).contains(row));
  }
}

TEST_CASE("check says why a GPU's bytes went through host memory", "[check]") {
  const Job job;
  Strings variables = simulated_gpus();
  variables.insert(variables.end(), {"SIMULATED_CUDA_IPC=0", "CUDA_VISIBLE_DEVICES=0"});
  const Output done = run(check_command({"--transports", "shm"}), job.options(variables));
  CAPTURE(done.out, done.err);
  CHECK(done.status == 0);
  CHECK_THAT(done.out, contains("Simulated GPU: cuda:0\n") &&
                           contains("slower than it could be: ") && contains("IPC"));
}

TEST_CASE("check tries a Soft-RoCE device on both of its paths", "[check][.guest]") {
  const Job job;
  allow(std::chrono::minutes(3));
  const Output done = run(check_command({"--json", "--transports", "rc", "--devices", "rxe0"}),
                          job.options(), std::chrono::minutes(3));
  CAPTURE(done.out, done.err);
  REQUIRE(done.status == 0);
  const CheckJson report = CheckJson::parse(done.out);
  CHECK(report["summary"] == "3 ok, 3 absent");
  CHECK(report_rows(report).contains("host exposed rc direct ok"));
  CHECK(report_rows(report).contains("host allocated rc carried ok"));
}

TEST_CASE("a check's plan covers the NICs of both hosts, and each GPU on a near NIC", "[check]") {
  using tools::check::Host;
  const Host local{.place = "a",
                   .interfaces = {"eth0"},
                   .rails = {{"rc_x", "mlx5_0:1", {1}}, {"rc_x", "mlx5_1:1", {0}}},
                   .gpus = {"GPU", "GPU"}};
  const Host remote{.place = "b",
                    .interfaces = {"eno1"},
                    .rails = {{"rc_x", "mlx5_1:1"}, {"rc_x", "mlx5_0:1"}, {"rc_v", "irdma0:1"}}};
  Strings tried;
  for (const tools::check::Way& way : plan_check(local, remote, Path::direct)) {
    tried.push_back(fmt::format("{} {} {} {}>{}", way.transport, way.local_devices,
                                way.remote_devices, way.rows.back().local, way.rows.back().remote));
  }
  CHECK(tried == Strings{"tcp   >", "rc_x mlx5_0:1,eth0 mlx5_0:1,eno1 cuda:1>allocated",
                         "rc_x mlx5_1:1,eth0 mlx5_1:1,eno1 cuda:0>allocated",
                         "rc mlx5_0:1,eth0 irdma0:1,eno1 host>exposed"});
}

}  // namespace
}  // namespace farpoint::test
