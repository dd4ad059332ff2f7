#include "support/servers.hpp"

#include <filesystem>
#include <stdexcept>

#include "farpoint/rendezvous/store.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

Strings operator+(Strings left, const Strings& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

// FARPOINT_TEST_REDIS=valkey-server tries another implementation.
std::string redis_program() {
  const std::string chosen = environment("FARPOINT_TEST_REDIS");
  return chosen.empty() ? "redis-server" : chosen;
}

const ProcessOptions& without_proxy() {
  static const ProcessOptions options{.env = {"NO_PROXY=*", "no_proxy=*"}};
  return options;
}

}  // namespace

const Strings& server_kinds() {
  static const Strings kinds{"http", "redis", "etcd"};
  return kinds;
}

const Strings& store_kinds() {
  static const Strings kinds = Strings{"mem", "file"} + server_kinds();
  return kinds;
}

void require_store(const std::string& kind) {
  if (kind == "mem" || kind == "file") return;
  // Opening a store does not connect.
  if (error_of([&] { open_store(kind + "://localhost/job"); }) == errc::unsupported) {
    skip("this build has no " + kind + ":// store");
  }
  if (kind == "etcd" && !(have_program("etcd") && have_program("etcdctl"))) {
    skip("etcd or etcdctl is not installed");
  }
  if (kind == "redis" && !have_program(redis_program())) skip("redis-server is not installed");
}

Authority::Authority() {
  if (!have_program("openssl")) skip("openssl is not installed");
  own_ = make({"-subj", "/CN=authority " + std::to_string(random_id())});
}

Identity Authority::issue(const std::string& subject, const std::string& host) const {
  const Strings signing{"-subj",  subject,  "-CA",     own_.cert,
                        "-CAkey", own_.key, "-addext", "basicConstraints=CA:FALSE"};
  return make(host.empty() ? signing : signing + Strings{"-addext", "subjectAltName=" + host});
}

Identity Authority::make(const Strings& arguments) const {
  const std::string name = directory_ / std::to_string(random_id());
  Identity made{name + ".pem", name + "-key.pem"};
  const Output output =
      run(Strings{"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                  "-nodes", "-keyout", made.key, "-out", made.cert} +
          arguments);
  if (output.status != 0) throw std::runtime_error("openssl failed: " + output.err);
  return made;
}

StoreHost::StoreHost(std::string kind, HostOptions options)
    : kind_(std::move(kind)), options_(std::move(options)) {
  require_store(kind_);
  if (kind_ == "mem" || kind_ == "file") return;
  for (std::size_t i = 0; i < options_.members; ++i) members_.push_back({free_port(), free_port()});
  if (options_.authority != nullptr) {
    identity_ = options_.authority->issue("/O=server", "IP:" + options_.address);
  }
  restart();
}

std::string StoreHost::url(const std::string& job) const {
  if (kind_ == "mem" || kind_ == "file") return kind_ + "://" + directory_ / ("data/" + job);
  std::string url = kind_ + (options_.authority != nullptr ? "s://" : "://");
  if (!options_.password.empty()) {
    url += (kind_ == "etcd" ? "root:" : ":") + options_.password + '@';
  }
  for (std::size_t i = 0; i < members_.size(); ++i) url += (i == 0 ? "" : ",") + address(i);
  return url + '/' + job;
}

std::string StoreHost::address(std::size_t member) const {
  const std::string& host = options_.address;
  return (host.find(':') == std::string::npos ? host : '[' + host + ']') + ':' +
         std::to_string(port(member));
}

void StoreHost::kill() {
  for (Member& member : members_) {
    if (member.process) member.process->kill();
  }
  // Moved first, so that a file store's users see it vanish at once.
  std::error_code ignored;
  std::filesystem::rename(directory_ / "data", directory_ / "old", ignored);
  std::filesystem::remove_all(directory_ / "old", ignored);
  has_password_ = false;
}

void StoreHost::restart() {
  kill();
  ProcessOptions process = without_proxy();
  process.directory = directory_.path();
  process.env.push_back("FARPOINT_TOKEN=" + options_.password);
  for (std::size_t i = 0; i < members_.size(); ++i) {
    members_[i].process = std::make_unique<Process>(
        options_.prefix + command(i) + tls_arguments() + options_.args, process);
  }
  const char* const ready = kind_ == "http"    ? "ready http"
                            : kind_ == "redis" ? "Ready to accept connections"
                                               : "ready to serve client requests";
  for (Member& member : members_) member.process->wait_for_line(ready);
  if (kind_ == "etcd" && !options_.password.empty()) {
    control({"user", "add", "root:" + options_.password});
    control({"role", "add", "root"});
    control({"user", "grant-role", "root", "root"});
    control({"auth", "enable"});
  }
  has_password_ = !options_.password.empty();
}

Strings StoreHost::command(std::size_t member) const {
  if (kind_ == "http") {
    return {build_path("tools/farpoint"), "serve", "--listen", address(), "--insecure"};
  }
  if (kind_ == "redis") {
    return {redis_program(),  "--bind", options_.address,   "--port", std::to_string(port()),
            "--save",         "",       "--protected-mode", "no",     "--requirepass",
            options_.password};
  }
  const auto name = [](std::size_t index) { return "member" + std::to_string(index); };
  const auto peer = [this](std::size_t index) {
    return "http://127.0.0.1:" + std::to_string(members_[index].peer_port);
  };
  std::string cluster;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    cluster += (i == 0 ? "" : ",") + name(i) + '=' + peer(i);
  }
  const std::string client =
      (options_.authority != nullptr ? "https://" : "http://") + address(member);
  // Short elections start it quickly, and allow leases of one second.
  const bool alone = members_.size() == 1;
  return {"etcd",
          "--name=" + name(member),
          "--data-dir=" + directory_ / ("data/" + name(member)),
          "--listen-client-urls=" + client,
          "--advertise-client-urls=" + client,
          "--listen-peer-urls=" + peer(member),
          "--initial-advertise-peer-urls=" + peer(member),
          "--initial-cluster=" + cluster,
          alone ? "--heartbeat-interval=10" : "--heartbeat-interval=50",
          alone ? "--election-timeout=50" : "--election-timeout=500",
          "--bcrypt-cost=4",
          "--unsafe-no-fsync"};
}

Strings StoreHost::tls_arguments() const {
  if (options_.authority == nullptr) return {};
  const std::string& authority = options_.authority->cert();
  if (kind_ == "http") return {"--cert", identity_.cert, "--key", identity_.key};
  if (kind_ == "redis") {
    return {"--port",
            "0",
            "--tls-port",
            std::to_string(port()),
            "--tls-cert-file",
            identity_.cert,
            "--tls-key-file",
            identity_.key,
            "--tls-ca-cert-file",
            authority,
            "--tls-auth-clients",
            options_.verify_clients ? "yes" : "no"};
  }
  Strings own{"--cert-file=" + identity_.cert, "--key-file=" + identity_.key};
  if (!options_.verify_clients) return own;
  return own + Strings{"--trusted-ca-file=" + authority, "--client-cert-auth"};
}

std::string StoreHost::control(const Strings& arguments, std::size_t member) const {
  Strings command;
  if (kind_ == "etcd") {
    command = {"etcdctl", "--endpoints=" + address(member), "--dial-timeout=20s",
               "--command-timeout=20s"};
    if (has_password_) command.push_back("--user=root:" + options_.password);
  } else {
    command = {"redis-cli", "-h", options_.address, "-p", std::to_string(port())};
    if (has_password_) command = command + Strings{"-a", options_.password};
  }
  if (options_.authority != nullptr) {
    if (kind_ == "redis") command.emplace_back("--tls");
    command = command + Strings{"--cacert", options_.authority->cert(),
                                "--cert",   identity_.cert,
                                "--key",    identity_.key};
  }
  const Output output = run(options_.prefix + command + arguments, without_proxy());
  if (output.status != 0) throw std::runtime_error(command[0] + " failed: " + output.err);
  return output.out;
}

std::size_t StoreHost::leader() const {
  for (std::size_t i = 0; i < members_.size() * 10; ++i) {
    // The first of its two flags is "is leader"; the other, "is learner", is false.
    const std::size_t member = i % members_.size();
    if (control({"endpoint", "status"}, member).find(", true,") != std::string::npos) return member;
  }
  throw std::runtime_error("etcd has no leader");
}

}  // namespace farpoint::test
