#include <openssl/evp.h>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/etcd/cluster.hpp"

namespace farpoint::rendezvous {
namespace {

using nlohmann::json;

constexpr std::uint16_t etcd_port = 2379;
constexpr int page_size = 1000;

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

class EtcdStore final : public BuiltinStore {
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

 private:
  struct Snapshot {
    std::vector<Entry> entries;
    std::uint64_t counter = 0;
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
  return std::make_shared<EtcdStore>(parse_url(url, etcd_port, {"cacert", "cert", "key"}),
                                     options.timeout);
}

}  // namespace farpoint::rendezvous
