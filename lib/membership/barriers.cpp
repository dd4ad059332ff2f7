#include "membership/barriers.hpp"

#include "base/text.hpp"
#include "membership/names.hpp"

namespace farpoint::detail {
namespace {

// A call that times out blames the store if that has owed it an answer for this long.
constexpr Duration store_patience = std::chrono::milliseconds(250);

void check_barrier(std::string_view name, std::size_t members) {
  check_name("barrier", name);
  if (members == 0) {
    throw make_error(errc::invalid_argument, "barrier {} needs at least one member", quote(name));
  }
  if (members > max_barrier_members) {
    throw make_error(errc::too_large, "barrier {} has {} members, past the limit of {}",
                     quote(name), members, max_barrier_members);
  }
}

std::optional<Error> error_for(const Outcome& outcome, std::string_view name) {
  if (outcome.kind == Outcome::Kind::released) return std::nullopt;
  return make_error(outcome.kind == Outcome::Kind::lost ? errc::peer_lost : errc::invalid_argument,
                    "barrier {} failed: {}", quote(name), outcome.reason);
}

bool is_transient(const Error& error) {
  return error.code() == errc::unreachable || error.code() == errc::timed_out ||
         error.code() == errc::not_found;
}

}  // namespace

void Barriers::enter(Ticket ticket, const std::string& name, std::size_t members, Duration timeout,
                     std::function<void(Failure)> done) {
  const Deadline now = Clock::now();
  const std::scoped_lock lock(mutex_);
  const Failure refusal = failure_of([&] {
    check_barrier(name, members);
    if (const auto [queue, added] = queues_.try_emplace(name); added) {
      try {
        context_.threads.spawn("fp-barrier",
                               [this, queue = queue] { serve(queue->first, queue->second); });
      } catch (const Error&) {
        queues_.erase(queue);
        throw;
      }
    }
  });
  const TaskQueue::Timer timer =
      refusal ? context_.timers.post_at(now, [this, ticket, refusal] { finish(ticket, refusal); })
              : context_.timers.post_at(deadline_after(timeout, now),
                                        [this, ticket] { check_deadline(ticket); });
  calls_[ticket] = {.name = name,
                    .members = members,
                    .timeout = timeout,
                    .done = std::move(done),
                    .times = {.start = now, .losses_since = std::min(now, losses_since_)},
                    .progress_at = now,
                    .timer = timer};
  if (!refusal) queues_.at(name).tickets.push_back(ticket);
}

void Barriers::forget(Ticket ticket) { take(ticket, Ending::failed); }

void Barriers::wake_all() {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, queue] : queues_) queue.wakeup.wake();
}

void Barriers::serve(const std::string& name, CallQueue& queue) {
  std::unique_lock lock(mutex_);
  while (!queue.tickets.empty() && !context_.threads.stopping().stop_requested()) {
    const Ticket ticket = queue.tickets.front();
    queue.tickets.pop_front();
    const auto call = calls_.find(ticket);
    if (call == calls_.end()) continue;
    call->second.begun = true;
    const BarrierRound::Call terms{call->second.members, call->second.timeout, call->second.times};
    lock.unlock();
    {
      BarrierRound round(parts_, name, terms);
      const std::stop_callback on_stop(context_.threads.stopping(), [&] { queue.wakeup.wake(); });
      run_round(ticket, round, name, queue);
      withdraw(round, queue);
    }
    lock.lock();
  }
  queues_.erase(queues_.find(name));
}

void Barriers::run_round(Ticket ticket, BarrierRound& round, const std::string& name,
                         CallQueue& queue) {
  Backoff backoff = context_.backoff();
  for (std::size_t progress = 0;;) {
    const std::stop_token woken = queue.wakeup.token();
    if (!pending(ticket)) return;
    const Failure failure = failure_of([&] {
      const Deadline looked = Clock::now();
      const BarrierRound::Step step = round.advance();
      expect_answer(queue, Clock::now());
      if (step == BarrierRound::Step::ended) finish(ticket, error_for(round.outcome(), name));
      if (std::exchange(progress, round.progress()) < round.progress()) record_progress(ticket);
      if (step != BarrierRound::Step::wait) return;
      time_out_if_due(ticket, round, looked);
      expect_answer(queue, round.next_look());
      if (pending(ticket)) round.wait(woken);
      expect_answer(queue, Clock::now());
      backoff.reset();
    });
    if (!failure) continue;

    if (!is_transient(*failure)) {
      finish(ticket,
             make_error(failure->code(), "barrier {} failed: {}", quote(name), failure->what()));
    } else if (failure->code() == errc::not_found) {
      outcomes_.forget_lease();
      parts_.publisher.check_now();
    } else if (const auto loss = round.loss()) {
      finish(ticket, error_for(*loss, name));
    }
    expect_answer(queue, Clock::now(), failure);
    sleep_until(deadline_after(backoff.next()), woken);
  }
}

// An arrival left in the store would be counted, so this retries through an outage. It stops if
// another call is queued, which reuses the arrival, or if the node ends, which revokes its lease.
void Barriers::withdraw(BarrierRound& round, CallQueue& queue) {
  const std::stop_token stop = context_.threads.stopping();
  for (Backoff backoff = context_.backoff();;) {
    const Failure failure = failure_of([&] { round.withdraw(); });
    expect_answer(queue, Clock::now(), failure);
    if (!failure || !is_transient(*failure) || stop.stop_requested()) return;
    if (failure->code() == errc::not_found) outcomes_.forget_lease();
    if (const std::scoped_lock lock(mutex_); !queue.tickets.empty()) return;
    sleep_until(deadline_after(backoff.next()), stop);
  }
}

bool Barriers::pending(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  return calls_.contains(ticket) && !context_.threads.stopping().stop_requested();
}

void Barriers::expect_answer(CallQueue& queue, Deadline due, const Failure& failure) {
  const std::scoped_lock lock(mutex_);
  queue.answer_due = due;
  queue.store_failure = failure;
}

void Barriers::record_progress(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  if (const auto call = calls_.find(ticket); call != calls_.end()) {
    call->second.progress_at = Clock::now();
  }
}

// Only a look at the store that began after the deadline shows that no other member came in time.
void Barriers::time_out_if_due(Ticket ticket, const BarrierRound& round, Deadline looked) {
  std::unique_lock lock(mutex_);
  const auto found = calls_.find(ticket);
  if (found == calls_.end()) return;
  const Call& call = found->second;
  if (looked < deadline_after(call.timeout, call.progress_at)) return;
  const Error error = make_error(
      errc::timed_out,
      "barrier {} in {}: {} of {} members arrived, and no other for {}; check that the others run, "
      "and use this name and rendezvous",
      quote(call.name), context_.store->url(), round.arrived(), call.members,
      format_duration(call.timeout));
  lock.unlock();
  finish(ticket, error);
}

void Barriers::check_deadline(Ticket ticket) {
  std::unique_lock lock(mutex_);
  const auto found = calls_.find(ticket);
  if (found == calls_.end()) return;
  Call& call = found->second;
  const Deadline now = Clock::now();
  const auto check_at = [&](Deadline when) {
    call.timer = context_.timers.post_at(when, [this, ticket] { check_deadline(ticket); });
  };
  const Deadline due = deadline_after(call.timeout, call.progress_at);
  if (now < due) return check_at(due);

  CallQueue& queue = queues_.at(call.name);
  std::string cause;
  if (queue.store_failure) {
    cause = queue.store_failure->what();
  } else if (now >= queue.answer_due + store_patience) {
    cause = fmt::format("the store {} does not answer in time; check that it runs",
                        context_.store->url());
  } else if (!call.begun && queue.answer_due > now) {
    cause = "this node's earlier call of the same barrier has not ended";
  } else if (now >= due + 4 * store_patience) {
    cause = fmt::format("its records in {} keep changing", context_.store->url());
  } else {
    // The thread takes a last look, and ends the call itself unless the store holds it up.
    queue.answer_due = std::min(queue.answer_due, now);
    queue.wakeup.wake();
    return check_at(queue.answer_due + store_patience);
  }
  const Error error = make_error(errc::timed_out, "barrier {} timed out after {}: {}",
                                 quote(call.name), format_duration(call.timeout), cause);
  lock.unlock();
  finish(ticket, error);
}

std::function<void(Failure)> Barriers::take(Ticket ticket, Ending ending) {
  const std::scoped_lock lock(mutex_);
  auto call = calls_.extract(ticket);
  if (!call) return nullptr;
  context_.timers.cancel(call.mapped().timer);
  losses_since_ = ending == Ending::passed ? call.mapped().times.start : Clock::now();
  if (const auto queue = queues_.find(call.mapped().name); queue != queues_.end()) {
    queue->second.wakeup.wake();
  }
  return std::move(call.mapped().done);
}

void Barriers::finish(Ticket ticket, const Failure& failure) {
  const auto done = take(ticket, failure ? Ending::failed : Ending::passed);
  if (done) context_.threads.run_callback([&] { done(failure); });
}

}  // namespace farpoint::detail
