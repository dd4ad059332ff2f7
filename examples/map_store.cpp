// A custom Store that keeps its records in a std::map. Linking this file registers `map://`.

#include <condition_variable>
#include <farpoint/rendezvous/store.hpp>
#include <map>
#include <mutex>

namespace fp = farpoint;

namespace {

class MapStore final : public fp::Store {
 public:
  Lease grant(fp::Duration ttl) override {
    const auto lock = lock_and_expire();
    leases_[++counter_] = {ttl, fp::deadline_after(ttl)};
    return counter_;
  }

  bool renew(Lease lease) override {
    const auto lock = lock_and_expire();
    const auto found = leases_.find(lease);
    if (found != leases_.end()) found->second.end = fp::deadline_after(found->second.ttl);
    return found != leases_.end();
  }

  void revoke(Lease lease) override {
    const auto lock = lock_and_expire();
    leases_[lease].end = fp::Deadline::min();
    changed_.notify_all();
  }

  std::optional<Revision> put_if_absent(std::string_view key, std::string_view value,
                                        Lease lease) override {
    const auto lock = lock_and_expire();
    if (records_.contains(key)) return std::nullopt;
    return write(key, value, lease);
  }

  std::optional<Revision> replace(std::string_view key, std::string_view value, Lease lease,
                                  Revision expected) override {
    const auto lock = lock_and_expire();
    if (!is_at(key, expected)) return std::nullopt;
    return write(key, value, lease);
  }

  bool erase(std::string_view key, Revision expected) override {
    const auto lock = lock_and_expire();
    if (!is_at(key, expected)) return false;
    records_.erase(std::string(key));
    changed_.notify_all();
    return true;
  }

  std::optional<Entry> get(std::string_view key) override {
    const auto lock = lock_and_expire();
    const auto record = records_.find(key);
    if (record == records_.end()) return std::nullopt;
    return record->second.entry;
  }

  Listing list(std::string_view prefix) override {
    const auto lock = lock_and_expire();
    return read(prefix);
  }

  bool wait(std::string_view prefix, Revision since, fp::Deadline deadline,
            std::stop_token stop) override {
    auto lock = lock_and_expire();
    const auto differs = [&] {
      expire();
      return read(prefix).revision != since;
    };
    // Nothing signals that a lease has expired, so check ten times a second.
    while (!differs() && !stop.stop_requested() && fp::Clock::now() < deadline) {
      const fp::Deadline next = fp::deadline_after(std::chrono::milliseconds(100));
      changed_.wait_until(lock, std::min(deadline, next));
    }
    return differs();
  }

  std::string url() const override { return "map://"; }

 private:
  struct LeaseTime {
    fp::Duration ttl{};
    fp::Deadline end{};
  };
  struct Record {
    Entry entry;
    Lease lease = 0;
  };

  std::unique_lock<std::mutex> lock_and_expire() {
    std::unique_lock lock(mutex_);
    expire();
    return lock;
  }

  void expire() {
    const auto is_due = [](const auto& lease) { return lease.second.end <= fp::Clock::now(); };
    if (std::erase_if(leases_, is_due) == 0) return;
    std::erase_if(records_,
                  [&](const auto& record) { return !leases_.contains(record.second.lease); });
  }

  bool is_at(std::string_view key, Revision expected) const {
    const auto record = records_.find(key);
    return record != records_.end() && record->second.entry.revision == expected;
  }

  Revision write(std::string_view key, std::string_view value, Lease lease) {
    if (key.size() > max_key_size || value.size() > max_value_size) {
      throw fp::Error(fp::errc::too_large, "the record is too large for map://");
    }
    if (!leases_.contains(lease)) throw fp::Error(fp::errc::not_found, "the lease has ended");
    records_[std::string(key)] = {{std::string(key), std::string(value), ++counter_}, lease};
    changed_.notify_all();
    return counter_;
  }

  // A listing's revision only has to differ when the listing does.
  Listing read(std::string_view prefix) const {
    Listing listing;
    for (const auto& [key, record] : records_) {
      if (!key.starts_with(prefix)) continue;
      listing.entries.push_back(record.entry);
      listing.revision += std::hash<std::string>()(std::to_string(record.entry.revision));
    }
    return listing;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Record, std::less<>> records_;
  std::map<Lease, LeaseTime> leases_;
  std::uint64_t counter_ = 0;
};

bool register_map() noexcept {
  fp::register_store(
      "map", [store = std::make_shared<MapStore>()](std::string_view /*url*/,
                                                    const fp::StoreOptions&) { return store; });
  return true;
}

[[maybe_unused]] const bool registered = register_map();

}  // namespace
