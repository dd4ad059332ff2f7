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
    for (const std::string& scheme : {kind, kind + 's'}) {
      const Output output = run({program, scheme + "://me:sesame@localhost/job"});
      CHECK(output.status == 1);
      CHECK_THAT(output.out, contains("-D" + kind + "=enabled") && !contains("sesame"));
    }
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

TEST_CASE("the spellings of etcd's, Redis's and Mooncake's users mean what they do there") {
  for (const std::string& kind : server_kinds()) require_store(kind);
  const std::string two = "etcd://a:2379,b:2381/default";
  const std::string secure = "etcds://a:2379,b:2381/job";
  for (const auto& one : Cases{{"etcd://a:2379,etcd://b:2381", two},
                               {"etcd://a:2379;b:2381", two},
                               {"etcd://a; ETCD://b:2381/", two},
                               {"etcd://a , b:2381", two},
                               {"etcd://http://a:2379,http://b:2381", two},
                               {"etcd://me:se;sa,me@a,etcd://b:2381", two},
                               {"etcd://https://a,https://b:2381/job", secure},
                               {"etcds://a,etcds://b:2381/job", secure},
                               {"etcd://[::1]:1;etcd://[::2]/job", "etcd://[::1]:1,[::2]:2379/job"},
                               {" REDISS://a/job/\r\n", "rediss://a:6379/job"},
                               {"\"https://a/job\"\n", "https://a:7420/job"},
                               {"'redis://a?db=3'", "redis://a:6379/default?db=3"},
                               {"\ufeffhttp://a/job\u00a0", "http://a:7420/job"},
                               {"mem://job\n", "mem://job"},
                               // These jobs have the names that release 0.1.0 gave them.
                               {"etcd://a/x,y;z", "etcd://a:2379/x%2Cy%3Bz"},
                               {"redis://a/team/run:7", "redis://a:6379/team%2Frun%3A7"}}) {
    CAPTURE(one.first);
    CHECK(open_store(one.first)->url() == one.second);
  }
  const TempDir directory;
  CHECK(open_store(directory.url() + " \n")->url() == directory.url());
  CHECK(error_of([] { open_store("'none'\n"); }) == errc::unsupported);

  check_refused({{"etcd://a/job,etcd://b/job", "write /JOB once"},
                 {"etcd://a:2379/job,b:2379", "write /JOB once"},
                 {"etcd://me:sesame@a,etcd://me:sesame@b", "USER:PASSWORD@ once"},
                 {"etcd://me:sesame@a,me:sesame@b", "USER:PASSWORD@ once"},
                 {"etcd://me:sesame://x@a", "%2F"},
                 {"etcd://a,https://b", "with and without TLS"},
                 {"etcds://http://a", "with and without TLS"},
                 {"etcd://a,redis://b", "does not fit etcd://"},
                 {"etcd://a:2379 b:2379", "comma between servers"},
                 {"etcd://2379", "not as a port alone"},
                 {"etcd://::1:2379", "in brackets"},
                 {"etcd://a/my job", "%20"},
                 {"etcd://a/job\"", "quotation mark"},
                 {"etcds://a?key=key.pem", "needs cert"},
                 {"http://a:2379,http://b:2379", "put etcd:// before"},
                 {"redis://a:6379,password=sesame", "?NAME=VALUE"},
                 {"redis://a?db=1&db=2", "db twice"},
                 {"redis+sentinel://a", "unknown scheme"},
                 {"P2PHANDSHAKE", "\"none\""},
                 {" ", "must start with a scheme"}});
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
