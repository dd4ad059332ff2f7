// A real store of any kind, with its server where it has one.
//
//   const std::string kind = GENERATE(from_range(test::server_kinds()));   // or store_kinds()
//   test::StoreHost host(kind);   // skips the test if this build or machine lacks it
//   Node node({.rendezvous = host.url("job7"), .devices = "lo"});
//   host.kill();
//   host.restart();               // at the same address, empty
//
//   test::StoreHost cluster("etcd", {.members = 3});
//   cluster.process(cluster.leader()).kill();
//
// `http` runs tools/farpoint, so the folder's meson.build needs `test_depends += farpoint_exe`.
#pragma once

#include <cstdint>
#include <memory>

#include "support/process.hpp"

namespace farpoint::test {

/// `http`, `redis`, `etcd`.
const Strings& server_kinds();
/// `mem`, `file`, and those.
const Strings& store_kinds();
/// Skips the test unless the library has this back end and its server is installed.
void require_store(const std::string& kind);

/// The paths of a certificate and its key.
struct Identity {
  std::string cert;
  std::string key;

  /// `cert=FILE&key=FILE`, for a store's URL.
  std::string parameters() const { return "cert=" + cert + "&key=" + key; }
};

/// A new certificate authority. Skips the test if openssl is not installed.
class Authority {
 public:
  Authority();

  const std::string& cert() const { return own_.cert; }
  /// Signs a certificate for a subject such as `/CN=alice`, and a host such as `IP:127.0.0.1`.
  Identity issue(const std::string& subject = "/O=client", const std::string& host = "") const;

 private:
  Identity make(const Strings& arguments) const;

  TempDir directory_;
  Identity own_;
};

struct HostOptions {
  /// The address to listen on, without brackets. Any but loopback belongs in a Netns.
  std::string address = "127.0.0.1";
  /// Runs the server, such as `Netns::prefix()`.
  Strings prefix{};
  /// The http token, Redis's password, or that of etcd's user `root`. `url` includes it.
  std::string password{};
  /// For etcd.
  std::size_t members = 1;
  /// Turns TLS on, with a certificate of this authority's for `address`. `url` has no `cacert`.
  const Authority* authority = nullptr;
  /// Makes Redis or etcd ask each client for a certificate of the same authority.
  bool verify_clients = false;
  /// More arguments for the server.
  Strings args{};
};

class StoreHost {
 public:
  explicit StoreHost(std::string kind, HostOptions options = {});

  /// Each job is a key space of its own.
  std::string url(const std::string& job = "job") const;
  /// `HOST:PORT`.
  std::string address(std::size_t member = 0) const;
  std::uint16_t port(std::size_t member = 0) const { return members_.at(member).port; }
  Process& process(std::size_t member = 0) { return *members_.at(member).process; }

  /// Kills the server, or all members. For a `file` store, removes the directory.
  void kill();
  /// Kills it if it runs, and returns once an empty one serves.
  void restart();

  /// Runs etcdctl or redis-cli against it, and returns the output.
  std::string control(const Strings& arguments, std::size_t member = 0) const;
  /// Which member leads etcd.
  std::size_t leader() const;

 private:
  struct Member {
    std::uint16_t port = 0;
    std::uint16_t peer_port = 0;
    std::unique_ptr<Process> process{};
  };

  Strings command(std::size_t member) const;
  Strings tls_arguments() const;

  std::string kind_;
  HostOptions options_;
  TempDir directory_;
  Identity identity_;
  std::vector<Member> members_;
  bool has_password_ = false;
};

}  // namespace farpoint::test
