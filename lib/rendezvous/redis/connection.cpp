#include "rendezvous/redis/connection.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::rendezvous::redis {

Connection::Connection(const ServerUrl& url, const CallLimits& limits) : url_(url) {
  const Address& address = url.only_address();
  const long left = std::clamp(limits.milliseconds_left(), 1, 3'600'000);
  context_.reset(redisConnectWithTimeout(address.host.c_str(), address.port,
                                         {left / 1000, left % 1000 * 1000}));
  if (!context_) throw std::bad_alloc();
  if (context_->err != 0) {
    require_descriptors(1, "cannot reach the store " + url.shown);
    throw unreachable(fmt::format("{}; is its server running?", context_->errstr));
  }
  fcntl(context_->fd, F_SETFD, FD_CLOEXEC);

  if (!url.user.empty() && !url.password.empty()) {
    checked(call({"AUTH", url.user, url.password}, limits));
  } else if (!url.user.empty() || !url.password.empty()) {
    checked(call({"AUTH", url.user + url.password}, limits));  // A lone user name is the password.
  }
  if (const std::string database = url.parameter("db"); !database.empty()) {
    checked(call({"SELECT", database}, limits));
  }
}

Reply Connection::call(const std::vector<std::string_view>& command, const CallLimits& limits) {
  std::vector<const char*> words;
  std::vector<std::size_t> sizes;
  for (const std::string_view word : command) {
    words.push_back(word.empty() ? "" : word.data());
    sizes.push_back(word.size());
  }
  char* formatted = nullptr;
  const auto size = redisFormatCommandArgv(&formatted, static_cast<int>(words.size()), words.data(),
                                           sizes.data());
  if (size < 0) throw std::bad_alloc();
  const Owned<char, redisFreeCommand> owned(formatted);

  std::string_view rest(formatted, static_cast<std::size_t>(size));
  do {
    const ssize_t sent = send(context_->fd, rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    // A server that hung up may have sent the reason, so let the read report the failure.
    if (sent < 0 && errno != EAGAIN) break;
    if (sent > 0) rest.remove_prefix(static_cast<std::size_t>(sent));
  } while (!rest.empty() && ready(POLLOUT, limits));

  Reply reply = receive(limits);
  if (!reply) throw make_error(errc::timed_out, "the store {} did not answer in time", url_.shown);
  return reply;
}

Reply Connection::checked(Reply reply) const {
  if (reply->type != REDIS_REPLY_ERROR) return reply;
  const std::string_view text = text_of(*reply);
  const auto says = [text](std::string_view words) { return text.find(words) != text.npos; };
  if (says("NOAUTH") || says("unauthenticated")) {
    throw make_error(errc::unauthorized,
                     "the store {} needs a password; give it as redis://[USER]:PASSWORD@HOST",
                     url_.shown);
  }
  // These replies are not quoted, since some repeat the command's arguments.
  if (says("without any password") || says("no password is set")) {
    throw make_error(errc::unauthorized, "the store {} has no password, but the URL gives one",
                     url_.shown);
  }
  if (says("WRONGPASS") || says("invalid password") || says("AUTH")) {
    throw make_error(errc::unauthorized, "the store {} refused the user or password", url_.shown);
  }
  if (says("NOPERM") || says("The user executing") || says("ACL failure")) {
    throw make_error(errc::unauthorized,
                     "the store {} denied access: {}; its ACL user needs ~farpoint:* &* +@all "
                     "-@dangerous",
                     url_.shown, quote(text));
  }
  const errc code = says("OOM ")       ? errc::resource_limit
                    : says("DB index") ? errc::invalid_argument
                                       : errc::unreachable;
  throw make_error(code, "the store {} answered {}", url_.shown, quote(text));
}

Reply Connection::receive(const CallLimits& limits) {
  for (;;) {
    void* reply = nullptr;
    if (redisGetReplyFromReader(context_.get(), &reply) != REDIS_OK) {
      throw unreachable("it does not answer as Redis does; check the URL's scheme and port");
    }
    if (reply != nullptr || !ready(POLLIN, limits)) return Reply(static_cast<redisReply*>(reply));
    if (redisBufferRead(context_.get()) != REDIS_OK) throw unreachable(context_->errstr);
  }
}

bool Connection::stale() const { return ready(POLLIN, {Clock::now()}); }

bool Connection::ready(short events, const CallLimits& limits) const {
  const std::stop_callback on_stop(limits.stop, [this] { shutdown(context_->fd, SHUT_RDWR); });
  pollfd socket{context_->fd, events, 0};
  while (poll(&socket, 1, limits.milliseconds_left()) <= 0) {
    if (Clock::now() >= limits.deadline) return false;
  }
  return true;
}

Error Connection::unreachable(std::string_view why) const {
  return make_error(errc::unreachable, "cannot reach the store {}: {}", url_.shown, why);
}

}  // namespace farpoint::rendezvous::redis
