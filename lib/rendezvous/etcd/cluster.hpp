#pragma once

#include <nlohmann/json.hpp>

#include "rendezvous/remote/http_client.hpp"
#include "rendezvous/remote/url.hpp"

namespace farpoint::rendezvous::etcd {

/// The gRPC status codes that callers handle.
enum Code : int {
  ok = 0,
  not_found = 5,            // The lease does not exist.
  failed_precondition = 9,  // The lease exists.
  out_of_range = 11,        // The revision was compacted, or is in the future.
};

struct Answer {
  Code code = ok;
  nlohmann::json body{};
  /// Whether an earlier attempt failed, in which case it may still have taken effect.
  bool repeated = false;
};

/// Calls etcd's v3 JSON gateway, failing over between members and logging in when necessary.
class Cluster {
 public:
  Cluster(ServerUrl url, Duration timeout);

  /// Throws on any status other than `ok` and `tolerated`.
  Answer call(std::string_view method, const nlohmann::json& request, Code tolerated = ok,
              const std::stop_token& stop = {});

  /// Returns true at the first event, and false at the deadline or if the watch must be restarted.
  bool watch(const nlohmann::json& request, const CallLimits& limits);

  /// Makes the next call log in again. A token holds an index into etcd's log, and an etcd that
  /// restarted empty does not refuse an old token, but holds the call until its log is that long.
  void forget_token();

  const std::string& url() const { return url_.shown; }

 private:
  /// The member that calls go to. `left` is stopped when they fail over to another.
  struct CurrentMember {
    std::size_t member = 0;
    std::stop_source left{};
  };

  CurrentMember current();
  void switch_to(std::size_t member);
  Answer call_member(std::size_t member, std::string_view method, const std::string& body,
                     const CallLimits& limits);
  HttpClient::Request request_for(std::size_t member, std::string_view method) const;
  Answer send(const HttpClient::Request& request, const CallLimits& limits);
  std::string token(std::size_t member, const CallLimits& limits);
  Error failure(const Answer& answer) const;

  ServerUrl url_;
  Duration timeout_;
  HttpClient client_;
  std::mutex mutex_;
  CurrentMember current_;
  std::string token_;
};

}  // namespace farpoint::rendezvous::etcd
