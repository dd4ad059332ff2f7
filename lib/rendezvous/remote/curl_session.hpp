#pragma once

#include <array>

#include "base/system.hpp"
#include "rendezvous/remote/calls.hpp"
#include "rendezvous/remote/curl_failure.hpp"

namespace farpoint::rendezvous {

/// A libcurl handle with its connections, for one thread at a time. Every remote store connects
/// through it, so all have the same TLS, time limits and errors. Discard it after a failure.
class CurlSession {
 public:
  /// `store` must outlive the session.
  explicit CurlSession(const ServerUrl& store);
  CurlSession(const CurlSession&) = delete;
  CurlSession& operator=(const CurlSession&) = delete;
  ~CurlSession() { end_transfer(); }

  CURL* easy() const { return easy_.get(); }
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  /// Runs a transfer until it ends or meets the limits. Throws if the host cannot be looked up.
  CURLcode perform(const std::string& url, const CallLimits& limits);
  /// Readies the session for another transfer. This closes a `CURLOPT_CONNECT_ONLY` connection.
  void end_transfer() {
    if (multi_) curl_multi_remove_handle(multi_.get(), easy_.get());
  }

  /// Records that the server speaks our protocol, so that no later error doubts the scheme.
  void note_answer() { answered_ = true; }
  /// Makes the error for a `code` that the current transfer gave, and closes the connections.
  Error give_up(CURLcode code);

 private:
  static curl_socket_t open_socket(void* session, curlsocktype purpose, curl_sockaddr* address);
  static int close_socket(void* session, curl_socket_t socket);
  static int intercept_lookup(void* resolver, void* reserved, void* session);
  static CURLcode watch_alerts(CURL* easy, void* context, void* session);
  CURLcode run(const CallLimits& limits);

  const ServerUrl& store_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  std::string url_;
  std::optional<Address> unresolved_;
  Owned<curl_slist, curl_slist_free_all> resolved_;
  std::vector<Fd> sockets_;  // It outlives the handles, which close their sockets through it.
  int socket_error_ = 0;
  int alert_ = 0;
  bool new_connection_ = false;
  bool answered_ = false;
  Owned<CURL, curl_easy_cleanup> easy_;
  Owned<CURLM, curl_multi_cleanup> multi_;
};

}  // namespace farpoint::rendezvous
