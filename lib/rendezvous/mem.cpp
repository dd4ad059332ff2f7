#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>

#include "rendezvous/backends.hpp"
#include "rendezvous/table.hpp"

namespace farpoint::rendezvous {
namespace {

class MemStore final : public BuiltinStore {
 public:
  using BuiltinStore::BuiltinStore;

  Lease grant(Duration ttl) override {
    const auto lock = enter();
    const Deadline planned = table_.next_expiry();
    const Lease lease = table_.grant(checked_ttl(ttl));
    // There is no timer thread. The waiters expire leases, so wake them to shorten their sleep.
    if (table_.next_expiry() < planned) {
      for (Waiter& waiter : waiters_) waiter.wake.notify_one();
    }
    return lease;
  }

  bool renew(Lease lease) override {
    const auto lock = enter();
    return table_.renew(lease);
  }

  void revoke(Lease lease) override {
    const auto lock = enter();
    table_.revoke(lease);
  }

  bool erase(std::string_view key, Revision expected) override {
    check_key(key);
    const auto lock = enter();
    return table_.erase(key, expected);
  }

  std::optional<Entry> get(std::string_view key) override {
    check_key(key);
    const auto lock = enter();
    return table_.get(key);
  }

  Listing list(std::string_view prefix) override {
    check_key(prefix);
    const auto lock = enter();
    return table_.list(prefix);
  }

  bool wait(std::string_view prefix, Revision since, Deadline deadline,
            std::stop_token stop) override {
    check_key(prefix);
    std::list<Waiter> mine(1);
    const auto waiter = mine.begin();
    const std::stop_callback on_stop(stop, [&] {
      const std::scoped_lock lock(mutex_);
      waiter->wake.notify_one();
    });
    auto lock = enter();
    waiter->prefix = prefix;
    waiter->changed = table_.changed_since(prefix, since);
    waiters_.splice(waiters_.end(), mine);
    while (!waiter->changed && !stop.stop_requested() && Clock::now() < deadline) {
      waiter->wake.wait_until(lock, std::min(deadline, table_.next_expiry()));
      table_.expire();
    }
    mine.splice(mine.end(), waiters_, waiter);
    return waiter->changed;
  }

 private:
  struct Waiter {
    std::string_view prefix;
    bool changed = false;
    std::condition_variable wake;
  };

  std::unique_lock<std::mutex> enter() {
    std::unique_lock lock(mutex_);
    table_.expire();
    return lock;
  }

  std::optional<Revision> put(std::string_view key, std::string_view value, Lease lease,
                              std::optional<Revision> expected) override {
    const auto lock = enter();
    if (!table_.has_lease(lease)) throw lease_ended(url());
    return table_.put(key, value, lease, expected);
  }

  void wake_waiters(std::string_view key) {
    for (Waiter& waiter : waiters_) {
      if (!key.starts_with(waiter.prefix)) continue;
      waiter.changed = true;
      waiter.wake.notify_one();
    }
  }

  std::mutex mutex_;
  std::list<Waiter> waiters_;
  Table table_{[this](std::string_view key) { wake_waiters(key); }};
};

}  // namespace

std::shared_ptr<Store> open_mem(std::string_view url, const StoreOptions& /*options*/) {
  struct Stores {
    std::mutex mutex;
    std::map<std::string, std::shared_ptr<Store>> by_url;
  };
  // The stores are never destroyed, because records must outlive the callers' Store handles.
  static auto* const stores = new Stores;

  while (url.ends_with('/') && url != "mem://") url.remove_suffix(1);
  const std::scoped_lock lock(stores->mutex);
  std::shared_ptr<Store>& store = stores->by_url[std::string(url)];
  if (!store) store = std::make_shared<MemStore>(std::string(url));
  return store;
}

}  // namespace farpoint::rendezvous
