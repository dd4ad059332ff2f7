// The commands between two hosts, without a store.

#include "base/text.hpp"
#include "rendezvous/named_host.hpp"
#include "support/servers.hpp"
#include "tools/job.hpp"

namespace farpoint::test {
namespace {

/// `server` has 198.51.100.1 and 2001:db8::1, and resolves its own name as Debian does.
struct TwoHosts {
  TwoHosts() {
    wire(server, "198.51.100.1/24", client, "198.51.100.2/24");
    server.run({"ip", "address", "add", "2001:db8::1/64", "dev", "eth0", "nodad"});
    client.run({"ip", "address", "add", "2001:db8::2/64", "dev", "eth0", "nodad"});
  }

  static Strings on(const NamedHost& host, const std::string& arguments) {
    return host.command(Job::command(split(arguments + " --transports tcp", ' ')));
  }

  Output from_client(const std::string& arguments, const std::string& input = "") const {
    return run(on(client, arguments), {.env = options.env, .input = input});
  }

  /// Returns the local addresses of the listening TCP sockets of `host`.
  static Strings listeners(const NamedHost& host) {
    if (!have_program("ss")) skip("ss is not installed");
    return split_list(host.run({"sh", "-c", "ss -Hltn | awk '{printf \"%s,\", $4}'"}));
  }

  NamedHost server{"head", "127.0.1.1 head\n"};
  NamedHost client{"other", "198.51.100.1 head\n198.51.100.2 both\n198.51.100.1 both\n"};
  ProcessOptions options{.env = {"FARPOINT_TOKEN=sesame", "FARPOINT_DEVICES"}};
};

TEST_CASE("put, get and stat reach an owner by its address, with a token and no store") {
  const TwoHosts hosts;
  Process owner(
      TwoHosts::on(hosts.server, "expose decode/kv --size 5 --rendezvous none --listen :7400"),
      hosts.options);
  CHECK_THAT(owner.wait_for_line("ready"), contains("ready decode/kv (5 B) at ") &&
                                               contains("198.51.100.1:7400") &&
                                               contains("[2001:db8::1]:7400"));
  for (const std::string host : {"198.51.100.1", "[2001:db8::1]", "head"}) {
    CAPTURE(host);
    const std::string word = host.substr(0, 4);
    const Output put = hosts.from_client("put - " + host + ":7400/kv --rendezvous none", word);
    CHECK(put.err == "");
    CHECK(
        hosts.from_client("get " + host + ":7400/kv - --size 4 --rendezvous NONE --encrypt").out ==
        word);
    CHECK_THAT(hosts.from_client("stat " + host + ":7400 --rendezvous none").out,
               contains("incoming"));
  }
  const Output stranger = run(TwoHosts::on(hosts.client, "get head:7400/kv - --rendezvous none"),
                              {.env = {"FARPOINT_TOKEN=barley"}});
  CHECK(stranger.status == 1);
  CHECK_THAT(stranger.err, contains("token"));
}

TEST_CASE("without a store, a command that only dials listens on loopback alone") {
  const TwoHosts hosts;
  Process owner(TwoHosts::on(hosts.server, "expose a/kv --size 5 --rendezvous none --listen :7400"),
                hosts.options);
  owner.wait_for_line("ready");
  const Process waiting(TwoHosts::on(hosts.client, "get head:7400/absent - --rendezvous none"),
                        hosts.options);
  Strings listeners;
  REQUIRE(eventually([&] { return !(listeners = TwoHosts::listeners(hosts.client)).empty(); }));
  for (const std::string& each : listeners) CHECK(each.starts_with("127.0.0.1:"));
}

TEST_CASE("perf's server is reached by a name that it resolves to loopback, on one port") {
  const TwoHosts hosts;
  Process server(TwoHosts::on(hosts.server, "perf --listen head:7400"), hosts.options);
  CHECK(server.wait_for_line("ready") == "ready on port 7400");
  // Each run's node takes the port anew, and the last run does not end.
  const TempDir files;
  write_file(files / "batch", "a -t put -n 5\nb -t fadd -n 5\nc -t get -n 100000000000\n");
  // Nothing listens at the first address of `both`.
  Process client(
      TwoHosts::on(hosts.client, "perf both -p 7400 --encrypt --json -b " + files / "batch"),
      hosts.options);
  CHECK_THAT(client.wait_for_line(R"("test":"fadd")"), contains(R"("verified":true)"));
  server.wait_for_line("get, ");
  Strings listeners;
  REQUIRE(eventually([&] { return !(listeners = TwoHosts::listeners(hosts.server)).empty(); }));
  for (const std::string& each : listeners) CHECK(each.ends_with(":7400"));
}

TEST_CASE("a port without its colon is refused, and not taken for an address") {
  const Job job;
  job.fails(2, ":PORT", {"perf", "--listen", "7400"});
  job.fails(2, ":PORT", {"expose", "a/b", "--size", "1", "--listen", "7400"});
  require_store("http");
  job.fails(2, ":PORT", {"serve", "--listen", "7400"});
}

TEST_CASE("what needs a store or a token says so") {
  const Job job;
  const ScopedEnv no_token("FARPOINT_TOKEN", std::nullopt);
  job.fails(2, "need a store", {"perf", "--name", "gauge", "--rendezvous", "none"});
  job.fails(1, "needs a store", {"ls", "--rendezvous", "none"});
  job.fails(2, "FARPOINT_TOKEN", {"expose", "a/b", "--size", "1", "--rendezvous", "none"});
  job.fails(2, "HOST:PORT", {"get", "decode/kv", "-", "--rendezvous", "none"});
  job.fails(2, "FARPOINT_TOKEN",
            {"stat", "127.0.0.1:" + std::to_string(free_port()), "--rendezvous", "none"});
}

}  // namespace
}  // namespace farpoint::test
