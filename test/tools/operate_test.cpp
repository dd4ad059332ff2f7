// info and stat.

#include <nlohmann/json.hpp>
#include <sstream>

#include "diagnosis.hpp"
#include "farpoint/farpoint.hpp"
#include "support/network.hpp"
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
  CHECK_THAT(table, contains("no NIC does RMA") && contains("  <=") && !contains("\x1b"));
  const auto served = nlohmann::json::parse(job.ok({"stat", odd, "--json"}))["traffic"];
  REQUIRE(served.size() == 1);  // The link that stat itself made is not listed.
  CHECK(served[0]["peer"] == "user");
  CHECK(served[0]["bytes_received"] == 3000);
  CHECK(nlohmann::json::parse(job.ok({"stat", "user", "--json"}))["traffic"][0]["peer"] == odd);

  const std::string metrics = job.ok({"stat", "user", "--prometheus"});
  CHECK_THAT(metrics, contains("path=\"carried\"} 3000\n") && !contains("\x1b"));
  CHECK_THAT(metrics, contains("# TYPE farpoint_operation_duration_seconds histogram\n") &&
                          contains("path=\"carried\",le=\"1e-06\"} ") &&
                          contains("path=\"carried\",le=\"+Inf\"} 1\n"));
  ep.notify("unread").wait();
  CHECK_THAT(job.ok({"stat", odd, "--prometheus"}),
             contains("farpoint_inbox_unread{kind=\"notification\"} 1\n") &&
                 contains("farpoint_inbox_bytes 6\n"));
  CHECK_THAT(job.ok({"stat", odd}), contains("unread: notifications 1, messages 0"));
  if (!have_program("promtool")) skip("promtool is not installed");
  const Output checked = run({"promtool", "check", "metrics"}, {.input = metrics});
  CHECK(checked.out + checked.err == "");
  CHECK(checked.status == 0);
  CHECK(run({"promtool", "check", "metrics"}, {.input = metrics + odd}).status != 0);
}

TEST_CASE("stat --watch shows what each interval has added, as rates", "[stat]") {
  const Job job;
  const Node node({.name = "user", .rendezvous = job.store.url()});
  const Segment segment = node.allocate("kv", 4096);
  const Endpoint ep = node.connect("user").wait();
  const RemoteAddress at = ep.open("kv").wait().at(0);
  const std::vector<std::byte> page(4096);
  ep.put(page, at).wait();
  const std::string idle = job.ok({"stat", "user", "--watch", "--interval", "1ms", "--count", "1"});
  CHECK_THAT(idle, contains("mapped  0 B/s  0 B/s     0.0/s") && !contains("<="));

  Process watching(Job::command({"stat", "user", "--watch", "--interval", "50ms"}), job.options());
  watching.wait_for_line("0.0/s");
  ep.put(page, at).wait();
  const std::string line = watching.wait_for_line("<=");
  const std::string out = watching.out();
  watching.kill();
  // The one put, divided by the length that its interval says it had.
  std::istringstream heading(out.substr(out.rfind("over ", out.find(line)) + 5));
  double time = 0;
  std::string unit;
  heading >> time >> unit;
  const double rate = std::stod(line.substr(line.rfind(' ', line.rfind("/s"))));
  CHECK(std::abs(rate - (unit == "ms;" ? 1000 : 1) / time) < 0.1);

  const std::string lines =
      job.ok({"stat", "user", "--watch", "--json", "--interval", "1ms", "--count", "2"});
  CHECK(std::ranges::count(lines, '\n') == 2);
  job.fails(2, "need --watch", {"stat", "user", "--count", "1"});
  job.fails(2, "--prometheus", {"stat", "user", "--watch", "--prometheus"});
}

TEST_CASE("ls folds the segments of a node that has many, unless it is asked for all", "[stat]") {
  const Job job;
  const Node node({.name = "decode", .rendezvous = job.store.url()});
  std::vector<Segment> segments;
  for (int i = 0; i < 12; ++i) {
    const Access access = i == 0 ? Access::read_only : Access::read_write;
    segments.push_back(node.allocate("layer" + std::to_string(i) + ".k", 1024, {.access = access}));
  }
  segments.push_back(node.allocate("meta7", 8));
  REQUIRE(eventually([&] { return std::ranges::count(job.ok({"ls", "--all"}), '\n') == 14; }));
  const Output few = job.farpoint({"ls"});
  CHECK_THAT(few.out, contains("layer*.k (12)  12 KiB  mixed") && contains("meta7  "));
  CHECK_THAT(few.err, contains("--all"));

  for (char c = 'n'; c <= 'w'; ++c) segments.push_back(node.allocate(std::string(1, c), 8));
  REQUIRE(eventually([&] {
    return nlohmann::json::parse(job.ok({"ls", "--json"}))["nodes"][0]["segments"].size() == 23;
  }));
  const std::string many = job.farpoint({"ls"}).out;
  CHECK(std::ranges::count(many, '\n') == 9);
  CHECK_THAT(many, contains("... (5)        40 B"));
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

TEST_CASE("stat, get, put and ls are no members, so killing them disturbs no barrier", "[stat]") {
  const Job job;
  const Node first({.name = "first", .rendezvous = job.store.url(), .devices = "lo"});
  const Node second({.name = "second", .rendezvous = job.store.url(), .devices = "lo"});
  const Segment segment = first.allocate("kv", 1 << 20);
  REQUIRE(first.next_peer_event().wait().peer.name == "second");
  Request<PeerEvent> event = first.next_peer_event();
  Request<> barrier = first.barrier("step", 2);

  // Even with a member's name in the environment, a visitor does not pass for that member.
  ProcessOptions options = job.options();
  options.env.emplace_back("FARPOINT_NAME=second");
  CHECK(run(Job::command({"stat", "first"}), options).err == "");
  Process waiting(Job::command({"stat", "absent"}), job.options());
  REQUIRE(has_made_its_node(waiting));
  Process listing(Job::command({"ls", "--wait", "9"}), job.options());
  Process reading(Job::shell("\"$0\" get first/kv - --path carried | sleep 600"), job.options());
  Process writing(Job::shell("(echo; sleep 600) | \"$0\" put - first/kv --path carried"),
                  job.options());
  REQUIRE(eventually([&] { return first.stats().traffic.size() == 2; }));
  CHECK(first.peers().size() == 1);
  for (Process* visitor : {&waiting, &listing, &reading, &writing}) visitor->kill();

  // Events come in order, so the next one would be a visitor's.
  Process member(Job::shell("FARPOINT_NAME=third exec \"$0\" stat absent --join"), job.options());
  CHECK(event.wait().peer.name == "third");
  second.barrier("step", 2).wait();
  barrier.wait();
}

TEST_CASE("stat reaches a node by its address when the store is down or lacks it", "[stat]") {
  const Job job;
  const ScopedEnv token("FARPOINT_TOKEN", "sesame");
  const std::string address = "127.0.0.1:" + std::to_string(free_port());
  const auto owner = job.expose({"a/kv", "--size", "8", "--listen", address});
  const TempDir empty;
  write_file(empty / "file", "");
  for (const std::string& store : {"redis://127.0.0.1:" + std::to_string(free_port()) + "/job",
                                   empty.url() + "/file/job", empty.url() + "/job"}) {
    CHECK_THAT(job.ok({"stat", address, "--rendezvous", store}), contains("no traffic yet"));
  }

  INFO("a name that looks like an address is a name first");
  const std::string name = "127.0.0.1:" + std::to_string(free_port());
  const auto named = job.expose({name + "/kv", "--size", "8"});
  CHECK_THAT(job.ok({"stat", name}), contains("no traffic yet"));
}

}  // namespace
}  // namespace farpoint::test
