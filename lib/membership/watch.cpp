#include "membership/watch.hpp"

namespace farpoint::detail {

PrefixWatch::PrefixWatch(DirectoryContext& context, std::string prefix,
                         std::function<void(const Sight&)> seen) {
  context.crew.spawn("fp-watch",
                     [&context, control = control_, prefix = std::move(prefix),
                      seen = std::move(seen)] { run(context, *control, prefix, seen); });
}

PrefixWatch::~PrefixWatch() {
  control_->ended = true;
  control_->nudge.ring();
}

void PrefixWatch::run(DirectoryContext& context, Control& control, const std::string& prefix,
                      const std::function<void(const Sight&)>& seen) {
  const std::stop_token stop = context.crew.stopping();
  const std::stop_callback on_stop(stop, [&] { control.nudge.ring(); });
  Backoff backoff = context.backoff();
  for (;;) {
    const std::stop_token nudged = control.nudge.arm();
    if (control.ended || stop.stop_requested()) return;
    Sight sight{.started = Clock::now()};
    sight.failure = failure_of([&] { sight.listing = context.store->list(prefix); });
    const auto failure = failure_of([&] {
      seen(sight);
      if (!sight.failure) await_change(*context.store, prefix, sight.listing, nudged);
    });
    if (sight.failure || failure) {
      sleep_for(backoff.next(), nudged);
    } else {
      backoff.reset();
    }
  }
}

void await_change(Store& store, std::string_view prefix, const Store::Listing& since,
                  const std::stop_token& nudged) {
  store.wait(prefix, since.revision, deadline_after(std::chrono::minutes(1)), nudged);
}

}  // namespace farpoint::detail
