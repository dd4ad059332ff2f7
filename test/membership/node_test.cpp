// Names, records, peers and barriers as a program sees them.

#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>

#include "membership/keys.hpp"
#include "membership/member.hpp"
#include "membership/remote_node.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

std::set<std::string> files_in(const TempDir& dir) {
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(dir.path())) {
    if (!entry.is_directory()) files.insert(entry.path().lexically_relative(dir.path()));
  }
  return files;
}

/// The processes that made the System V shared memory that exists now.
std::set<pid_t> system_v_creators() {
  std::set<pid_t> creators;
  std::istringstream table(read_file("/proc/sysvipc/shm"));
  for (std::string line; std::getline(table, line);) {
    std::string skipped;
    pid_t creator = 0;
    if (std::istringstream(line) >> skipped >> skipped >> skipped >> skipped >> creator) {
      creators.insert(creator);
    }
  }
  return creators;
}

}  // namespace

TEST_CASE("a Node lists its peers with their metadata, and hears them join, leave and die") {
  const TempDir dir;
  const Node node(on_loopback(dir.url(), "watcher"));
  CHECK(node.peers().empty());
  {
    NodeOptions options = on_loopback(dir.url(), "leaver");
    options.metadata = std::string("\0\xff", 2);
    const Node leaver(options);
    const auto peers = node.peers();
    REQUIRE(names_of(peers) == Strings{"leaver"});
    CHECK(peers[0].metadata == options.metadata);
    CHECK(peers[0].incarnation == leaver.self().incarnation);
    CHECK(next_event(node) == "joined leaver");
  }
  CHECK(next_event(node) == "left leaver");

  RemoteNode victim(on_loopback(dir.url(), "victim"));
  victim.start();
  CHECK(next_event(node) == "joined victim");
  const Endpoint endpoint = node.connect("victim").wait();
  victim.kill();
  CHECK(next_event(node) == "lost victim");
  CHECK(has_node(*open_store(dir.url()), "victim"));  // Its lease has not ended yet.
  CHECK(node.peers().empty());
}

TEST_CASE("a Node's barrier is reusable, and ends in a timeout, a cancel or a loss") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  const Node node(on_loopback(dir.url(), "a"));
  RemoteNode other(on_loopback(dir.url(), "b"));
  other.start();
  for (int round = 0; round < 10; ++round) {
    other.send("barrier step 2");
    node.barrier("step", 2).wait();
    other.expect("ok");
  }
  CHECK(times_out_with("1 of 2", [&] {
    return message_of([&] { node.barrier("step", 2, {.timeout = 50ms}).wait(); });
  }));

  auto cancelled = node.barrier("cancelled", 2);
  REQUIRE(await_arrivals(*store, "cancelled", 1));
  cancelled.cancel();
  CHECK(error_of([&] { cancelled.wait(); }) == errc::cancelled);
  CHECK(await_arrivals(*store, "cancelled", 0));

  auto failing = node.barrier("step", 2);
  other.kill();
  CHECK(error_of([&] { failing.wait(); }) == errc::peer_lost);
}

TEST_CASE("a restarted Node takes its name and segments over, and a second live one cannot") {
  const TempDir dir;
  const Node client(on_loopback(dir.url(), "client"));
  RemoteNode first(on_loopback(dir.url(), "owner"));
  RemoteNode second(on_loopback(dir.url(), "owner"));
  first.start();
  CHECK_THAT(second.ask("start"), contains(describe(errc::name_taken)) &&
                                      contains("process " + std::to_string(first.pid())));
  first.kill();
  auto connecting = client.connect("owner");  // It finds the dead one's record first.
  second.start();
  const Endpoint endpoint = connecting.wait();
  CHECK(endpoint.peer().pid == second.pid());
  CHECK(round_trip(endpoint, endpoint.open("kv").wait(), 1));
}

TEST_CASE("a killed Node leaves no file and no shared memory behind for good") {
  if (run({"unshare", "--mount", "true"}).status != 0) skip("mount namespaces are not permitted");
  const TempDir dir;
  const TempDir own;  // Its /dev/shm and its temporary directory.
  const std::string confine = R"(mount --bind "$0" /dev/shm && TMPDIR=$0 exec "$@")";
  const Strings prefix{"unshare", "--mount", "sh", "-c", confine, own.path()};
  NodeOptions options = on_loopback(dir.url(), "first");
  options.lease = scaled(1s);
  RemoteNode first(options, prefix);
  options.name = "second";
  RemoteNode second(options, prefix);
  first.start();
  second.start();
  REQUIRE(first.ask("transfer second") == "shm");
  REQUIRE(second.ask("transfer first") == "shm");
  REQUIRE(files_in(dir).size() > 2);
  const std::set<pid_t> killed{first.pid(), second.pid()};
  first.kill();
  second.kill();

  CHECK(files_in(own).empty());
  CHECK(std::ranges::none_of(system_v_creators(), [&](pid_t pid) { return killed.contains(pid); }));
  // Whoever opens the store next clears the ended leases away.
  CHECK(eventually([&] {
    open_store(dir.url());
    return files_in(dir) == std::set<std::string>{"bell", "swept"};
  }));
}

TEST_CASE("farpoint ls lists the records of release 0.1.0") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  std::istringstream lines(read_file(source_path("test/formats/1/records.txt")));
  for (std::string key, value; lines >> key >> value;) {
    REQUIRE(store->put_if_absent(key, value, store->grant(60s)));
  }
  const Output listed =
      run({build_path("tools/farpoint"), "ls", "--json", "--rendezvous", dir.url()});
  CHECK(listed.status == 0);
  CHECK_THAT(listed.out, contains(R"("name":"decode")") && contains(R"("name":"kv")") &&
                             contains(R"("damaged":[])"));
}

TEST_CASE("a bad name or lease is refused, and nothing is written") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  NodeOptions options = on_loopback(dir.url(), "a\xe6\xbc");
  CHECK_THAT(message_of([&] { const Node node(options); }), contains("UTF-8"));
  options.name = "a";
  options.lease = -1s;
  CHECK_THAT(message_of([&] { const Node node(options); }), contains("lease"));
  CHECK(store->list("").entries.empty());

  const Node node(on_loopback(dir.url(), "a"));
  for (const char* name : {"", "a\xe6\xbc"}) {
    CHECK(error_of([&] { std::ignore = node.allocate(name, 1); }) == errc::invalid_argument);
    CHECK(error_of([&] { node.barrier(name, 1).wait(); }) == errc::invalid_argument);
  }
  CHECK(error_of([&] { node.barrier(std::string(256, 'x'), 1).wait(); }) == errc::too_large);
  CHECK(store->list("").entries.size() == 1);
}

TEST_CASE("a damaged record gives bad_record and changes no byte") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  const Node owner(on_loopback(dir.url(), "owner"));
  const Node client(on_loopback(dir.url(), "client"));
  const Segment kv = owner.allocate("kv", 4096);
  kv.publish().wait();
  const auto write = [&] {
    const Endpoint endpoint = client.connect("owner").wait();
    round_trip(endpoint, endpoint.open("kv").wait(), 1);
  };
  SECTION("of the node") {
    damage(*store, detail::keys::node("owner"));
    CHECK(client.peers().empty());
    CHECK_THAT(message_of([&] { const Node twin(on_loopback(dir.url(), "owner")); }),
               contains("cannot tell who has the name") && contains("checksum"));
  }
  SECTION("of the segment") { damage(*store, detail::keys::segment("owner", "kv")); }
  CHECK(error_of(write) == errc::bad_record);
  CHECK(std::ranges::count(kv.bytes(), std::byte{0}) == 4096);
}

}  // namespace farpoint::test
