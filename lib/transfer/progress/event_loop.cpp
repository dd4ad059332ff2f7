#include "transfer/progress/event_loop.hpp"

#include "base/format.hpp"
#include "base/log.hpp"
#include "transfer/progress/futex.hpp"

namespace farpoint::detail {

void log_unreported(const Error& error) {
  log::warn("a dropped request failed, and no flush reported it: {}", error.what());
}

void cancel_request(State& state) {
  if (state.done()) return;
  state.cancel();
  // The program knows of the cancellation. Any other outcome must still be reported.
  if (state.error && state.error->code() == errc::cancelled) state.observed = true;
}

void wake(State& state) {
  if (state.phase.exchange(State::finished) == State::parked) futex_wake(state.phase);
}

Error node_closed_error() { return {errc::closed, "this node was closed; make a new one"}; }

Error EventLoop::cancellation(std::string_view what) const {
  if (closed()) return node_closed_error();
  return make_error(errc::cancelled, "the {} was cancelled, or its node has ended", what);
}

void EventLoop::finish(State& state) {
  if (state.posted != Deadline()) state.report.total = now_ - state.posted;
  wake(state);
  if (!state.watchers.empty()) {
    for (const auto& ended : std::exchange(state.watchers, {})) ended();
  }
  for (auto& continuation : state.continuations) callbacks_.post(std::exchange(continuation, {}));
  state.continuations.clear();
}

void EventLoop::fail(State& state, const Error& error) {
  state.error = error;
  finish(state);
}

void EventLoop::defer(Actor& actor) {
  if (!std::exchange(actor.scheduled_, true)) scheduled_.push_back(actor.shared_from_this());
}

void EventLoop::set_timer(Actor& actor, Deadline when) {
  if (when >= actor.due_) return;
  actor.due_ = when;
  timers_.emplace(when, actor.weak_from_this());
}

void EventLoop::begin_turn() {
  if (std::exchange(turn_begun_, true)) return;
  ++turn_;
  for (const auto& weak : postponed_) {
    if (const auto actor = weak.lock()) {
      actor->postponed_ = false;
      defer(*actor);
    }
  }
  postponed_.clear();
}

bool EventLoop::run() {
  begin_turn();
  turn_begun_ = false;
  bool worked = mailbox_->pending();
  if (worked) {
    for (const Mailbox::Task& task : mailbox_->take()) task();
  }
  worked |= run_actors();
  if (next_timer() <= now_) {
    for (unsigned fired = 0; next_timer() <= now_ && fired < TurnBudget::steps; ++fired) {
      const auto timer = timers_.extract(timers_.begin());
      const auto actor = timer.mapped().lock();
      if (!actor || actor->due_ != timer.key()) continue;
      actor->due_ = Deadline::max();
      actor->on_timer(now_);
    }
    worked |= next_timer() <= now_;
    run_actors();
  }
  copies_waiting_.store(!copies_.empty(), std::memory_order_relaxed);
  return worked;
}

bool EventLoop::run_actors() {
  const bool worked = !scheduled_.empty();
  while (!scheduled_.empty()) {
    running_.swap(scheduled_);
    for (const auto& actor : running_) {
      actor->scheduled_ = false;
      actor->run();
    }
    running_.clear();
  }
  urgent_ = false;
  return worked;
}

UnlockedCopy* EventLoop::take_copy() {
  if (copies_.empty()) return nullptr;
  UnlockedCopy* const copy = copies_.front();
  copies_.pop_front();
  return copy;
}

}  // namespace farpoint::detail
