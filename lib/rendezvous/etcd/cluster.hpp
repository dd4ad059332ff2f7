#pragma once

#include <nlohmann/json.hpp>

#include "rendezvous/remote/http_client.hpp"
#include "rendezvous/remote/url.hpp"

namespace farpoint::rendezvous::etcd {

/// The gRPC status codes that are told apart.
enum Code : int {
  ok = 0,
  not_found = 5,            // Of a lease.
  failed_precondition = 9,  // The lease exists.
  out_of_range = 11,        // The revision was compacted, or is yet to come.
};

struct Answer {
  Code code = ok;
  nlohmann::json body{};
  /// An earlier attempt failed, and may yet have taken effect.
  bool repeated = false;
};

/// Calls etcd's v3 JSON gateway on whichever member answers, and logs in when it must.
class Cluster {
 public:
  Cluster(ServerUrl url, Duration timeout);

  /// Throws any failure besides `tolerated`.
  Answer call(std::string_view method, const nlohmann::json& request, Code tolerated = ok,
              const std::stop_token& stop = {});

  /// True at the first event. False at the deadline, or when the watch must be made anew.
  bool watch(const nlohmann::json& request, const Bounds& bounds);

  /// Makes the next call log in. A token holds an index into etcd's log, and an etcd that has come
  /// back empty does not refuse it: it keeps the call until its log is that long again.
  void forget_token();

  const std::string& url() const { return url_.shown; }

 private:
  /// The member in use. `left` is stopped once a call has had to use another.
  struct Choice {
    std::size_t member = 0;
    std::stop_source left{};
  };

  Choice choice();
  void choose(std::size_t member);
  Answer call_member(std::size_t member, std::string_view method, const std::string& body,
                     const Bounds& bounds);
  HttpClient::Request request_for(std::size_t member, std::string_view method) const;
  Answer send(const HttpClient::Request& request, const Bounds& bounds);
  std::string token(std::size_t member, const Bounds& bounds);
  Error failure(const Answer& answer) const;

  ServerUrl url_;
  Duration timeout_;
  HttpClient client_;
  std::mutex mutex_;
  Choice choice_;
  std::string token_;
};

}  // namespace farpoint::rendezvous::etcd
