#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <list>
#include <mutex>

#include "farpoint/base/log.hpp"
#include "helpers.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

/// Sends raw bytes to the server, for requests that libcurl would never make.
Fd send_raw(const StoreHost& host, std::string_view bytes) {
  Fd socket = checked_fd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  const sockaddr_in address{AF_INET, htons(host.port()), {htonl(INADDR_LOOPBACK)}, {}};
  REQUIRE(connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return socket;
}

std::string first_bytes(const Fd& socket) {
  std::string bytes(200, '\0');
  bytes.resize(std::max<ssize_t>(read(socket.get(), bytes.data(), bytes.size()), 0));
  return bytes;
}

std::string curl(const StoreHost& host, const std::string& target, const Strings& more = {}) {
  Strings command{"curl", "-sS", "--noproxy", "*", "http://" + host.address() + target};
  command.insert(command.end(), more.begin(), more.end());
  return run(command).out;
}

std::string number_after(const std::string& name, const std::string& text) {
  return std::to_string(std::stoull(text.substr(text.find(name + "\":") + name.size() + 2)));
}

/// Captures all that Farpoint logs while it exists.
class Log {
 public:
  Log() {
    set_log_sink([this](LogLevel, std::string_view line) {
      const std::scoped_lock lock(mutex_);
      text_ += line;
    });
    set_log_level(LogLevel::trace);
  }
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() {
    set_log_level(LogLevel::warn);
    set_log_sink({});
  }

  bool says(std::string_view words) const {
    const std::scoped_lock lock(mutex_);
    return text_.find(words) != std::string::npos;
  }

 private:
  mutable std::mutex mutex_;
  std::string text_;
};

TEST_CASE("a store that comes back empty honours nothing from before, and watches go on") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  const std::string password = GENERATE("sesame", "");
  CAPTURE(kind, password);
  StoreHost host(kind, {.password = password});
  const Log log;
  const auto store = open_patiently(host.url());
  const auto old_lease = store->grant(long_lease);
  const auto old_revision = put(*store, "name", "old", old_lease);
  const auto old_listing = store->list("name").revision;
  Watch lost(*store, "name");
  CHECK(lost.stays_quiet());
  // This client makes no call during the outage.
  const auto unaware = open_patiently(host.url());
  CHECK(unaware->get("name"));

  host.kill();
  CHECK(error_of([&] { store->renew(old_lease); }) == errc::unreachable);
  CHECK(eventually([&] { return log.says(host.address()); }));
  // A restarted etcd refuses every login until its users have been added again.
  const bool refuses_logins = kind == "etcd" && !password.empty();
  if (refuses_logins) {
    lost.stop();
    CHECK_FALSE(lost.result());
  }
  host.restart();
  CHECK_FALSE(unaware->renew(old_lease));
  CHECK_FALSE(unaware->get("name"));
  CHECK_FALSE(store->renew(old_lease));
  CHECK(error_of([&] { store->put_if_absent("name", "old", old_lease); }) == errc::not_found);
  // The same steps again bring etcd's counter to where it was.
  const auto lease = store->grant(long_lease);
  put(*store, "name", "successor", lease);
  CHECK_FALSE(store->erase("name", old_revision));
  CHECK_FALSE(store->replace("name", "old", lease, old_revision));
  CHECK(store->wait("name", old_listing, deadline_after(scaled(default_timeout)), {}));
  CHECK(get(*store, "name").value == "successor");
  if (!refuses_logins) CHECK(lost.result());
  CHECK_FALSE(log.says("sesame"));
}

TEST_CASE("a stopped server gives timed_out, and does not hold a stopped wait") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  StoreHost host(kind);
  const auto store = open_patiently(host.url());
  Watch watch(*store, "");
  host.process().stop();
  CHECK(error_of([&] { open_store(host.url(), {.timeout = 50ms})->get("key"); }) ==
        errc::timed_out);
  watch.stop();
  CHECK_FALSE(watch.result());
  host.process().resume();
  CHECK_FALSE(store->get("key"));
}

TEST_CASE("a wrong or missing password is named and never shown") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  const StoreHost host(kind, {.password = "sesame@/,"});
  const ScopedEnv no_token("FARPOINT_TOKEN", std::nullopt);
  const ScopedEnv proxy("all_proxy", "http://127.0.0.1:" + std::to_string(free_port()));
  const ScopedEnv no_exceptions("no_proxy", "");
  const auto url = [&](const std::string& password) {
    const std::string user = kind == "etcd" ? "root:" : ":";
    return kind + "://" + (password.empty() ? "" : user + password + '@') +
           "localhost:" + std::to_string(host.port()) + "/job";
  };
  for (const char* wrong : {"sesame-not", ""}) {
    const auto read = [&] { open_patiently(url(wrong))->get("key"); };
    CHECK(error_of(read) == errc::unauthorized);
    CHECK_THAT(message_of(read),
               contains(kind == "http" ? "token" : "password") && !contains("sesame"));
  }
  const auto store = open_patiently(url("sesame%40%2F,"));
  CHECK(store->url() == url(""));
  Watch watch(*store, "key");
  CHECK(watch.stays_quiet());
  put(*store, "key", "value", store->grant(long_lease));
  CHECK(watch.result());

  const Output listed =
      run({build_path("tools/farpoint"), "ls", "--json", "--rendezvous", url("sesame%40%2F,")},
          {.env = {"FARPOINT_LOG=trace"}});
  CHECK_THAT(listed.out + listed.err, contains(url("")) && !contains("sesame"));
  CHECK(listed.status == 0);
}

TEST_CASE("a server of another kind is an error, not an empty store") {
  const StoreHost redis("redis");
  const StoreHost http("http");
  const StoreHost etcd("etcd");
  for (const std::string& url : {"http://" + etcd.address(), "etcd://" + http.address(),
                                 "redis://" + http.address(), "http://" + redis.address()}) {
    CAPTURE(url);
    CHECK(error_of([&] { open_store(url)->get("key"); }) == errc::unreachable);
  }
}

TEST_CASE("nobody notices the death of etcd's leader", "[threads]") {
  // A stopped member is as silent as one whose host has lost its power.
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  CAPTURE(signal);
  StoreHost host("etcd", {.members = 3});
  const std::size_t leader = host.leader();
  // Each picks its member at random, so some of them use the one that dies.
  std::vector<std::shared_ptr<Store>> stores;
  std::list<Watch> watches;
  for (int i = 0; i < 12; ++i) {
    stores.push_back(open_store(host.url(), {.timeout = scaled(9s)}));
    watches.emplace_back(*stores.back(), "after");
  }
  const auto lease = stores[0]->grant(long_lease);
  put(*stores[0], "before", "kept", lease);

  signal == SIGKILL ? host.process(leader).kill() : host.process(leader).stop();
  in_threads(12, [&](int i) {
    Store& store = *stores[i];
    ROLE_CHECK(store.renew(lease));
    ROLE_CHECK(get(store, "before").value == "kept");
    const std::string key = "own" + std::to_string(i);
    ROLE_CHECK(store.erase(key, put(store, key, "", lease)));
  });
  CHECK(watches.front().stays_quiet());
  put(*stores[0], "after", "", lease);
  for (Watch& watch : watches) CHECK(watch.result());
}

TEST_CASE("a wait on etcd survives compaction") {
  const StoreHost host("etcd");
  const auto store = open_patiently(host.url());
  const auto lease = store->grant(long_lease);
  const auto gone = put(*store, "gone", "", lease);
  const auto before_erase = store->list("gone").revision;
  const auto quiet = store->list("quiet").revision;
  Watch watch(*store, "quiet");
  REQUIRE(store->erase("gone", gone));
  for (const char* key : {"a", "b", "c"}) put(*store, key, "", lease);
  host.control({"compact", "--physical", "6"});

  CHECK(store->wait("gone", before_erase, deadline_after(scaled(default_timeout)), {}));
  CHECK_FALSE(store->wait("quiet", quiet, deadline_after(30ms), {}));
  put(*store, "quiet", "", lease);
  CHECK(watch.result());
}

TEST_CASE("a Redis database number in the job's place stays a job, and a warning says so") {
  const StoreHost host("redis");
  const Log log;
  const std::string server = "redis://" + host.address();
  const auto confirmed = open_patiently(server + "/3?db=0");
  put(*confirmed, "key", "value", confirmed->grant(long_lease));
  CHECK_FALSE(open_patiently(server + "?db=3")->get("key"));
  CHECK_FALSE(open_patiently(server + "/4711")->get("key"));
  CHECK_FALSE(log.says("database"));
  CHECK(open_patiently(server + "/3")->get("key"));
  CHECK(log.says("write ?db=3 for database 3"));
  // Release 0.1.0 kept this job's records here.
  CHECK(host.control({"EXISTS", "farpoint:{3}:data"}) == "1\n");
}

TEST_CASE("each of etcd's members in a list is a server, however the list is written") {
  const StoreHost host("etcd");
  const auto store = open_patiently(host.url("job"));
  put(*store, "key", "value", store->grant(long_lease));
  const std::string live = host.address();
  const std::string dead = "127.0.0.1:" + std::to_string(free_port());
  for (const std::string& list : {dead + ",etcd://" + live, live + ";" + dead, dead + ", " + live,
                                  "http://" + dead + ",http://" + live}) {
    CAPTURE(list);
    CHECK(open_patiently("etcd://" + list + "/job")->get("key"));
  }
}

TEST_CASE("etcd without a leader says so, though the last attempt runs out of time") {
  StoreHost host("etcd", {.members = 2});
  host.process(1).kill();
  const auto says_no_leader = [](const std::string& members) {
    const auto store = open_store("etcd://" + members, {.timeout = scaled(600ms)});
    return message_of([&] { store->get("key"); }).find("no leader") != std::string::npos;
  };
  REQUIRE(eventually([&] { return says_no_leader(host.address()); }));
  // The attempts at a silent server take most of a call's time, and so the call ends in one.
  StoreHost silent("http");
  silent.process().stop();
  CHECK(eventually([&] { return says_no_leader(host.address() + ',' + silent.address()); }));
}

TEST_CASE("a Redis that cannot be a store says why") {
  const auto check = [](const StoreHost& host, errc code, const std::string& cause) {
    const auto read = [&] { open_patiently(host.url())->get("key"); };
    CHECK(error_of(read) == code);
    CHECK_THAT(message_of(read), contains(cause));
  };
  check(StoreHost("redis", {.args = {"--cluster-enabled", "yes", "--cluster-port",
                                     std::to_string(free_port())}}),
        errc::unsupported, "Redis Cluster");
  check(StoreHost("redis", {.args = {"--rename-command", "SCRIPT", ""}}), errc::unsupported,
        "lacks a command");
  const StoreHost full("redis", {.args = {"--maxclients", "1"}});
  const auto first = open_patiently(full.url());
  CHECK_FALSE(first->get("key"));
  check(full, errc::resource_limit, "max number of clients");
}

TEST_CASE("Redis's protected mode is not taken for a needless password") {
  const Netns network;
  network.run({"ip", "address", "add", "198.51.100.1/32", "dev", "lo"});
  const StoreHost host(
      "redis",
      {.address = "198.51.100.1", .prefix = network.prefix(), .args = {"--protected-mode", "yes"}});
  Strings list = network.prefix();
  list.insert(list.end(), {build_path("tools/farpoint"), "ls", "--rendezvous", host.url()});
  CHECK_THAT(run(list).err, contains("protected mode"));
}

TEST_CASE("Redis takes an ACL user and a database, and keeps nothing after the last lease") {
  const StoreHost host("redis", {.password = "admin"});
  host.control(
      {"ACL", "SETUSER", "job", "on", ">sesame", "~farpoint:*", "&*", "+@all", "-@dangerous"});
  host.control({"ACL", "SETUSER", "mute", "on", ">sesame", "~*", "resetchannels", "+@all"});
  const auto open = [&](const std::string& user, const std::string& database) {
    return open_patiently("redis://" + user + ":sesame@" + host.address() + "/job?db=" + database);
  };
  const auto store = open("job", "3");
  const auto lease = store->grant(long_lease);
  Watch watch(*store, "key");
  CHECK(watch.stays_quiet());
  host.control({"CLIENT", "KILL", "USER", "job"});
  host.control({"SCRIPT", "FLUSH"});
  put(*store, "key", "value", lease);
  CHECK(watch.result());

  CHECK_THAT(message_of([&] { put(*open("mute", "3"), "other", "", lease); }), contains("&*"));
  CHECK(error_of([&] { open("job", "99")->get("key"); }) == errc::invalid_argument);
  const auto other = open("job", "4");
  CHECK_FALSE(other->get("key"));
  put(*other, "key", "value", other->grant(scaled(500ms)));
  CHECK(eventually([&] { return host.control({"-n", "4", "DBSIZE"}) == "0\n"; }));
}

TEST_CASE("a listing from Redis is complete past a page's bytes") {
  const StoreHost host("redis");
  const auto store = open_patiently(host.url());
  const auto lease = store->grant(long_lease);
  const std::string value(Store::max_value_size, 'x');
  const Strings keys{"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"};
  for (const std::string& key : keys) put(*store, key, value, lease);
  const Store::Listing listing = store->list("");
  REQUIRE(keys_of(listing) == keys);
  CHECK((listing.entries.back().value == value));
}

TEST_CASE("the server's routes work with curl") {
  if (!have_program("curl")) skip("curl is not installed");
  StoreHost host("http");
  const std::string lease = number_after("lease", curl(host, "/v1/job/leases?ttl=10m", {"-XPOST"}));
  const std::string since = number_after("revision", curl(host, "/v1/job/list/a/"));
  const std::string revision =
      number_after("revision", curl(host, "/v1/job/keys/a/b?lease=" + lease, {"-XPUT", "-dhello"}));
  CHECK(get(*open_patiently(host.url()), "a/b").value == "hello");
  CHECK(curl(host, "/v1/job/keys/a%2Fb") ==
        R"({"key":"a/b","revision":)" + revision + ",\"value\":\"hello\"}\n");
  CHECK_THAT(curl(host, "/v1/job/wait/a/?since=" + since), contains(R"("changed":true)"));
  CHECK_THAT(curl(host, "/v1/job/keys/a/b?revision=x", {"-XDELETE"}), contains("not a number"));
  CHECK_THAT(curl(host, "/v1/job/leases", {"-XPOST"}), contains("ttl is missing"));
  CHECK_THAT(curl(host, "/"), contains("the routes are"));
  CHECK(curl(host, "/v1/job/leases/" + lease, {"-XDELETE"}) == "{}\n");
  CHECK_THAT(curl(host, "/v1/job/keys/a/b"), contains("no such key"));
  host.process().signal(SIGTERM);
  CHECK(host.process().wait() == 0);
}

TEST_CASE("slow, waiting and oversized requests hold up no other client") {
  const StoreHost host("http");
  const auto store = open_patiently(host.url());
  const auto lease = store->grant(long_lease);
  put(*store, "big", std::string(Store::max_value_size, 'x'), lease);
  const auto waiting = [&] {
    return number_after("waiting", first_bytes(send_raw(host, "GET /v1/stats HTTP/1.1\r\n\r\n")));
  };
  std::string unread;
  for (int i = 0; i < 50; ++i) unread += "GET /v1/job/keys/big HTTP/1.1\r\n\r\n";
  std::vector<Fd> clients;
  clients.push_back(send_raw(host, unread));
  for (int i = 0; i < 50; ++i) {
    clients.push_back(send_raw(host, "GET /v1/job/ke"));
    clients.push_back(
        send_raw(host, "PUT /v1/job/keys/a HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc"));
    clients.push_back(send_raw(
        host, "GET /v1/job/wait/never?since=" + std::to_string(store->list("never").revision) +
                  " HTTP/1.1\r\n\r\n"));
  }
  CHECK(eventually([&] { return waiting() == "50"; }));

  const auto answer = [&](const std::string& request) {
    return first_bytes(send_raw(host, request));
  };
  CHECK_THAT(answer("PUT /v1/job/keys/a HTTP/1.1\r\nContent-Length: 524289\r\n\r\n"),
             contains(" 413 "));
  CHECK_THAT(answer("GET /v1/job/keys/" + std::string(1025, 'k') + " HTTP/1.1\r\n\r\n"),
             contains(" 413 "));
  CHECK_THAT(answer("GET /" + std::string(20000, 'k')), contains(" 400 "));
  CHECK_THAT(answer("junk\r\n\r\n"), contains(" 400 "));
  put(*store, "key", "value", lease);
  CHECK(keys_of(store->list("")) == Strings{"big", "key"});

  clients.clear();
  CHECK(eventually([&] { return waiting() == "0"; }));
}

}  // namespace
}  // namespace farpoint::test
