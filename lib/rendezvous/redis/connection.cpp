#include "rendezvous/redis/connection.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/log.hpp"
#include "base/text.hpp"

namespace farpoint::rendezvous::redis {

ServerUrl parse_store_url(std::string_view url) {
  constexpr std::uint16_t default_port = 6379;
  constexpr unsigned default_databases = 16;
  ServerUrl parsed = parse_url(url, default_port, {"db"});
  // Other clients read `/3` as a database. Here it has to stay a job, because jobs are often named
  // by a scheduler's number, and nodes of every release must find each other under one URL.
  if (parse_integer<unsigned>(parsed.job).value_or(default_databases) < default_databases &&
      !parsed.parameters.contains("db")) {
    log::warn(
        "in the rendezvous URL {0}, /{1} is the job's name and the database is 0; write ?db={1} "
        "for database {1}, or /{1}?db=0 to confirm the job",
        parsed.shown, parsed.job);
  }
  return parsed;
}

Connection::Connection(const ServerUrl& url, const CallLimits& limits) : url_(url), session_(url) {
  if (!reader_) throw std::bad_alloc();
  session_.set(CURLOPT_CONNECT_ONLY, 1L);
  session_.set(CURLOPT_SSL_ENABLE_ALPN, 0L);  // It would announce HTTP.
  const CURLcode code = session_.perform(url.origin(url.only_address()), limits);
  if (code != CURLE_OK) throw session_.give_up(code);
  curl_easy_getinfo(session_.easy(), CURLINFO_ACTIVESOCKET, &socket_);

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
    std::size_t sent = 0;
    const CURLcode code = curl_easy_send(session_.easy(), rest.data(), rest.size(), &sent);
    // A server that hung up may have sent the reason, so let the read report the failure.
    if (code != CURLE_OK && code != CURLE_AGAIN) break;
    if (code == CURLE_OK) rest.remove_prefix(sent);
  } while (!rest.empty() && ready(POLLOUT, limits));

  Reply reply = receive(limits);
  if (!reply) throw session_.give_up(CURLE_OPERATION_TIMEDOUT);
  return reply;
}

Reply Connection::checked(Reply reply) const {
  if (reply->type != REDIS_REPLY_ERROR) return reply;
  const std::string_view text = text_of(*reply);
  const auto says = [text](std::string_view words) { return text.find(words) != text.npos; };
  if (says("protected mode")) {
    throw make_error(errc::unauthorized,
                     "the store {} is in protected mode, and so serves only its own host; give its "
                     "server a password",
                     url_.shown);
  }
  if (says("NOAUTH") || says("unauthenticated")) {
    throw make_error(errc::unauthorized,
                     "the store {} needs a password; give it as redis{}://[USER]:PASSWORD@HOST",
                     url_.shown, url_.tls ? "s" : "");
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
  if (text.starts_with("MOVED") || text.starts_with("CLUSTERDOWN") || says("in cluster mode")) {
    throw make_error(errc::unsupported,
                     "the store {} is part of a Redis Cluster; name a stand-alone server",
                     url_.shown);
  }
  if (says("unknown command")) {
    throw make_error(errc::unsupported,
                     "the store {} lacks a command that Farpoint needs, as a Sentinel does: {}",
                     url_.shown, quote(text.substr(0, text.find(','))));
  }
  const errc code = says("OOM ") || says("max number of clients") ? errc::resource_limit
                    : says("DB index")                            ? errc::invalid_argument
                    : says("WRONGTYPE")                           ? errc::bad_record
                                                                  : errc::unreachable;
  throw make_error(code, "the store {} answered {}", url_.shown, quote(text));
}

Reply Connection::receive(const CallLimits& limits) {
  for (bool late = false;;) {
    void* reply = nullptr;
    if (redisReaderGetReply(reader_.get(), &reply) != REDIS_OK) {
      throw make_error(errc::unreachable,
                       "cannot reach the store {}: it does not answer as Redis does; check the "
                       "URL's scheme and port",
                       url_.shown);
    }
    if (reply != nullptr || late) return Reply(static_cast<redisReply*>(reply));
    // Read before polling, since TLS may hold bytes that the socket no longer shows.
    late = read_some() ? Clock::now() >= limits.deadline : !ready(POLLIN, limits);
  }
}

bool Connection::read_some() {
  std::array<char, 16384> bytes;  // NOLINT(*-member-init): the read fills it.
  std::size_t size = 0;
  const CURLcode code = curl_easy_recv(session_.easy(), bytes.data(), bytes.size(), &size);
  if (code == CURLE_AGAIN) return false;
  if (code != CURLE_OK || size == 0) {
    throw session_.give_up(code == CURLE_OK ? CURLE_GOT_NOTHING : code);
  }
  session_.note_answer();
  if (redisReaderFeed(reader_.get(), bytes.data(), size) != REDIS_OK) throw std::bad_alloc();
  return true;
}

bool Connection::stale() const { return ready(POLLIN, {Clock::now()}); }

bool Connection::ready(short events, const CallLimits& limits) const {
  const std::stop_callback on_stop(limits.stop, [this] { shutdown(socket_, SHUT_RDWR); });
  pollfd socket{socket_, events, 0};
  while (poll(&socket, 1, limits.milliseconds_left()) <= 0) {
    if (Clock::now() >= limits.deadline) return false;
  }
  return true;
}

}  // namespace farpoint::rendezvous::redis
