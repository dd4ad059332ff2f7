#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "farpoint/rendezvous/store.hpp"

namespace farpoint::detail {

/// A copy of the store's records under one prefix, which it keeps current by reading their changes.
class Mirror {
 public:
  using Records = std::map<std::string, Store::Entry, std::less<>>;

  Mirror(Store& store, std::string prefix) : store_(store), prefix_(std::move(prefix)) {}

  /// Waits for changes as `Store::Feed::next` does, and returns the keys that differ now, sorted.
  /// It throws the store's errors, and may be called again after that.
  std::vector<std::string> refresh(Deadline deadline = {}, const std::stop_token& stop = {});

  const Records& records() const { return records_; }
  /// Returns null if there is no such record.
  const Store::Entry* find(std::string_view key) const;

 private:
  Store::Changes next_changes(Deadline deadline, const std::stop_token& stop);

  Store& store_;
  const std::string prefix_;
  std::unique_ptr<Store::Feed> feed_;
  Records records_;
};

}  // namespace farpoint::detail
