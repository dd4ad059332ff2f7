#include "farpoint/rendezvous/server.hpp"
#include "helpers.hpp"
#include "rendezvous/embed.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

void check_refused(const Cases& cases) {
  for (const auto& one : cases) {
    CAPTURE(one.first);
    const auto open = [&] { open_store(one.first); };
    CHECK(error_of(open) == errc::invalid_argument);
    CHECK_THAT(message_of(open), contains(one.second) && !contains("sesame"));
  }
}

TEST_CASE("a mistyped or missing scheme is named, without the URL's secrets") {
  check_refused({{"ectd://me:sesame@localhost/job", R"(unknown scheme "ectd"; the known ones are)"},
                 {"me:sesame@localhost:2379", "must start with a scheme"},
                 {"me:sesame@redis://localhost", "must start with a scheme"},
                 {"file://relative/path", "absolute path"},
                 {"file://", "absolute path"}});
}

TEST_CASE("the rendezvous none opens no store, and says so") {
  CHECK(error_of([] { open_store("none"); }) == errc::unsupported);
  CHECK_THAT(message_of([] { open_store("None"); }), contains("needs a store"));
}

TEST_CASE("a scheme is registered once, and found in any case") {
  const auto factory = [](std::string_view url, const StoreOptions&) {
    return open_store("mem://" + std::string(url));
  };
  register_store("Own+1", factory);
  CHECK(open_store("OWN+1://Path")->url() == "mem://own+1://Path");
  CHECK(error_of([&] { register_store("own+1", factory); }) == errc::name_taken);
  CHECK(error_of([&] { register_store("file", factory); }) == errc::name_taken);
  CHECK(error_of([&] { register_store("own://", factory); }) == errc::invalid_argument);
  CHECK(error_of([] { register_store("empty", {}); }) == errc::invalid_argument);
}

TEST_CASE("a back end that was left out says how to get it") {
  const std::string program = build_path("test/rendezvous/left_out");
  for (const std::string& kind : server_kinds()) {
    const Output output = run({program, kind + "://me:sesame@localhost/job"});
    CHECK(output.status == 1);
    CHECK_THAT(output.out, contains("-D" + kind + "=enabled") && !contains("sesame"));
  }
  CHECK_THAT(run({program}).out, contains("libevent-dev"));
  CHECK(run({program, "mem://job"}).status == 0);
}

TEST_CASE("a malformed URL is refused with its cause, without its secrets") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  require_store(kind);
  const std::string start = kind + "://me:sesame@";
  check_refused({{start + "/job", "no host"},
                 {start + "localhost,/job", "no host"},
                 {start + "localhost:99999/job", "Port number"},
                 {start + "localhost:port/job", "Port number"},
                 {start + "localhost:0/job", "port 0"},
                 {start + "[::1:2379/job", "malformed"},
                 {start + "localhost/job?password=sesame", R"(no parameter "password")"},
                 {kind + "://me:1/sesame@localhost/job", "%2F"},
                 {kind + "://me:sesame/job", "Port number"}});
  if (kind != "etcd") check_refused({{start + "localhost:1,localhost:2/job", "one HOST:PORT"}});
  if (kind == "redis") check_refused({{start + "localhost/job?db=-1", "db is not a number"}});
  CHECK(open_store(start + "[::1]:7/a%2Fb/")->url() == kind + "://[::1]:7/a%2Fb");
}

TEST_CASE("a refused connection names the store and the cause") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  require_store(kind);
  const std::string place = "127.0.0.1:" + std::to_string(free_port()) + "/job";
  const auto get = [&] { open_patiently(kind + "://me:sesame@" + place)->get("key"); };
  CHECK(error_of(get) == errc::unreachable);
  CHECK_THAT(message_of(get), contains(kind + "://" + place) && contains("Connection refused") &&
                                  !contains("sesame"));
}

TEST_ROLE("client") {
  const auto store = open_patiently(args.at(0));
  put(*store, "key", "value", store->grant(long_lease));
  ROLE_CHECK(get(*store, "key").value == "value");
}

TEST_CASE("a store is reached over IPv6") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  const Netns network;
  const StoreHost host(kind, {.address = "::1", .prefix = network.prefix()});
  CHECK_THAT(host.url(), contains("://[::1]:"));
  Peer("client", {.args = {host.url()}, .prefix = network.prefix()}).finish();
}

TEST_ROLE("listener") {
  const auto listen = [](const ServerOptions& options) {
    return message_of([&] { const StoreServer server(options); });
  };
  for (const char* anywhere : {"0.0.0.0:0", "[::]:0"}) {
    ROLE_CHECK(listen({.listen = anywhere}).find("FARPOINT_TOKEN") != std::string::npos);
    ROLE_CHECK(listen({.listen = anywhere, .token = "sesame"}).empty());
    ROLE_CHECK(listen({.listen = anywhere, .insecure = true}).empty());
  }
  ROLE_CHECK(error_of([] { embed_server("http://0.0.0.0/job", "", false); }) ==
             errc::invalid_argument);
  const StoreServer server;
  ROLE_CHECK(server.url() == "http://127.0.0.1:7420");
  ROLE_CHECK(listen({}).find("already in use") != std::string::npos);
}

TEST_CASE("the server listens beyond loopback only with a token or when told to") {
  require_store("http");
  const Netns network;
  Peer("listener", {.env = {"FARPOINT_TOKEN"}, .prefix = network.prefix()}).finish();
  Strings serve = network.prefix();
  serve.insert(serve.end(), {build_path("tools/farpoint"), "serve", "--listen", "0.0.0.0:0"});
  const Output refused = run(serve, {.env = {"FARPOINT_TOKEN"}});
  CHECK(refused.status == 2);
  CHECK_THAT(refused.err, contains("--insecure"));
}

TEST_CASE("an embedded server serves its URL until it is dropped", "[threads]") {
  require_store("http");
  const std::string url = "HTTP://localhost:" + std::to_string(free_port()) + "/job";
  auto server = embed_server(url, "sesame", false);
  CHECK(error_of([&] { open_store(url, {.token = "sesamE"})->get("key"); }) == errc::unauthorized);
  const auto store = open_store(url, {.token = "sesame"});
  Watch watch(*store, "");
  CHECK(watch.stays_quiet());
  server.reset();
  CHECK(error_of([&] { store->get("key"); }) == errc::unreachable);
  CHECK(error_of([] { embed_server("mem://job", "", false); }) == errc::invalid_argument);
  CHECK(error_of([&] { open_store(url, {.token = "two\nlines"}); }) == errc::invalid_argument);
}

}  // namespace
}  // namespace farpoint::test
