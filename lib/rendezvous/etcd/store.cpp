#include <openssl/evp.h>

#include <map>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/etcd/cluster.hpp"
#include "rendezvous/remote/remote_store.hpp"

namespace farpoint::rendezvous {
namespace {

using nlohmann::json;

constexpr std::uint16_t etcd_port = 2379;
constexpr int page_size = 1000;
// A feed lists its prefix again once more than one key in this many has been erased, because that
// costs less than searching for them.
constexpr std::size_t keys_per_search = 16;

// An etcd that restarts empty counts its revisions from 1 again. So a Revision combines the key's
// mod_revision with the top bits of its random lease id, and conditional writes compare both.
constexpr unsigned counter_bits = 40;
constexpr std::uint64_t counter_mask = (std::uint64_t{1} << counter_bits) - 1;
// Lease ids have 62 bits, so that the bounds in `is_at` fit etcd's signed integers.
constexpr std::uint64_t lease_mask = (std::uint64_t{1} << 62U) - 1;

Store::Revision revision_of(std::uint64_t counter, Store::Lease lease) {
  return (lease & lease_mask & ~counter_mask) | (counter & counter_mask);
}

// The gateway writes 64-bit integers as strings, and leaves zeros out.
std::uint64_t number(const json& object, const char* name) {
  return parse_integer<std::uint64_t>(object.value(name, "")).value_or(0);
}

std::string decimal(std::uint64_t value) {
  return std::to_string(static_cast<std::int64_t>(value));
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int padded = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                     reinterpret_cast<const unsigned char*>(text.data()),
                                     static_cast<int>(text.size()));
  const int size = padded - (text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0);
  if (size < 0) throw Error(errc::io_error, "etcd sent damaged base64");
  bytes.resize(static_cast<std::size_t>(size));
  return bytes;
}

json comparison(const std::string& key, const char* target, const char* field, const char* result,
                std::uint64_t value) {
  return {{"key", key}, {"target", target}, {"result", result}, {field, decimal(value)}};
}

json is_absent(const std::string& key) {
  return json::array({comparison(key, "CREATE", "create_revision", "EQUAL", 0)});
}

json is_at(const std::string& key, Store::Revision revision) {
  const std::uint64_t lowest_lease = revision & ~counter_mask;
  return json::array({comparison(key, "CREATE", "create_revision", "GREATER", 0),
                      comparison(key, "MOD", "mod_revision", "EQUAL", revision & counter_mask),
                      comparison(key, "LEASE", "lease", "GREATER", lowest_lease - 1),
                      comparison(key, "LEASE", "lease", "LESS", lowest_lease + counter_mask + 1)});
}

class EtcdStore : public BuiltinStore {
 public:
  EtcdStore(const ServerUrl& url, Duration timeout)
      : BuiltinStore(url.shown),
        job_(fmt::format("farpoint/{}/", url.job)),
        timeout_(timeout),
        cluster_(url, timeout) {}

  Lease grant(Duration ttl) override {
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(checked_ttl(ttl));
    const Lease lease = (random_id() & lease_mask) | 1U;
    // If the lease exists, an earlier attempt made it.
    cluster_.call("lease/grant", {{"ID", decimal(lease)}, {"TTL", seconds.count()}},
                  etcd::failed_precondition);
    return lease;
  }

  bool renew(Lease lease) override {
    const etcd::Answer answer = cluster_.call("lease/keepalive", {{"ID", decimal(lease)}});
    if (number(answer.body, "TTL") > 0) return true;
    cluster_.forget_token();  // etcd may have restarted empty between two calls.
    return false;
  }

  void revoke(Lease lease) override {
    cluster_.call("lease/revoke", {{"ID", decimal(lease)}}, etcd::not_found);
  }

  bool erase(std::string_view key, Revision expected) override {
    const std::string name = name_of(key);
    const json operation{{"request_delete_range", {{"key", name}}}};
    const etcd::Answer answer = cluster_.call(
        "kv/txn", {{"compare", is_at(name, expected)}, {"success", json::array({operation})}});
    return answer.body.value("succeeded", false) || (answer.repeated && !get(key));
  }

  std::optional<Entry> get(std::string_view key) override {
    const json body = cluster_.call("kv/range", {{"key", name_of(key)}}).body;
    if (!body.contains("kvs")) return std::nullopt;
    return entry_of(body.at("kvs").at(0));
  }

  Listing list(std::string_view prefix) override {
    Snapshot found = read(range_of(prefix), {});
    const Revision revision = fingerprint(found.entries);
    return {std::move(found.entries), revision};
  }

  bool wait(std::string_view prefix, Revision since, Deadline deadline,
            std::stop_token stop) override {
    const json range = range_of(prefix);
    const CallLimits limits{deadline, stop};
    return wait_across_outages(limits, timeout_, [&] {
      json keys = range;
      keys["keys_only"] = true;
      const Snapshot found = read(keys, stop);
      if (fingerprint(found.entries) != since) return true;
      json watch = range;
      watch["start_revision"] = decimal(found.counter + 1);
      return cluster_.watch({{"create_request", watch}}, limits.within(longest_watch));
    });
  }

  std::unique_ptr<Feed> follow(std::string_view prefix) override {
    return std::make_unique<RangeFeed>(*this, range_of(prefix));
  }

 private:
  struct Snapshot {
    std::vector<Entry> entries;
    std::uint64_t counter = 0;
  };

  /// Woken by a watch, it reads the keys that were written since its last read. The range's count
  /// then shows how many were erased, and counts of its halves show which. So it does not depend on
  /// etcd's history, which compaction or a restart may have removed.
  class RangeFeed final : public Feed {
   public:
    RangeFeed(EtcdStore& store, json range) : store_(store), range_(std::move(range)) {}

    Changes next(Deadline deadline, std::stop_token stop) override {
      if (counter_ == 0) return list();
      const CallLimits limits{deadline, stop};
      for (;;) {
        if (Clock::now() < deadline) {
          json watch = range_;
          watch["start_revision"] = decimal(counter_ + 1);
          store_.cluster_.watch({{"create_request", watch}}, limits.within(longest_watch));
          if (stop.stop_requested()) return {};
        }
        Changes changes;
        if (!read_changes(changes)) return list();
        const bool any = !changes.written.empty() || !changes.erased.empty();
        if (any || Clock::now() >= deadline) return changes;
      }
    }

   private:
    using Known = std::map<std::string, Revision>;

    Changes list() {
      Snapshot found = store_.read(range_, {});
      counter_ = found.counter;
      known_.clear();
      for (const Entry& entry : found.entries) known_.emplace(entry.key, entry.revision);
      return {.written = std::move(found.entries), .complete = true};
    }

    // Returns false if only a complete listing can tell what has changed.
    bool read_changes(Changes& changes) {
      json request = range_;
      request["min_mod_revision"] = decimal(counter_ + 1);
      request["limit"] = page_size;
      const json body = store_.cluster_.call("kv/range", request).body;
      const std::uint64_t before = std::exchange(counter_, number(body.at("header"), "revision"));
      if (counter_ < before || body.value("more", false)) return false;
      for (const json& pair : body.value("kvs", json::array())) {
        const Entry& entry = changes.written.emplace_back(store_.entry_of(pair));
        known_[entry.key] = entry.revision;
      }
      const std::size_t count = number(body, "count");
      if (count > known_.size() || (known_.size() - count) * keys_per_search > known_.size()) {
        return false;
      }
      if (!find_erased(count, changes.erased)) return false;
      for (const std::string& key : changes.erased) known_.erase(key);
      return has_same_history(before);
    }

    // `count` of the known keys still exist.
    bool find_erased(std::size_t count, std::vector<std::string>& erased) {
      struct Span {
        Known::iterator first;
        std::size_t size;
        std::size_t left;  // How many of its keys still exist.
      };
      for (std::vector<Span> spans{{known_.begin(), known_.size(), count}}; !spans.empty();) {
        const Span span = spans.back();
        spans.pop_back();
        if (span.left == span.size) continue;
        if (span.size == 1) {
          erased.push_back(span.first->first);
          continue;
        }
        const std::size_t half = span.size / 2;
        const auto middle = std::next(span.first, static_cast<std::ptrdiff_t>(half));
        const auto body = read_at_counter({{"key", store_.name_of(span.first->first)},
                                           {"range_end", store_.name_of(middle->first)},
                                           {"count_only", true}});
        const std::size_t left = body ? number(*body, "count") : 0;
        if (!body || left > std::min(half, span.left) || span.left - left > span.size - half) {
          return false;
        }
        spans.push_back({span.first, half, left});
        spans.push_back({middle, span.size - half, span.left - left});
      }
      return true;
    }

    // An etcd that restarted empty may have passed our counter since. Then no older record is the
    // same, so one is enough to check.
    bool has_same_history(std::uint64_t before) {
      const auto old = std::ranges::find_if(
          known_, [&](const auto& key) { return (key.second & counter_mask) <= before; });
      if (old == known_.end()) return true;
      const auto body = read_at_counter({{"key", store_.name_of(old->first)}, {"keys_only", true}});
      return body && body->contains("kvs") &&
             store_.entry_of(body->at("kvs").at(0)).revision == old->second;
    }

    // Returns nothing if that revision has been compacted.
    std::optional<json> read_at_counter(json request) {
      request["revision"] = decimal(counter_);
      etcd::Answer answer = store_.cluster_.call("kv/range", request, etcd::out_of_range);
      if (answer.code != etcd::ok) return std::nullopt;
      return std::move(answer.body);
    }

    EtcdStore& store_;
    json range_;
    Known known_;
    std::uint64_t counter_ = 0;
  };

  std::string name_of(std::string_view key) const {
    check_key(key);
    return to_base64(job_ + std::string(key));
  }

  json range_of(std::string_view prefix) const {
    const std::string first = name_of(prefix);
    return {{"key", first}, {"range_end", to_base64(prefix_end(job_ + std::string(prefix)))}};
  }

  Entry entry_of(const json& pair) const {
    return {from_base64(pair.value("key", "")).erase(0, job_.size()),
            from_base64(pair.value("value", "")),
            revision_of(number(pair, "mod_revision"), number(pair, "lease"))};
  }

  std::optional<Revision> put(std::string_view key, std::string_view value, Lease lease,
                              std::optional<Revision> expected) override {
    if (lease == 0) throw lease_ended(url());  // To etcd, lease 0 means that the key never expires.
    const std::string name = name_of(key);
    const json operation{
        {"request_put", {{"key", name}, {"value", to_base64(value)}, {"lease", decimal(lease)}}}};
    const etcd::Answer answer =
        cluster_.call("kv/txn",
                      {{"compare", expected ? is_at(name, *expected) : is_absent(name)},
                       {"success", json::array({operation})}},
                      etcd::not_found);
    if (answer.code == etcd::not_found) throw lease_ended(url());
    if (answer.body.value("succeeded", false)) {
      return revision_of(number(answer.body.at("header"), "revision"), lease);
    }
    if (!answer.repeated) return std::nullopt;
    // The comparison may have failed on our own earlier attempt, whose reply was lost.
    const auto found = get(key);
    if (found && found->value == value && found->revision == revision_of(found->revision, lease)) {
      return found->revision;
    }
    return std::nullopt;
  }

  // All pages are read at the revision of the first.
  Snapshot read(const json& range, const std::stop_token& stop) {
    Snapshot found;
    for (json request = range;;) {
      request["limit"] = page_size;
      const etcd::Answer page = cluster_.call("kv/range", request, etcd::out_of_range, stop);
      if (page.code == etcd::out_of_range) {
        // The revision was compacted. Continuing at the newest one still finds every lasting key.
        if (request.erase("revision") > 0) continue;
        throw make_error(errc::io_error, "the store {} cannot read its newest revision", url());
      }
      const std::uint64_t counter = number(page.body.at("header"), "revision");
      if (found.counter == 0) found.counter = counter;
      if (!page.body.contains("kvs")) return found;
      for (const json& pair : page.body.at("kvs")) found.entries.push_back(entry_of(pair));
      if (!page.body.value("more", false)) return found;
      request["key"] = to_base64(job_ + found.entries.back().key + '\0');
      request.emplace("revision", decimal(counter));
    }
  }

  std::string job_;
  Duration timeout_;
  etcd::Cluster cluster_;
};

}  // namespace

std::shared_ptr<Store> open_etcd(std::string_view url, const StoreOptions& options) {
  return make_remote_store<EtcdStore>(options.timeout, parse_url(url, etcd_port), options.timeout);
}

}  // namespace farpoint::rendezvous
