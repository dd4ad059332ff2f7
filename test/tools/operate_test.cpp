// info and stat.

#include <nlohmann/json.hpp>

#include "diagnosis.hpp"
#include "farpoint/farpoint.hpp"
#include "tools/job.hpp"

namespace farpoint::test {
namespace {

std::string problems_of(const tools::MachineFacts& facts) {
  std::string text;
  for (const tools::Problem& problem : tools::diagnose(facts))
    text += problem.what + ": " + problem.cure + "\n";
  return text;
}

TEST_CASE("info names each fault of a machine and its fix, and finds none in a healthy machine",
          "[info]") {
  tools::MachineFacts facts;
  facts.resources = {{"rc_mlx5", "mlx5_0:1"}};
  facts.ports = {{.device = "mlx5_0", .gids = {Gid()}}};
  facts.free_shm = std::uint64_t{1} << 30U;
  REQUIRE(problems_of(facts) == "");
  const auto check = [&](const std::string& what, const std::string& cure, auto spoil) {
    tools::MachineFacts spoilt = facts;
    spoil(spoilt);
    CHECK(tools::diagnose(spoilt).size() == 1);
    CHECK_THAT(problems_of(spoilt), contains(what) && contains(cure));
  };
  check("limited to 64 KiB", "ulimit -l", [](auto& it) { it.locked_memory = 65536; });
  check("mlx5_0:1 is down", "ip link set", [](auto& it) { it.ports[0].active = false; });
  check("no GID", "IP address", [](auto& it) { it.ports[0].gids.clear(); });
  check("cannot open", "ibverbs-providers", [](auto& it) { it.resources.clear(); });
  check("64 MiB free", "--shm-size", [](auto& it) { it.free_shm = 64 << 20; });
  check("names eth9", "farpoint topo", [](auto& it) { it.unavailable_devices = {"eth9"}; });
  check("no verbs", "--with-verbs", [](auto& it) { it.ucx_has_verbs = false; });
  check("limited to 1024", "ulimit -n", [](auto& it) { it.open_files = 1024; });
}

TEST_CASE("info reads this machine", "[info]") {
  const Job job;
  const std::string text = job.ok({"info"});
  CHECK_THAT(text, contains("on UCX " + ucp::version()) && contains("\ntcp ") &&
                       contains("locked memory"));
  const auto limited =
      nlohmann::json::parse(run(Job::shell("ulimit -n 200; \"$0\" info --json")).out);
  CHECK(limited["limits"]["open_files"] == 200);
  CHECK_THAT(limited["problems"].dump(), contains("open files are limited to 200"));
  CHECK_THAT(limited["transports"]["tcp"].dump(), contains("\"lo\""));
  CHECK_THAT(run(Job::shell("UCX_MODULES=^ib,rdmacm \"$0\" info")).out,
             contains("has no verbs support"));
}

TEST_CASE("info shows RDMA ports and their GIDs, and finds one that is down", "[.guest]") {
  const std::string up = run(Job::shell("ulimit -l 65536; \"$0\" info")).out;
  CHECK_THAT(up, contains("rxe0:1") && contains("::ffff:") &&
                     contains("locked memory is limited to 64 MiB"));
  CHECK_THAT(up, !contains("is down"));
  const std::string parent = read_file("/sys/class/infiniband/rxe1/parent");
  const std::string interface = parent.substr(0, parent.size() - 1);
  REQUIRE(run({"ip", "link", "set", interface, "down"}).status == 0);
  CHECK_THAT(run(Job::command({"info"})).out, contains("port rxe1:1 is down"));
  REQUIRE(run({"ip", "link", "set", interface, "up"}).status == 0);
}

TEST_CASE("stat shows a node's traffic as a table, as JSON and for Prometheus, with names escaped",
          "[stat]") {
  const Job job;
  const std::string odd = "a\"\\\n\x1b[2J";
  const auto owner = job.expose({odd + "/kv", "--size", "4k", "--transports", "tcp"});
  CHECK_THAT(job.ok({"stat", odd}), contains("rails: tcp on lo\nno traffic yet"));
  const Node node({.name = "user", .rendezvous = job.store.url(), .devices = "lo"});
  const Endpoint ep = node.connect(odd).wait();
  const std::vector<std::byte> bytes(3000);
  ep.put(bytes, ep.open("kv").wait().at(0)).wait();

  const std::string table = job.ok({"stat", "user"});
  CHECK_THAT(table, contains(R"(a\"\\\n\x1b[2J  outgoing   tcp        lo>lo    carried)"));
  CHECK_THAT(table, contains("no NIC does RMA") && !contains("\x1b"));
  const auto served = nlohmann::json::parse(job.ok({"stat", odd, "--json"}))["traffic"];
  REQUIRE(served.size() == 1);  // The link that stat itself made is not listed.
  CHECK(served[0]["peer"] == "user");
  CHECK(served[0]["bytes_received"] == 3000);
  CHECK(nlohmann::json::parse(job.ok({"stat", "user", "--json"}))["traffic"][0]["peer"] == odd);

  const std::string metrics = job.ok({"stat", "user", "--prometheus"});
  CHECK_THAT(metrics, contains("path=\"carried\"} 3000\n") && !contains("\x1b"));
  if (!have_program("promtool")) skip("promtool is not installed");
  const Output checked = run({"promtool", "check", "metrics"}, {.input = metrics});
  CHECK(checked.out + checked.err == "");
  CHECK(checked.status == 0);
  CHECK(run({"promtool", "check", "metrics"}, {.input = metrics + odd}).status != 0);
}

TEST_CASE("stat reads an answer of several frames, and times out when no answer comes", "[stat]") {
  const Job job;
  const auto owner = job.expose({"a/kv", "--size", "8"});
  constexpr int visitors = 170;
  for (int i = 0; i < visitors; ++i) {
    Node({.name = std::string(250, 'n') + std::to_string(i),
          .rendezvous = job.store.url(),
          .transports = "shm,tcp",
          .devices = "lo"})
        .connect("a")
        .wait()
        .notify("here")
        .wait();
  }
  const std::string json = job.ok({"stat", "a", "--json"});
  REQUIRE(json.size() > 70'000);
  CHECK(nlohmann::json::parse(json)["traffic"].size() == visitors);
  job.fails(1, "\"nobody\"", {"stat", "nobody", "--timeout", "200ms"});
  owner->stop();
  job.fails(1, "may be stopped", {"stat", "a", "--timeout", "1s"});
}

}  // namespace
}  // namespace farpoint::test
