#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "membership/context.hpp"

namespace farpoint::detail {

/// A thread that lists a prefix of the store now and after each change, and retries through
/// outages.
class PrefixWatch {
 public:
  struct Update {
    Deadline started;  // The listing includes every write from before this time.
    Store::Listing listing{};
    std::optional<Error> failure{};
  };

  PrefixWatch(DirectoryContext& context, std::string prefix,
              std::function<void(const Update&)> seen);
  PrefixWatch(const PrefixWatch&) = delete;
  PrefixWatch& operator=(const PrefixWatch&) = delete;
  /// It does not wait for the thread, so `seen` may be called once more.
  ~PrefixWatch();

  void list_again() { control_->wakeup.wake(); }

 private:
  struct Control {
    std::atomic<bool> ended = false;
    Wakeup wakeup;
  };

  static void run(DirectoryContext& context, Control& control, const std::string& prefix,
                  const std::function<void(const Update&)>& seen);

  std::shared_ptr<Control> control_ = std::make_shared<Control>();
};

/// Waits until a key under `prefix` changes, `woken` is stopped, or a minute has passed.
void await_change(Store& store, std::string_view prefix, const Store::Listing& since,
                  const std::stop_token& woken);

}  // namespace farpoint::detail
