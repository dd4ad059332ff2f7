#include "membership/watch.hpp"

namespace farpoint::detail {

PrefixWatch::PrefixWatch(DirectoryContext& context, std::string prefix,
                         std::function<void(const Update&)> seen) {
  context.threads.spawn("fp-watch",
                        [&context, control = control_, prefix = std::move(prefix),
                         seen = std::move(seen)] { run(context, *control, prefix, seen); });
}

PrefixWatch::~PrefixWatch() {
  control_->ended = true;
  control_->wakeup.wake();
}

void PrefixWatch::run(DirectoryContext& context, Control& control, const std::string& prefix,
                      const std::function<void(const Update&)>& seen) {
  const std::stop_token stop = context.threads.stopping();
  const std::stop_callback on_stop(stop, [&] { control.wakeup.wake(); });
  Backoff backoff = context.backoff();
  for (;;) {
    const std::stop_token woken = control.wakeup.token();
    if (control.ended || stop.stop_requested()) return;
    Update update{.started = Clock::now()};
    update.failure = failure_of([&] { update.listing = context.store->list(prefix); });
    const auto failure = failure_of([&] {
      seen(update);
      if (!update.failure) await_change(*context.store, prefix, update.listing, woken);
    });
    if (update.failure || failure) {
      sleep_until(deadline_after(backoff.next()), woken);
    } else {
      backoff.reset();
    }
  }
}

void await_change(Store& store, std::string_view prefix, const Store::Listing& since,
                  const std::stop_token& woken) {
  store.wait(prefix, since.revision, deadline_after(std::chrono::minutes(1)), woken);
}

}  // namespace farpoint::detail
