#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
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
    wake_all_if_before(planned);
    return lease;
  }

  bool renew(Lease lease) override {
    const auto lock = enter();
    return table_.renew(lease);
  }

  void revoke(Lease lease) override {
    const auto lock = enter();
    const Deadline planned = table_.next_expiry();
    table_.revoke(lease);
    wake_all_if_before(planned);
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
    return await(prefix, since, deadline, stop);
  }

  std::unique_ptr<Feed> follow(std::string_view prefix) override {
    check_key(prefix);
    return std::make_unique<TableFeed>(*this, prefix);
  }

 private:
  struct Waiter {
    Revision& quiet_until;
    bool changed = false;
    std::condition_variable wake{};
  };

  class TableFeed final : public Feed {
   public:
    TableFeed(MemStore& store, std::string_view prefix) : store_(store), prefix_(prefix) {}

    Changes next(Deadline deadline, std::stop_token stop) override {
      store_.await(prefix_, since_, deadline, stop);
      const auto lock = store_.enter();
      return store_.table_.changes(prefix_, std::exchange(since_, store_.table_.revision()));
    }

   private:
    MemStore& store_;
    std::string prefix_;
    Revision since_ = 0;  // No table has this revision, so the first answer is complete.
  };

  // Advances `since` over the changes elsewhere, which may have filled the table's history.
  bool await(std::string_view prefix, Revision& since, Deadline deadline,
             const std::stop_token& stop) {
    Waiter waiter{since};
    const std::stop_callback on_stop(stop, [&] {
      const std::scoped_lock lock(mutex_);
      waiter.wake.notify_one();
    });
    auto lock = enter();
    if (table_.changed_since(prefix, since)) return true;
    const auto place = waiters_.emplace(prefix, &waiter);
    while (!waiter.changed && !stop.stop_requested() && Clock::now() < deadline) {
      waiter.wake.wait_until(lock, std::min(deadline, table_.next_expiry()));
      if (Clock::now() >= table_.next_expiry()) table_.expire();
    }
    waiters_.erase(place);
    if (!waiter.changed) since = table_.revision();
    return waiter.changed;
  }

  // There is no timer thread. The waiters expire leases, so wake them to shorten their sleep.
  void wake_all_if_before(Deadline planned) {
    if (table_.next_expiry() >= planned) return;
    for (const auto& [prefix, waiter] : waiters_) waiter->wake.notify_one();
  }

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
    for (std::size_t size = 0; size <= key.size() && !waiters_.empty(); ++size) {
      for (auto [at, end] = waiters_.equal_range(key.substr(0, size)); at != end; ++at) {
        Waiter& waiter = *at->second;
        if (std::exchange(waiter.changed, true)) continue;
        waiter.quiet_until = table_.revision() - 1;
        waiter.wake.notify_one();
      }
    }
  }

  std::mutex mutex_;
  std::multimap<std::string_view, Waiter*> waiters_;  // By prefix.
  Table table_{[this](std::string_view key) { wake_waiters(key); }};
};

struct MemStores {
  const pid_t process = getpid();
  const MemStores* inherited = nullptr;  // A leak checker would report it without this pointer.
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Store>> by_url;
};

// The stores are never destroyed, because records must outlive the callers' Store handles. A forked
// child starts with none: its parent's may be locked by threads that the child does not have.
MemStores& stores_of_this_process() {
  static constinit std::atomic<MemStores*> current = nullptr;
  MemStores* found = current;
  if (found != nullptr && found->process == getpid()) return *found;
  auto made = std::make_unique<MemStores>();
  made->inherited = found;
  return current.compare_exchange_strong(found, made.get()) ? *made.release() : *found;
}

}  // namespace

std::shared_ptr<Store> open_mem(std::string_view url, const StoreOptions& /*options*/) {
  while (url.ends_with('/') && url != "mem://") url.remove_suffix(1);
  MemStores& stores = stores_of_this_process();
  const std::scoped_lock lock(stores.mutex);
  std::shared_ptr<Store>& store = stores.by_url[std::string(url)];
  if (!store) store = std::make_shared<MemStore>(std::string(url));
  return store;
}

}  // namespace farpoint::rendezvous
