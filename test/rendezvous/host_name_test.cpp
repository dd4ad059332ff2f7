// The built-in server, when it is told to listen on a host's name.

#include "base/listening.hpp"
#include "farpoint/node/node.hpp"
#include "helpers.hpp"
#include "named_host.hpp"

namespace farpoint::test {
namespace {

/// Two hosts on two subnets. `head` has 198.51.100.1 and 203.0.113.1.
struct Site {
  explicit Site(const std::string& hosts_of_head) : head("head", hosts_of_head) {
    require_store("http");
    wire(head, "198.51.100.1/24", other, "198.51.100.2/24", "eth0");
    wire(head, "203.0.113.1/24", other, "203.0.113.2/24", "eth1");
  }

  Strings serve(const std::string& listen) const {
    return head.command({build_path("tools/farpoint"), "serve", "--listen", listen});
  }

  static bool reaches(const NamedHost& from, const std::string& address) {
    return run(from.command({build_path("tools/farpoint"), "ls", "--rendezvous",
                             "http://:sesame@" + address + "/job"}))
               .status == 0;
  }

  NamedHost head;
  NamedHost other{"other", "198.51.100.1 head\n"};
};

const ProcessOptions with_token{.env = {"FARPOINT_TOKEN=sesame"}};
const ProcessOptions without_token{.env = {"FARPOINT_TOKEN"}};

TEST_CASE("only the host's own name hides behind loopback") {
  const auto hides = [](const char* name, const Strings& addresses, const char* own = "head.lan") {
    std::vector<IpAddress> resolved;
    for (const std::string& each : addresses) resolved.push_back(resolve(each, 0, each).front());
    return hides_behind_loopback(name, resolved, own);
  };
  CHECK(hides("head", {"127.0.1.1"}));
  CHECK(hides("HEAD.example.org", {"127.0.0.1", "::1", "fe80::1"}));
  CHECK(hides("alias", {"127.0.1.1"}));
  CHECK_FALSE(hides("head", {"127.0.1.1", "198.51.100.1"}));
  CHECK_FALSE(hides("alias", {"127.0.0.1"}));
  CHECK_FALSE(hides("127.0.1.1", {"127.0.1.1"}));
  CHECK_FALSE(hides("localhost", {"127.0.0.1"}, "localhost.localdomain"));
  CHECK_FALSE(hides("head.localhost", {"127.0.0.1"}));
}

TEST_ROLE("serving node") {
  const Node node({.rendezvous = "http://head:7420/job", .token = "sesame", .serve = true});
  parent.send("ready");
  parent.wait_closed();
}

TEST_CASE("other hosts reach a node's store though its host's name resolves to loopback") {
  const Site site(GENERATE("127.0.1.1 head.lan head\n", "127.0.0.1 head\n::1 head\n"));
  Peer node("serving node", {.prefix = site.head.command({})});
  node.expect("ready");
  CHECK(Site::reaches(site.other, "head:7420"));
  node.finish();
}

TEST_CASE("serve listens on all that a name stands for, and on no more") {
  const auto [listen, first, second] = GENERATE(table<std::string, bool, bool>({
      {"head", true, true},
      {"", true, true},
      {"both", true, true},
      {"mixed", false, true},
      {"localhost", false, false},
      {"127.0.1.1", false, false},
  }));
  CAPTURE(listen);
  const Site site(
      "127.0.1.1 head\n192.0.2.1 both\n198.51.100.1 both\n203.0.113.1 both\n"
      "127.0.1.1 mixed\n203.0.113.1 mixed\n");
  Process server(site.serve(listen + ":0"), with_token);
  const std::string ready = server.wait_for_line("ready");
  const std::string port = ready.substr(ready.rfind(':'));
  CHECK(Site::reaches(site.other, "198.51.100.1" + port) == first);
  CHECK(Site::reaches(site.other, "203.0.113.1" + port) == second);
  CHECK(Site::reaches(site.head, ready.substr(ready.find("//") + 2)));
}

TEST_CASE("without a token, a name serves its loopback addresses alone and says so") {
  const Site site("127.0.1.1 head\n127.0.1.1 mixed\n198.51.100.1 mixed\n198.51.100.1 outer\n");
  for (const std::string name : {"head", "mixed"}) {
    Process server(site.serve(name + ":7420"), without_token);
    server.wait_for_line("ready");
    CHECK_THAT(server.err(), contains("this host alone") && contains("FARPOINT_TOKEN"));
    CHECK(Site::reaches(site.head, "127.0.1.1:7420"));
    CHECK_FALSE(Site::reaches(site.other, "head:7420"));
  }
  for (const char* listen : {"outer:7420", ":7420"})
    CHECK_THAT(run(site.serve(listen), without_token).err, contains("without a token"));
}

TEST_CASE("a server does not share a name's addresses with another") {
  const Site site("198.51.100.1 both\n203.0.113.1 both\n");
  Process first(site.serve("203.0.113.1:7420"), with_token);
  first.wait_for_line("ready");
  CHECK_THAT(run(site.serve("both:7420"), with_token).err, contains("already in use"));
}

}  // namespace
}  // namespace farpoint::test
