#pragma once

#include <future>
#include <thread>

#include "farpoint/rendezvous/store.hpp"
#include "support/peer.hpp"
#include "support/servers.hpp"
#include "support/test.hpp"

namespace farpoint::test {

/// A lease that outlasts any test.
inline constexpr Duration long_lease = std::chrono::minutes(10);

inline std::shared_ptr<Store> open_patiently(const std::string& url) {
  return open_store(url, {.timeout = scaled(default_timeout)});
}

inline Store::Revision put(Store& store, std::string_view key, std::string_view value,
                           Store::Lease lease) {
  const auto revision = store.put_if_absent(key, value, lease);
  if (!revision) throw std::runtime_error("the key exists");
  return *revision;
}

inline Store::Entry get(Store& store, std::string_view key) {
  auto entry = store.get(key);
  if (!entry) throw std::runtime_error("the key is absent");
  return std::move(*entry);
}

inline Strings keys_of(const Store::Listing& listing) {
  Strings keys;
  keys.reserve(listing.entries.size());
  for (const Store::Entry& entry : listing.entries) keys.push_back(entry.key);
  return keys;
}

inline void in_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::future<void>> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.push_back(std::async(std::launch::async, body, i));
  for (auto& thread : threads) thread.get();
}

/// Runs `Store::wait` on another thread, for any change from now on.
class Watch {
 public:
  Watch(Store& store, const std::string& prefix)
      : result_(std::async(std::launch::async, [&store, prefix, since = store.list(prefix).revision,
                                                stop = stop_.get_token()] {
          return store.wait(prefix, since, Deadline::max(), stop);
        })) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { stop(); }

  void stop() { stop_.request_stop(); }
  /// Whether the wait is still blocked after 30 ms, by when it has most likely reached its server.
  bool stays_quiet() const {
    return result_.wait_for(std::chrono::milliseconds(30)) == std::future_status::timeout;
  }
  /// Returns the result of the wait. Throws if it takes so long that a wake-up must have been lost.
  bool result() {
    if (result_.wait_for(scaled(default_timeout)) != std::future_status::ready) {
      throw std::runtime_error("the wait did not end");
    }
    return result_.get();
  }

 private:
  std::stop_source stop_;
  std::future<bool> result_;
};

}  // namespace farpoint::test
