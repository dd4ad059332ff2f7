#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "membership/context.hpp"
#include "membership/mirror.hpp"

namespace farpoint::detail {

/// A thread that follows a prefix of the store, and retries through outages.
class PrefixWatch {
 public:
  struct Update {
    const Mirror& mirror;
    Deadline started;  // The mirror includes every write from before this time.
    std::vector<std::string> changed{};
    bool resumed = false;  // This is the first update, or the first after a failure.
    std::optional<Error> failure{};
  };

  PrefixWatch(DirectoryContext& context, std::string prefix,
              std::function<void(const Update&)> seen);
  PrefixWatch(const PrefixWatch&) = delete;
  PrefixWatch& operator=(const PrefixWatch&) = delete;
  /// It does not wait for the thread, so `seen` may be called once more.
  ~PrefixWatch();

  /// Asks for an update that starts after this call, even if nothing changes.
  void catch_up();

 private:
  struct Control {
    std::atomic<bool> ended = false;
    std::atomic<bool> behind = false;
    Wakeup wakeup;
  };

  static void run(DirectoryContext& context, Control& control, const std::string& prefix,
                  const std::function<void(const Update&)>& seen);

  std::shared_ptr<Control> control_ = std::make_shared<Control>();
};

}  // namespace farpoint::detail
