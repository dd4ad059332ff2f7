#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/redis/connection.hpp"
#include "rendezvous/redis/script.hpp"

namespace farpoint::rendezvous {
namespace {

using redis::Connection;
using redis::Reply;
using redis::text_of;

constexpr std::uint16_t redis_port = 6379;

std::string hex(std::uint64_t number) { return fmt::format("{:016x}", number); }

std::string pattern_for(std::string_view prefix) {
  std::string pattern;
  for (const char c : prefix) pattern.append({'\\', c});
  return pattern + '*';
}

unsigned database_of(const ServerUrl& url) {
  const std::string text = url.parameter("db");
  const unsigned number = parse_integer<unsigned>(text).value_or(0);
  if (!text.empty() && text != std::to_string(number)) throw malformed_url("db is not a number");
  return number;
}

class RedisStore final : public BuiltinStore {
 public:
  RedisStore(ServerUrl url, Duration timeout)
      : BuiltinStore(url.shown), url_(std::move(url)), timeout_(timeout) {
    url_.only_address();
    const std::string job = fmt::format("farpoint:{{{}}}:", url_.job);
    keys_ = {job + "data", job + "index", job + "ends"};
    // Redis shares channels among all databases, so the name includes the database.
    channel_ = fmt::format("{}{}:", job, database_of(url_));
  }

  Lease grant(Duration ttl) override {
    const Lease lease = random_id();
    const auto length = std::chrono::ceil<std::chrono::milliseconds>(checked_ttl(ttl));
    run({"grant", hex(lease), std::to_string(length.count())});
    return lease;
  }

  bool renew(Lease lease) override { return run({"renew", hex(lease)})->integer == 1; }

  void revoke(Lease lease) override { run({"revoke", hex(lease)}); }

  bool erase(std::string_view key, Revision expected) override {
    check_key(key);
    return run({"erase", key, hex(expected)})->integer == 1;
  }

  std::optional<Entry> get(std::string_view key) override {
    check_key(key);
    const std::string only = fmt::format("[k{}", key);
    Scan found = scan(only, only, Values::read, {});
    if (found.entries.empty()) return std::nullopt;
    return std::move(found.entries.front());
  }

  Listing list(std::string_view prefix) override {
    check_key(prefix);
    Scan found = scan(prefix, Values::read, {});
    const Revision revision = fingerprint(found.entries);
    return {std::move(found.entries), revision};
  }

  bool wait(std::string_view prefix, Revision since, Deadline deadline,
            std::stop_token stop) override {
    check_key(prefix);
    const std::string pattern = pattern_for(channel_ + std::string(prefix));
    const CallLimits limits{deadline, stop};
    return wait_across_outages(limits, timeout_, [&] {
      const CallLimits setup{deadline_after(timeout_), stop};
      Connection subscriber(url_, setup);
      subscriber.checked(subscriber.call({"PSUBSCRIBE", pattern}, setup));
      const CallLimits watch = limits.within(longest_watch);
      do {
        const Scan found = scan(prefix, Values::skip, stop);
        if (fingerprint(found.entries) != since) return true;
        // Redis sends no message when a lease expires, so wake then and let the scan remove it.
        if (subscriber.receive(watch.within(found.first_end))) return true;
      } while (Clock::now() < watch.deadline);
      return false;
    });
  }

 private:
  enum class Values { read, skip };

  struct Scan {
    std::vector<Entry> entries;
    Duration first_end = Duration::max();
  };

  std::optional<Revision> put(std::string_view key, std::string_view value, Lease lease,
                              std::optional<Revision> expected) override {
    const Revision revision = random_id();
    const auto outcome =
        run({"put", key, value, hex(lease), hex(revision), expected ? hex(*expected) : ""})
            ->integer;
    if (outcome < 0) throw lease_ended(url_.shown);
    return outcome == 1 ? std::optional(revision) : std::nullopt;
  }

  Scan scan(std::string_view prefix, Values values, const std::stop_token& stop) {
    return scan(fmt::format("[k{}", prefix), '(' + prefix_end(fmt::format("k{}", prefix)), values,
                stop);
  }

  Scan scan(std::string from, std::string_view to, Values values, const std::stop_token& stop) {
    Scan found;
    while (!from.empty()) {
      const Reply page = run({"page", from, to, values == Values::read ? "1" : "0"}, stop);
      from = text_of(item(*page, 0));
      for (std::size_t i = 1; i < page->elements; ++i) {
        const redisReply& record = item(*page, i);
        found.entries.push_back(
            {std::string(text_of(item(record, 0))), std::string(text_of(item(record, 3))),
             parse_integer<Revision>(text_of(item(record, 1)), 16).value_or(0)});
        found.first_end =
            std::min<Duration>(found.first_end, std::chrono::milliseconds(item(record, 2).integer));
      }
    }
    return found;
  }

  const redisReply& item(const redisReply& array, std::size_t index) const {
    if (index < array.elements) return *array.element[index];
    throw make_error(errc::io_error, "the store {} gave a reply of the wrong shape", url_.shown);
  }

  Reply run(std::initializer_list<std::string_view> arguments, const std::stop_token& stop = {}) {
    const CallLimits limits{deadline_after(timeout_), stop};
    std::unique_ptr<Connection> connection = pool_.take();
    if (!connection || connection->stale()) connection = std::make_unique<Connection>(url_, limits);

    const std::string digest = script_digest(*connection, limits);
    std::vector<std::string_view> command{"EVALSHA", digest,   "3",     keys_[0],
                                          keys_[1],  keys_[2], channel_};
    command.insert(command.end(), arguments);
    Reply reply = connection->call(command, limits);
    if (reply->type == REDIS_REPLY_ERROR && text_of(*reply).starts_with("NOSCRIPT")) {
      command[0] = "EVAL";
      command[1] = redis::script;
      reply = connection->call(command, limits);
    }
    reply = connection->checked(std::move(reply));
    pool_.give_back(std::move(connection));
    return reply;
  }

  std::string script_digest(Connection& connection, const CallLimits& limits) {
    std::unique_lock lock(digest_mutex_);
    if (digest_.empty()) {
      lock.unlock();
      const Reply reply =
          connection.checked(connection.call({"SCRIPT", "LOAD", redis::script}, limits));
      lock.lock();
      digest_ = text_of(*reply);
    }
    return digest_;
  }

  ServerUrl url_;
  Duration timeout_;
  std::array<std::string, 3> keys_;
  std::string channel_;
  std::mutex digest_mutex_;
  std::string digest_;
  Pool<Connection> pool_;
};

}  // namespace

std::shared_ptr<Store> open_redis(std::string_view url, const StoreOptions& options) {
  return std::make_shared<RedisStore>(parse_url(url, redis_port, {"db"}), options.timeout);
}

}  // namespace farpoint::rendezvous
