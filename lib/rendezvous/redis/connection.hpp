#pragma once

#include <hiredis.h>

#include "rendezvous/remote/calls.hpp"
#include "rendezvous/remote/url.hpp"

namespace farpoint::rendezvous::redis {

using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

inline std::string_view text_of(const redisReply& reply) { return {reply.str, reply.len}; }

/// One connection, logged in and on the URL's database. After an exception it is of no more use.
///
/// hiredis formats and parses. The socket is driven here, since hiredis's own writes raise SIGPIPE
/// and its timeouts restart with every byte.
class Connection {
 public:
  /// `url` outlives it.
  Connection(const ServerUrl& url, const Bounds& bounds);

  /// The reply may be an error.
  Reply call(const std::vector<std::string_view>& command, const Bounds& bounds);
  /// Throws if it is an error.
  Reply checked(Reply reply) const;
  /// The next reply or message; null at the deadline.
  Reply receive(const Bounds& bounds);
  /// Whether the server has closed this idle connection.
  bool stale() const;

 private:
  bool ready(short events, const Bounds& bounds) const;
  Error unreachable(std::string_view why) const;

  const ServerUrl& url_;
  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, redisFree};
};

}  // namespace farpoint::rendezvous::redis
