#pragma once

#include <hiredis.h>

#include "rendezvous/remote/curl_session.hpp"

namespace farpoint::rendezvous::redis {

using Reply = Owned<redisReply, freeReplyObject>;

inline std::string_view text_of(const redisReply& reply) { return {reply.str, reply.len}; }

ServerUrl parse_store_url(std::string_view url);

/// A connection that is logged in and has selected the URL's database. Discard it if a call throws.
///
/// hiredis only formats commands and parses replies, and libcurl carries the bytes. hiredis's own
/// connections raise SIGPIPE, look names up without a time limit, and lack TLS before version 1.0.
class Connection {
 public:
  /// `url` must outlive the connection.
  Connection(const ServerUrl& url, const CallLimits& limits);

  /// Returns the reply, even if that is an error.
  Reply call(const std::vector<std::string_view>& command, const CallLimits& limits);
  /// Throws if `reply` is an error, and otherwise returns it.
  Reply checked(Reply reply) const;
  /// Returns the next reply or published message, or null at the deadline.
  Reply receive(const CallLimits& limits);
  /// Whether the server has closed this idle connection.
  bool stale() const;

 private:
  bool ready(short events, const CallLimits& limits) const;
  /// Hands what has arrived to the parser, and returns false if that was nothing.
  bool read_some();

  const ServerUrl& url_;
  CurlSession session_;
  curl_socket_t socket_ = CURL_SOCKET_BAD;
  Owned<redisReader, redisReaderFree> reader_{redisReaderCreate()};
};

}  // namespace farpoint::rendezvous::redis
