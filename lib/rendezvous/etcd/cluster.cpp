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

/// An error that an etcd member reported. The member is up, and may be electing a leader.
struct MemberError : Error {
  explicit MemberError(const Error& error) : Error(error) {}
};

// A streaming method nests its result or error one level deeper than the other methods.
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
      client_(url_),
      current_{.member = random_id() % url_.addresses.size()} {
  if (url_.user.empty() != url_.password.empty()) {
    throw malformed_url("etcd takes a user with a password, as in etcd://USER:PASSWORD@HOST");
  }
}

Answer Cluster::call(std::string_view method, const json& request, Code tolerated,
                     const std::stop_token& stop) {
  const CallLimits limits{deadline_after(timeout_), stop};
  const std::size_t members = url_.addresses.size();
  // A request to a dying leader is never answered, so one attempt gets only part of the timeout.
  const Duration share = members == 1 ? timeout_ : timeout_ / 3;
  const std::string body = request.dump();
  std::size_t member = current().member;
  std::size_t unreachable_members = 0;
  std::optional<Error> last_answer;
  for (bool repeated = false;; repeated = true, member = (member + 1) % members) {
    try {
      Answer answer = call_member(member, method, body, limits.within(share));
      if (answer.code != ok && answer.code != tolerated) throw MemberError(failure(answer));
      if (repeated) switch_to(member);
      answer.repeated = repeated;
      return answer;
    } catch (const Error& error) {
      if (error.code() != errc::unreachable && error.code() != errc::timed_out) throw;
      // Give up early once every member has refused the connection.
      const bool answered = dynamic_cast<const MemberError*>(&error) != nullptr;
      unreachable_members =
          answered || error.code() == errc::timed_out ? 0 : unreachable_members + 1;
      if (answered) {
        last_answer = error;
        pause(limits, 50ms);
      }
      if (unreachable_members == members || Clock::now() >= limits.deadline) {
        forget_token();
        // The deadline cuts the last attempt short, which says less than what a member answered.
        if (last_answer && error.code() == errc::timed_out) throw Error(*last_answer);
        throw;
      }
      log::debug("trying etcd's next member: {}", error.what());
    }
  }
}

bool Cluster::watch(const json& request, const CallLimits& limits) {
  // A dead host does not close its connections, so end the watch when other calls change members.
  const auto [member, left] = current();
  std::stop_source end;
  const auto request_end = [&end] { end.request_stop(); };
  const std::stop_callback on_stop(limits.stop, request_end);
  const std::stop_callback on_leaving(left.get_token(), request_end);
  const CallLimits watching{limits.deadline, end.get_token()};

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
  // After compaction, a lost leader or a stale token, the caller's next read recovers or throws.
  if (!changed) pause(limits, 100ms);
  return changed;
}

void Cluster::forget_token() {
  const std::scoped_lock lock(mutex_);
  token_.clear();
}

Cluster::CurrentMember Cluster::current() {
  const std::scoped_lock lock(mutex_);
  return current_;
}

void Cluster::switch_to(std::size_t member) {
  std::unique_lock lock(mutex_);
  if (member == current_.member) return;
  CurrentMember old = std::exchange(current_, {.member = member});
  lock.unlock();
  old.left.request_stop();
}

Answer Cluster::call_member(std::size_t member, std::string_view method, const std::string& body,
                            const CallLimits& limits) {
  for (int attempt = 0;; ++attempt) {
    HttpClient::Request request = request_for(member, method);
    request.body = body;
    if (!url_.user.empty()) request.headers.push_back("Authorization: " + token(member, limits));
    Answer answer = send(request, limits);
    if (url_.user.empty() || !token_is_stale(answer) || attempt > 0) return answer;
    forget_token();
  }
}

HttpClient::Request Cluster::request_for(std::size_t member, std::string_view method) const {
  return {.method = "POST",
          .url = fmt::format("{}/v3/{}", url_.origin(url_.addresses[member]), method),
          // With Hasleader, a member that is cut off from the leader fails instead of hanging.
          .headers = {"Content-Type: application/json", "Grpc-Metadata-Hasleader: true"}};
}

Answer Cluster::send(const HttpClient::Request& request, const CallLimits& limits) {
  const HttpClient::Reply reply = client_.send(request, limits);
  json body = json::parse(reply.body, nullptr, false);
  if (body.is_object()) {
    Answer answer = answer_of(std::move(body));
    if (answer.body.contains(answer.code == ok ? "header" : "message")) return answer;
  }
  if (reply.body.find("CommonName") != std::string::npos) {
    throw make_error(errc::unauthorized,
                     "the store {} refused the user that the client certificate names: etcd's JSON "
                     "gateway takes no user from a certificate; use one without a common name "
                     "(CN), and give the user as etcds://USER:PASSWORD@HOST",
                     url());
  }
  // 421 is etcd's answer to a host name that its --host-whitelist lacks.
  if (reply.status == 401 || reply.status == 403 || reply.status == 421) {
    throw make_error(errc::unauthorized, "the store {} refused access (HTTP status {}, {:?})",
                     url(), reply.status, reply.body.substr(0, 160));
  }
  throw make_error(
      errc::unreachable,
      "{} does not answer as etcd's v3 JSON gateway does (HTTP status {}, {:?}); check "
      "the URL's scheme and port, and etcd's --enable-grpc-gateway",
      url(), reply.status, reply.body.substr(0, 160));
}

std::string Cluster::token(std::size_t member, const CallLimits& limits) {
  std::unique_lock lock(mutex_);
  if (!token_.empty()) return token_;
  lock.unlock();
  const std::string body = json{{"name", url_.user}, {"password", url_.password}}.dump(
      -1, ' ', false, json::error_handler_t::replace);
  HttpClient::Request request = request_for(member, "auth/authenticate");
  request.body = body;
  const Answer answer = send(request, limits);
  if (answer.code != ok) throw MemberError(failure(answer));
  lock.lock();
  return token_ = answer.body.value("token", "");
}

Error Cluster::failure(const Answer& answer) const {
  const std::string message = answer.body.value("message", "");
  if (says(answer, "user name is empty")) {
    return make_error(errc::unauthorized,
                      "the store {} needs a password; give it as etcd{}://USER:PASSWORD@HOST",
                      url(), url_.tls ? "s" : "");
  }
  if (answer.code == permission_denied || token_is_stale(answer) ||
      says(answer, "authentication")) {
    return make_error(errc::unauthorized, "the store {} refused access: {:?}", url(), message);
  }
  const errc code = says(answer, "too large") || says(answer, "larger than max") ? errc::too_large
                    : says(answer, "too many requests")                          ? errc::unreachable
                    : answer.code == resource_exhausted ? errc::resource_limit
                    : answer.code == invalid_argument   ? errc::io_error
                                                        : errc::unreachable;
  return make_error(code, "the store {} answered {:?}", url(), message);
}

}  // namespace farpoint::rendezvous::etcd
