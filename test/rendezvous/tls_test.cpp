// Stores that are reached over TLS.

#include "farpoint/node/node.hpp"
#include "farpoint/rendezvous/server.hpp"
#include "helpers.hpp"
#include "rendezvous/embed.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

void check_failure(const std::string& url, errc code, const std::string& cause) {
  CAPTURE(url);
  std::error_code found;
  std::string message;
  try {
    open_patiently(url)->get("key");
  } catch (const Error& error) {
    found = error.code();
    message = error.what();
  }
  CHECK_THAT(message, contains(cause) && !contains("sesame"));
  CHECK(found == code);
}

void check_serves(const std::string& url) {
  const auto store = open_patiently(url);
  Watch watch(*store, "key");
  CHECK(watch.stays_quiet());
  // The value fills many TLS records, and the socket's buffer.
  const std::string value(Store::max_value_size, 'x');
  put(*store, "key", value, store->grant(long_lease));
  CHECK(watch.result());
  CHECK((get(*store, "key").value == value));
}

TEST_CASE("a store is reached over TLS only if its certificate and its name are right") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  const Authority authority;
  const StoreHost host(kind, {.password = "sesame", .authority = &authority});
  const std::string trust = "?cacert=" + authority.cert();
  const auto changed = [&](const std::string& from, const std::string& to) {
    std::string url = host.url();
    return url.replace(url.find(from), from.size(), to);
  };
  check_serves(host.url() + trust);
  CHECK(open_patiently(changed("s://", "://") + trust)->get("key"));

  check_failure(host.url(), errc::unauthorized, "name its authority with ?cacert=FILE");
  check_failure(host.url() + "?cacert=" + Authority().cert(), errc::unauthorized,
                "check that cacert holds the authority");
  check_failure(changed("127.0.0.1", "localhost") + trust, errc::unauthorized,
                "name the host as its certificate does");
  check_failure(host.url() + "?cacert=/absent.pem", errc::invalid_argument, "/absent.pem");
  check_failure(changed("s://", "://"), errc::unreachable, "expects TLS, write " + kind + "s://");
}

TEST_CASE("a TLS client says that the server may speak no TLS") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  const StoreHost host(kind);
  const Authority authority;
  // Redis waits for the end of a line, and so never answers a handshake.
  const auto store = open_store(kind + "s://" + host.address() + "?cacert=" + authority.cert(),
                                {.timeout = scaled(500ms)});
  CHECK_THAT(message_of([&] { store->get("key"); }),
             contains("TLS handshake") && contains("speaks no TLS, write " + kind + "://"));
}

TEST_CASE("a server that verifies its clients takes only a certificate of its authority") {
  const std::string kind = GENERATE("redis", "etcd");
  const Authority authority;
  const StoreHost host(kind, {.authority = &authority, .verify_clients = true});
  const std::string url = host.url() + "?cacert=" + authority.cert();
  const Identity client = authority.issue();
  check_serves(url + '&' + client.parameters());

  const Authority other;
  const Identity stranger = other.issue();
  // The refusal races with the client's first request, and must be found whichever comes first.
  for (int round = 0; round < 10; ++round) {
    check_failure(url, errc::unauthorized, "needs a client certificate");
    check_failure(url + '&' + stranger.parameters(), errc::unauthorized,
                  "refused the client certificate");
  }
  check_failure(url + '&' + Identity{client.cert, stranger.key}.parameters(),
                errc::invalid_argument, stranger.key);
}

TEST_CASE("etcd's refusal of a certificate's user is unauthorized") {
  const Authority authority;
  const StoreHost host("etcd",
                       {.password = "sesame", .authority = &authority, .verify_clients = true});
  const std::string query = "?cacert=" + authority.cert() + '&';
  const std::string named = query + authority.issue("/CN=root").parameters();
  check_failure("etcds://" + host.address() + named, errc::unauthorized, "without a common name");
  check_failure(host.url() + named, errc::unauthorized, "without a common name");
  CHECK_FALSE(open_patiently(host.url() + query + authority.issue().parameters())->get("key"));
}

TEST_CASE("a node serves its store over TLS, under the URL that the other nodes have too") {
  require_store("http");
  const Authority authority;
  const Identity server = authority.issue("/O=server", "DNS:localhost");
  const std::string plain =
      "https://localhost:" + std::to_string(free_port()) + "/job?cacert=" + authority.cert();
  const std::string url = plain + "&server_cert=" + server.cert + "&server_key=" + server.key;
  CHECK_THAT(message_of([&] { embed_server(plain, "", false); }), contains("server_cert=FILE"));

  const Node head({.name = "head", .rendezvous = url, .devices = "lo", .serve = true});
  REQUIRE(std::remove(server.key.c_str()) == 0);  // Only the serving node needs it.
  const std::size_t records = open_patiently(plain)->list("").entries.size();
  const Node other({.name = "other", .rendezvous = url, .devices = "lo"});
  CHECK(open_patiently(plain)->list("").entries.size() > records);
}

TEST_CASE("a server names the TLS file that it cannot use") {
  require_store("http");
  const Authority authority;
  const Identity own = authority.issue();
  const auto failure = [](const std::string& cert, const std::string& key) {
    return message_of([&] { StoreServer({.listen = "127.0.0.1:0", .cert = cert, .key = key}); });
  };
  CHECK_THAT(failure("/absent.pem", own.key), contains("/absent.pem") && contains("No such file"));
  CHECK_THAT(failure(own.cert, authority.issue().key), contains("the certificate's key"));
  CHECK_THAT(failure("", own.key), contains("needs its certificate"));
  const TempDir files;
  REQUIRE(run({"openssl", "pkey", "-in", own.key, "-aes128", "-passout", "pass:sesame", "-out",
               files / "locked.pem"})
              .status == 0);
  CHECK_THAT(failure(own.cert, files / "locked.pem"), contains("without a password"));
  write_file(files / "both.pem", read_file(own.cert) + read_file(own.key));
  CHECK(failure(files / "both.pem", "").empty());
}

}  // namespace
}  // namespace farpoint::test
