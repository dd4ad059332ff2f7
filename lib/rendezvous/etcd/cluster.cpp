#include "rendezvous/etcd/cluster.hpp"

#include <utility>

#include "base/log.hpp"
#include "base/system.hpp"

namespace farpoint::rendezvous::etcd {
namespace {

using namespace std::chrono_literals;
using nlohmann::json;

constexpr int unknown = 2;
constexpr int invalid_argument = 3;
constexpr int permission_denied = 7;
constexpr int resource_exhausted = 8;
constexpr int unauthenticated = 16;

/// A failure that a member reported, so it is up: it may be electing a leader.
struct Refusal : Error {
  explicit Refusal(const Error& error) : Error(error) {}
};

// A streaming method wraps its result or its error once more than the others.
Answer answer_of(json body) {
  if (body.contains("result")) return {ok, std::move(body["result"])};
  if (!body.contains("error") && !body.contains("code")) return {ok, std::move(body)};
  if (body["error"].is_object()) body = json(body["error"]);
  return {static_cast<Code>(body.value("code", body.value("grpc_code", unknown))), std::move(body)};
}

bool says(const Answer& answer, std::string_view words) {
  return answer.code != ok && answer.body.value("message", "").find(words) != std::string::npos;
}

bool token_is_stale(const Answer& answer) {
  return answer.code == unauthenticated || says(answer, "invalid auth token") ||
         says(answer, "revision of auth store is old") || says(answer, "user name is empty");
}

}  // namespace

Cluster::Cluster(ServerUrl url, Duration timeout)
    : url_(std::move(url)),
      timeout_(timeout),
      client_(url_.shown,
              {url_.parameter("cacert"), url_.parameter("cert"), url_.parameter("key")}),
      choice_{.member = random_id() % url_.addresses.size()} {
  if (url_.user.empty() != url_.password.empty()) {
    throw malformed_url("etcd takes a user with a password, as in etcd://USER:PASSWORD@HOST");
  }
}

Answer Cluster::call(std::string_view method, const json& request, Code tolerated,
                     const std::stop_token& stop) {
  const Bounds bounds{deadline_after(timeout_), stop};
  const std::size_t members = url_.addresses.size();
  // A request that went to a leader as it died is never answered, so one attempt gets only a share.
  const Duration share = members == 1 ? timeout_ : timeout_ / 3;
  const std::string body = request.dump();
  std::size_t member = choice().member;
  std::size_t silent = 0;
  for (bool repeated = false;; repeated = true, member = (member + 1) % members) {
    try {
      Answer answer = call_member(member, method, body, bounds.within(share));
      if (answer.code != ok && answer.code != tolerated) throw Refusal(failure(answer));
      if (repeated) choose(member);
      answer.repeated = repeated;
      return answer;
    } catch (const Error& error) {
      if (error.code() != errc::unreachable && error.code() != errc::timed_out) throw;
      // When no member is up, waiting is no use.
      const bool answered = dynamic_cast<const Refusal*>(&error) != nullptr;
      silent = answered || error.code() == errc::timed_out ? 0 : silent + 1;
      if (answered) pause(bounds, 50ms);
      if (silent == members || Clock::now() >= bounds.deadline) {
        forget_token();
        throw;
      }
      log::debug("trying etcd's next member: {}", error.what());
    }
  }
}

bool Cluster::watch(const json& request, const Bounds& bounds) {
  // A member whose host is gone closes nothing, so a watch follows the other calls away from it.
  const auto [member, left] = choice();
  std::stop_source end;
  const auto request_end = [&end] { end.request_stop(); };
  const std::stop_callback on_stop(bounds.stop, request_end);
  const std::stop_callback on_leaving(left.get_token(), request_end);
  const Bounds watching{bounds.deadline, end.get_token()};

  const std::string body = request.dump();
  bool changed = false;
  HttpClient::Request call = request_for(member, "watch");
  call.body = body;
  call.on_line = [&](std::string_view line) {
    const json message = json::parse(line, nullptr, false);
    if (!message.is_object()) return false;
    const Answer answer = answer_of(message);
    changed = answer.body.contains("events");
    return !changed && answer.code == ok && !answer.body.contains("canceled");
  };
  try {
    if (!url_.user.empty()) call.headers.push_back("Authorization: " + token(member, watching));
    client_.send(call, watching);
  } catch (const Error& error) {
    if (error.code() == errc::timed_out || error.code() == errc::cancelled) return false;
    if (error.code() != errc::unreachable) throw;
  }
  // Compaction, a lost leader, an old token: the caller's next read mends or reports each.
  if (!changed) pause(bounds, 100ms);
  return changed;
}

void Cluster::forget_token() {
  const std::scoped_lock lock(mutex_);
  token_.clear();
}

Cluster::Choice Cluster::choice() {
  const std::scoped_lock lock(mutex_);
  return choice_;
}

void Cluster::choose(std::size_t member) {
  std::unique_lock lock(mutex_);
  if (member == choice_.member) return;
  Choice old = std::exchange(choice_, {.member = member});
  lock.unlock();
  old.left.request_stop();
}

Answer Cluster::call_member(std::size_t member, std::string_view method, const std::string& body,
                            const Bounds& bounds) {
  for (int attempt = 0;; ++attempt) {
    HttpClient::Request request = request_for(member, method);
    request.body = body;
    if (!url_.user.empty()) request.headers.push_back("Authorization: " + token(member, bounds));
    Answer answer = send(request, bounds);
    if (url_.user.empty() || !token_is_stale(answer) || attempt > 0) return answer;
    forget_token();
  }
}

HttpClient::Request Cluster::request_for(std::size_t member, std::string_view method) const {
  const bool tls = url_.scheme == "etcds" || !url_.parameters.empty();
  return {.method = "POST",
          .url = fmt::format("{}://{}/v3/{}", tls ? "https" : "http", url_.addresses[member].text(),
                             method),
          // A member that is cut off then fails, where it would have kept silent.
          .headers = {"Content-Type: application/json", "Grpc-Metadata-Hasleader: true"}};
}

Answer Cluster::send(const HttpClient::Request& request, const Bounds& bounds) {
  const HttpClient::Reply reply = client_.send(request, bounds);
  json body = json::parse(reply.body, nullptr, false);
  if (body.is_object()) {
    Answer answer = answer_of(std::move(body));
    if (answer.body.contains(answer.code == ok ? "header" : "message")) return answer;
  }
  throw make_error(
      errc::unreachable,
      "{} does not answer as etcd's v3 JSON gateway does (HTTP status {}, {:?}); check "
      "the URL's scheme and port, and etcd's --enable-grpc-gateway",
      url(), reply.status, reply.body.substr(0, 160));
}

std::string Cluster::token(std::size_t member, const Bounds& bounds) {
  std::unique_lock lock(mutex_);
  if (!token_.empty()) return token_;
  lock.unlock();
  const std::string body = json{{"name", url_.user}, {"password", url_.password}}.dump(
      -1, ' ', false, json::error_handler_t::replace);
  HttpClient::Request request = request_for(member, "auth/authenticate");
  request.body = body;
  const Answer answer = send(request, bounds);
  if (answer.code != ok) throw Refusal(failure(answer));
  lock.lock();
  return token_ = answer.body.value("token", "");
}

Error Cluster::failure(const Answer& answer) const {
  const std::string message = answer.body.value("message", "");
  if (says(answer, "user name is empty")) {
    return make_error(errc::unauthorized,
                      "the store {} needs a password; give it as etcd://USER:PASSWORD@HOST", url());
  }
  if (answer.code == permission_denied || token_is_stale(answer) ||
      says(answer, "authentication")) {
    return make_error(errc::unauthorized, "the store {} refused access: {:?}", url(), message);
  }
  const errc code = says(answer, "too large")           ? errc::too_large
                    : says(answer, "too many requests") ? errc::unreachable
                    : answer.code == resource_exhausted ? errc::resource_limit
                    : answer.code == invalid_argument   ? errc::io_error
                                                        : errc::unreachable;
  return make_error(code, "the store {} answered {:?}", url(), message);
}

}  // namespace farpoint::rendezvous::etcd
