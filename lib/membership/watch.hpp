#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "membership/context.hpp"

namespace farpoint::detail {

/// Lists a prefix now and after each change, on a thread of its own, through any outage.
class PrefixWatch {
 public:
  struct Sight {
    Deadline started;  // The listing shows at least what was written before this.
    Store::Listing listing{};
    std::optional<Error> failure{};
  };

  PrefixWatch(DirectoryContext& context, std::string prefix,
              std::function<void(const Sight&)> seen);
  PrefixWatch(const PrefixWatch&) = delete;
  PrefixWatch& operator=(const PrefixWatch&) = delete;
  /// Does not wait, so `seen` may run once more.
  ~PrefixWatch();

  void list_again() { control_->nudge.ring(); }

 private:
  struct Control {
    std::atomic<bool> ended = false;
    Nudge nudge;
  };

  static void run(DirectoryContext& context, Control& control, const std::string& prefix,
                  const std::function<void(const Sight&)>& seen);

  std::shared_ptr<Control> control_ = std::make_shared<Control>();
};

/// Waits for a change under `prefix`, a nudge, or the time to look again regardless.
void await_change(Store& store, std::string_view prefix, const Store::Listing& since,
                  const std::stop_token& nudged);

}  // namespace farpoint::detail
