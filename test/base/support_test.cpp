// The harness decides what counts as a pass, so it is tested too. The hidden [.specimen] tests
// misbehave on purpose, and are run in a second copy of this executable.
#include <unistd.h>

#include "support/matrix.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

TEST_ROLE("echo") {
  while (const auto message = parent.next()) parent.send(*message);
}
TEST_ROLE("wrong") { ROLE_CHECK(args.empty()); }
TEST_ROLE("crash") { raise(SIGTERM); }

TEST_CASE("specimen: failed check", "[.specimen]") { Peer("wrong", {.args = {"x"}}).wait(); }

TEST_CASE("specimen: crashed peer", "[.specimen]") {
  Peer peer("crash");
  REQUIRE(eventually([&] { return !peer.running(); }));
}

TEST_CASE("specimen: hang", "[.specimen]") {
  Peer peer("echo");
  peer.stop();
  dprintf(STDOUT_FILENO, "peer %d\n", peer.pid());
  allow(1ms);
  pause();
}

TEST_CASE("specimen: rows", "[.specimen]") {
  for_each_row({.feature = "demo", .rows = "self,shm,tcp"}, [](const Row& row) {
    if (row.name == "shm") skip("not today");
    CHECK(row.absent.empty());
    if (row.name == "tcp") ucx_cannot("it says no");
  });
}

TEST_CASE("specimen: early return", "[.specimen]") {
  const bool returns = GENERATE(false, true);
  if (returns) return;
  CHECK_FALSE(returns);
}

TEST_CASE("specimen: idle row", "[.specimen]") {
  for_each_row({.feature = "demo", .rows = "self,shm"}, [](const Row& row) {
    if (row.self()) CHECK(row.absent.empty());
  });
}

TEST_CASE("specimen: other hardware", "[.specimen]") { not_applicable("no such NIC"); }

struct Specimen {
  Output output;
  std::string results;
};

Specimen run_specimen(const std::string& name, const std::string& required = "",
                      const std::string& no_skips = "") {
  const TempDir dir;
  Output output =
      run({build_path("test/test_base"), "specimen: " + name},
          {.env = {"FARPOINT_TEST_RESULTS=" + dir / "results", "FARPOINT_TEST_ROWS",
                   "FARPOINT_TEST_REQUIRE=" + required, "FARPOINT_TEST_NO_SKIPS=" + no_skips}});
  return {std::move(output), read_file(dir / "results")};
}

TEST_CASE("a peer echoes any bytes, and can be stopped, resumed and killed") {
  Peer peer("echo");
  const std::string bytes = std::string(1 << 20, '\0') + "\n\xff";
  peer.send(bytes);
  REQUIRE((peer.receive() == bytes));
  peer.stop();
  peer.send("late");
  REQUIRE_THROWS(peer.receive(20ms));
  peer.resume();
  peer.expect("late");
  peer.kill();
  REQUIRE(peer.wait() == 128 + SIGKILL);
}

TEST_CASE("a peer's failed check or unnoticed crash fails the test") {
  const Specimen specimen = run_specimen(GENERATE("failed check", "crashed peer"));
  REQUIRE(specimen.output.status == 1);
  REQUIRE_THAT(specimen.results, contains("failed\tspecimen: "));
}

TEST_CASE("a hung test fails with its name and leaves no process") {
  const Specimen specimen = run_specimen("hang");
  REQUIRE(specimen.output.status == 1);
  REQUIRE_THAT(specimen.output.err, contains("specimen: hang"));
  const std::string& out = specimen.output.out;
  const std::string pid = std::to_string(std::stoi(out.substr(out.find("peer ") + 5)));
  REQUIRE(eventually([&] { return run({"cat", "/proc/" + pid + "/cmdline"}).out.empty(); }));
}

TEST_CASE("each row has its own outcome, and a required row cannot be skipped") {
  const Specimen plain = run_specimen("rows");
  REQUIRE(plain.output.status == 0);
  REQUIRE_THAT(plain.results, contains("passed\tspecimen: rows\tnode\tdemo\tself\t\n"));
  REQUIRE_THAT(plain.results, contains("skipped\tspecimen: rows\tnode\tdemo\tshm\tnot today\n"));
  REQUIRE_THAT(plain.results, contains("cannot\tspecimen: rows\tnode\tdemo\ttcp\tit says no\n"));

  const Specimen required = run_specimen("rows", "shm");
  REQUIRE(required.output.status == 1);
  REQUIRE_THAT(required.results, contains("failed\tspecimen: rows\tnode\tdemo\tshm"));
  REQUIRE(run_specimen("rows", "rc_verbs").output.status == 1);
}

TEST_CASE("a test or a row that asserts nothing fails") {
  const Specimen early = run_specimen("early return");
  REQUIRE(early.output.status == 1);
  REQUIRE_THAT(early.output.out, contains("nothing was asserted in \"specimen: early return\""));

  const Specimen idle = run_specimen("idle row");
  REQUIRE(idle.output.status == 1);
  REQUIRE_THAT(idle.results, contains("passed\tspecimen: idle row\tnode\tdemo\tself\t\n"));
  REQUIRE_THAT(idle.results, contains("failed\tspecimen: idle row\tnode\tdemo\tshm\tnothing"));
}

TEST_CASE("in CI a missing prerequisite fails, and a test for other hardware is still skipped") {
  const Specimen missing = run_specimen("rows", "", "1");
  REQUIRE(missing.output.status == 1);
  REQUIRE_THAT(missing.results, contains("failed\tspecimen: rows\tnode\tdemo\tshm"));
  REQUIRE_THAT(missing.output.out, contains("not today"));

  const Specimen other = run_specimen("other hardware", "", "1");
  REQUIRE(other.output.status == 0);
  REQUIRE_THAT(other.results, contains("skipped\tspecimen: other hardware"));
}

TEST_CASE("a network namespace has only the interfaces that it is given") {
  const Netns left;
  const Netns right;
  wire(left, "198.51.100.1/24", right, "198.51.100.2/24", "wire0");
  REQUIRE_THAT(right.run({"ls", "/sys/class/net"}), contains("wire0") && !contains("eth0"));
}

}  // namespace
}  // namespace farpoint::test
