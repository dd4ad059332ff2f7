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

void PrefixWatch::catch_up() {
  control_->behind = true;
  control_->wakeup.wake();
}

void PrefixWatch::run(DirectoryContext& context, Control& control, const std::string& prefix,
                      const std::function<void(const Update&)>& seen) {
  const std::stop_token stop = context.threads.stopping();
  const std::stop_callback on_stop(stop, [&] { control.wakeup.wake(); });
  Backoff backoff = context.backoff();
  Mirror mirror(*context.store, prefix);
  Deadline current_until;
  for (bool resumed = true;;) {
    const std::stop_token woken = control.wakeup.token();
    if (control.ended || stop.stop_requested()) return;
    const bool waits = !control.behind.exchange(false) && !resumed;
    Update update{.mirror = mirror, .started = Clock::now(), .resumed = resumed};
    update.failure = failure_of([&] {
      update.changed =
          waits ? mirror.refresh(deadline_after(std::chrono::minutes(1)), woken) : mirror.refresh();
    });
    // A wait that was interrupted may not have read anything.
    if (waits && woken.stop_requested()) update.started = current_until;
    current_until = update.started;
    resumed = failure_of([&] { seen(update); }) || update.failure;
    if (resumed) {
      sleep_until(deadline_after(backoff.next()), woken);
    } else {
      backoff.reset();
    }
  }
}

}  // namespace farpoint::detail
