#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/network.hpp"
#include "membership/store_threads.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

/// Turns the addresses in records into socket addresses, without ever waiting for DNS. Names are
/// looked up on a thread that starts with the first one.
class AddressCache {
 public:
  explicit AddressCache(StoreThreads& threads) : resolver_(threads, "fp-resolve") {}

  /// For a name, returns the last answer, which is empty until the first has come.
  std::vector<IpAddress> find(const NodeAddress& address);

 private:
  using Key = std::pair<std::string, std::uint16_t>;

  struct Entry {
    std::vector<IpAddress> addresses;
    Deadline refresh_at{};
  };

  void look_up(const Key& key);

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  TaskQueue resolver_;
};

}  // namespace farpoint::detail
