#include <algorithm>
#include <array>
#include <set>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/redis/connection.hpp"
#include "rendezvous/redis/script.hpp"
#include "rendezvous/remote/remote_store.hpp"

namespace farpoint::rendezvous {
namespace {

using redis::Connection;
using redis::Reply;
using redis::text_of;

// This many of the largest values make a reply of 16 MiB.
constexpr std::size_t keys_per_read = 32;
constexpr Duration stop_check_period = std::chrono::milliseconds(100);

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

class RedisStore : public BuiltinStore {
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

  void revoke(Lease lease) override {
    // The first call ends the lease, so the others' calls finish the work if this one runs late.
    const Deadline deadline = deadline_after(timeout_);
    while (run({"revoke", hex(lease)})->integer == 0 && Clock::now() < deadline) continue;
  }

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
    const CallLimits limits{deadline, stop};
    return wait_across_outages(limits, timeout_, [&] {
      const auto subscriber = subscribe(prefix, stop);
      const CallLimits watch = limits.within(longest_watch);
      do {
        const Scan found = scan(prefix, Values::skip, stop);
        if (fingerprint(found.entries) != since) return true;
        // Redis sends no message when a lease expires, so wake then and let the scan remove it.
        if (subscriber->receive(watch.within(found.first_end))) return true;
      } while (Clock::now() < watch.deadline);
      return false;
    });
  }

  std::unique_ptr<Feed> follow(std::string_view prefix) override {
    check_key(prefix);
    return std::make_unique<SubscriptionFeed>(*this, prefix);
  }

 private:
  enum class Values { read, skip };

  /// Keeps one subscription, whose messages name the keys that have changed, and reads those.
  class SubscriptionFeed final : public Feed {
   public:
    SubscriptionFeed(RedisStore& store, std::string_view prefix) : store_(store), prefix_(prefix) {}

    Changes next(Deadline deadline, std::stop_token stop) override {
      if (!subscriber_) {
        subscriber_ = store_.subscribe(prefix_, {});
        Changes none;
        read_some(none);
        return list();
      }
      for (;;) {
        if (!await_message(std::min({deadline, read_due_, deadline_after(longest_watch)}), stop)) {
          return {};
        }
        catch_up();
        Changes changes;
        do {
          if (!read_some(changes)) return list();
        } while (!changed_.empty());
        const bool any = !changes.written.empty() || !changes.erased.empty();
        if (any || Clock::now() >= deadline) return changes;
      }
    }

   private:
    Changes list() {
      return {.written = store_.scan(prefix_, Values::read, {}).entries, .complete = true};
    }

    // Returns false if it was stopped. Giving `stop` to the connection would end the subscription.
    bool await_message(Deadline deadline, const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const Reply message = subscriber_->receive(CallLimits{deadline}.within(stop_check_period));
        if (message) note(*message);
        if (message || Clock::now() >= deadline) return true;
      }
      return false;
    }

    // The answer to a PING comes after every message that was published before it.
    void catch_up() {
      const CallLimits limits{deadline_after(store_.timeout_)};
      for (Reply reply = subscriber_->call({"PING"}, limits); reply;
           reply = subscriber_->receive(limits)) {
        if (!note(*subscriber_->checked(std::move(reply)))) return;
      }
      throw make_error(errc::timed_out, "the store {} did not answer in time", store_.url());
    }

    // Returns false if the reply is no published message.
    bool note(const redisReply& reply) {
      if (text_of(store_.item(reply, 0)) != "pmessage") return false;
      changed_.emplace(text_of(store_.item(reply, 2)).substr(store_.channel_.size()));
      return true;
    }

    // Returns false if the job's keys have expired or been flushed, which sends no message.
    bool read_some(Changes& changes) {
      std::vector<std::string> keys;
      while (!changed_.empty() && keys.size() < keys_per_read) {
        keys.push_back(std::move(changed_.extract(changed_.begin()).value()));
      }
      std::vector<std::string_view> arguments{"read"};
      arguments.insert(arguments.end(), keys.begin(), keys.end());
      const Reply reply = store_.run(arguments);
      // Redis sends no message when a lease expires, so call then and let the script sweep it.
      const std::chrono::milliseconds left(store_.item(*reply, 0).integer);
      read_due_ = left.count() < 0 ? Deadline::max() : deadline_after(left);
      for (std::size_t i = 0; i < keys.size(); ++i) {
        const redisReply& record = store_.item(*reply, i + 2);
        if (record.type != REDIS_REPLY_ARRAY) {
          changes.erased.push_back(std::move(keys[i]));
          continue;
        }
        changes.written.push_back(
            {std::move(keys[i]), std::string(text_of(store_.item(record, 1))),
             parse_integer<Revision>(text_of(store_.item(record, 0)), 16).value_or(0)});
      }
      const std::string_view first_lease = text_of(store_.item(*reply, 1));
      return std::exchange(first_lease_, first_lease) == first_lease;
    }

    RedisStore& store_;
    std::string prefix_;
    std::unique_ptr<Connection> subscriber_;
    std::set<std::string> changed_;
    std::string first_lease_;
    Deadline read_due_;
  };

  struct Scan {
    std::vector<Entry> entries;
    Duration first_end = Duration::max();
  };

  std::unique_ptr<Connection> subscribe(std::string_view prefix, const std::stop_token& stop) {
    const CallLimits limits{deadline_after(timeout_), stop};
    const std::string pattern = pattern_for(channel_ + std::string(prefix));
    auto subscriber = std::make_unique<Connection>(url_, limits);
    subscriber->checked(subscriber->call({"PSUBSCRIBE", pattern}, limits));
    return subscriber;
  }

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

  Reply run(const std::vector<std::string_view>& arguments, const std::stop_token& stop = {}) {
    const CallLimits limits{deadline_after(timeout_), stop};
    std::unique_ptr<Connection> connection = pool_.take();
    if (!connection || connection->stale()) connection = std::make_unique<Connection>(url_, limits);

    const std::string digest = script_digest(*connection, limits);
    std::vector<std::string_view> command{"EVALSHA", digest,   "3",     keys_[0],
                                          keys_[1],  keys_[2], channel_};
    command.insert(command.end(), arguments.begin(), arguments.end());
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
  return make_remote_store<RedisStore>(options.timeout, redis::parse_store_url(url),
                                       options.timeout);
}

}  // namespace farpoint::rendezvous
