#include "membership/barriers.hpp"

#include "base/text.hpp"
#include "membership/keys.hpp"
#include "membership/names.hpp"

namespace farpoint::detail {
namespace {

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

std::optional<Error> meaning_of(const Outcome& outcome, std::string_view name) {
  if (outcome.kind == Outcome::Kind::released) return std::nullopt;
  return make_error(outcome.kind == Outcome::Kind::lost ? errc::peer_lost : errc::invalid_argument,
                    "barrier {} failed: {}", quote(name), outcome.reason);
}

bool may_pass(const Error& error) {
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
    if (const auto [line, added] = lines_.try_emplace(name); added) {
      try {
        context_.crew.spawn("fp-barrier",
                            [this, line = line] { serve(line->first, line->second); });
      } catch (const Error&) {
        lines_.erase(line);
        throw;
      }
    }
  });
  const Strand::Timer timer =
      refusal ? context_.clock.post_at(now, [this, ticket, refusal] { finish(ticket, refusal); })
              : context_.clock.post_at(deadline_after(timeout, now),
                                       [this, ticket] { check_deadline(ticket); });
  calls_[ticket] = {.name = name,
                    .members = members,
                    .timeout = timeout,
                    .done = std::move(done),
                    .wait = {.start = now, .horizon = std::min(now, horizon_)},
                    .progress_at = now,
                    .timer = timer};
  if (!refusal) lines_.at(name).tickets.push_back(ticket);
}

void Barriers::forget(Ticket ticket) { take(ticket, Ending::failed); }

void Barriers::nudge() {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, line] : lines_) line.nudge.ring();
}

void Barriers::serve(const std::string& name, Line& line) {
  std::unique_lock lock(mutex_);
  while (!line.tickets.empty() && !context_.crew.stopping().stop_requested()) {
    const Ticket ticket = line.tickets.front();
    line.tickets.pop_front();
    const auto call = calls_.find(ticket);
    if (call == calls_.end()) continue;
    BarrierRound round(parts_, name, call->second.members, call->second.wait);
    lock.unlock();
    if (const Failure failure = failure_of([&] { parts_.membership.begin_vigil(); })) {
      finish(ticket, failure);
    } else {
      const std::stop_callback on_stop(context_.crew.stopping(), [&] { line.nudge.ring(); });
      attend(ticket, round, name, line);
      parts_.membership.end_vigil();
      withdraw(round, line);
    }
    lock.lock();
  }
  lines_.erase(lines_.find(name));
}

void Barriers::attend(Ticket ticket, BarrierRound& round, const std::string& name, Line& line) {
  const std::string prefix = keys::barrier(name);
  Backoff backoff = context_.backoff();
  for (;;) {
    const std::stop_token nudged = line.nudge.arm();
    if (!pending(ticket)) return;
    const Failure failure = failure_of([&] {
      const std::size_t progress = round.progress();
      const Store::Listing listing = context_.store->list(prefix);
      const BarrierRound::Step step = round.advance(listing);
      note(ticket, round.arrived(), round.progress() > progress ? Clock::now() : Deadline(), {});
      if (step == BarrierRound::Step::ended) finish(ticket, meaning_of(round.outcome(), name));
      if (step != BarrierRound::Step::wait) return;
      await_change(*context_.store, prefix, listing, nudged);
      backoff.reset();
    });
    if (!failure) continue;

    if (!may_pass(*failure)) {
      finish(ticket,
             make_error(failure->code(), "barrier {} failed: {}", quote(name), failure->what()));
    } else if (failure->code() == errc::not_found) {
      afterlife_.forget_lease();
      parts_.keeper.check_now();
    } else if (const auto loss = round.loss()) {
      finish(ticket, meaning_of(*loss, name));
    }
    note(ticket, round.arrived(), {}, failure);
    sleep_for(backoff.next(), nudged);
  }
}

// An arrival that stayed in the store would be counted, so this goes on through an outage. The next
// call takes the arrival over, and the end of the node takes it along.
void Barriers::withdraw(BarrierRound& round, Line& line) {
  const std::stop_token stop = context_.crew.stopping();
  for (Backoff backoff = context_.backoff(); !stop.stop_requested();) {
    const Failure failure = failure_of([&] { round.withdraw(); });
    if (!failure || !may_pass(*failure)) return;
    if (const std::scoped_lock lock(mutex_); !line.tickets.empty()) return;
    sleep_for(backoff.next(), stop);
  }
}

bool Barriers::pending(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  return calls_.contains(ticket) && !context_.crew.stopping().stop_requested();
}

void Barriers::note(Ticket ticket, std::size_t arrived, Deadline progress_at,
                    const Failure& failure) {
  const std::scoped_lock lock(mutex_);
  const auto found = calls_.find(ticket);
  if (found == calls_.end()) return;
  Call& call = found->second;
  call.arrived = arrived;
  call.progress_at = std::max(call.progress_at, progress_at);
  call.store_failure = failure;
}

void Barriers::check_deadline(Ticket ticket) {
  std::unique_lock lock(mutex_);
  const auto found = calls_.find(ticket);
  if (found == calls_.end()) return;
  Call& call = found->second;
  if (const Deadline due = deadline_after(call.timeout, call.progress_at); Clock::now() < due) {
    call.timer = context_.clock.post_at(due, [this, ticket] { check_deadline(ticket); });
    return;
  }
  const Error error = make_error(
      errc::timed_out, "barrier {} in {}: {} of {} members arrived, and no other for {}; {}",
      quote(call.name), context_.store->url(), call.arrived, call.members,
      format_duration(call.timeout),
      call.store_failure ? call.store_failure->what()
                         : "check that the others run, and use this name and rendezvous");
  lock.unlock();
  finish(ticket, error);
}

std::function<void(Barriers::Failure)> Barriers::take(Ticket ticket, Ending ending) {
  const std::scoped_lock lock(mutex_);
  auto call = calls_.extract(ticket);
  if (!call) return nullptr;
  context_.clock.cancel(call.mapped().timer);
  horizon_ = ending == Ending::passed ? call.mapped().wait.start : Clock::now();
  if (const auto line = lines_.find(call.mapped().name); line != lines_.end()) {
    line->second.nudge.ring();
  }
  return std::move(call.mapped().done);
}

void Barriers::finish(Ticket ticket, const Failure& failure) {
  const auto done = take(ticket, failure ? Ending::failed : Ending::passed);
  if (done) context_.crew.call([&] { done(failure); });
}

}  // namespace farpoint::detail
