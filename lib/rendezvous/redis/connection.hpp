#pragma once

#include <hiredis.h>

#include "base/system.hpp"
#include "rendezvous/remote/calls.hpp"
#include "rendezvous/remote/url.hpp"

namespace farpoint::rendezvous::redis {

using Reply = Owned<redisReply, freeReplyObject>;

inline std::string_view text_of(const redisReply& reply) { return {reply.str, reply.len}; }

/// A connection that is logged in and has selected the URL's database. Discard it if a call throws.
///
/// hiredis only formats commands and parses replies. This class drives the socket, because
/// hiredis's own writes raise SIGPIPE and its timeouts restart with every byte.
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
  Error unreachable(std::string_view why) const;

  const ServerUrl& url_;
  Owned<redisContext, redisFree> context_;
};

}  // namespace farpoint::rendezvous::redis
