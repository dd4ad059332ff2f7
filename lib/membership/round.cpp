#include "membership/round.hpp"

#include "base/system.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// The counter writes the round's record at least this often, to show that it runs.
constexpr Duration tally_period = 500ms;
// It writes no more often than this, so that a burst of arrivals shares one write.
constexpr Duration tally_gap = 10ms;
// The other members' pauses and patience grow by this many times what their last step took.
constexpr int slow_store_factor = 4;

// The other members read the record this often, which makes at most 250 reads a second among them.
Duration look_period(const BarrierRound::Call& call) {
  const Duration period = std::max<Duration>(200ms, 4ms * static_cast<int>(call.members));
  return std::max(std::min(period, call.timeout / 8), tally_gap);
}

// They take over from a counter that has not written for this long.
Duration counter_patience(const BarrierRound::Call& call) {
  const Duration patience = std::min<Duration>(2s + 2ms * static_cast<int>(call.members), 5s);
  return std::max(std::min(patience, call.timeout / 2), 4 * tally_gap);
}

const Store::Entry* or_null(const std::optional<Store::Entry>& entry) {
  return entry ? &*entry : nullptr;
}

}  // namespace

BarrierRound::BarrierRound(Parts parts, std::string name, Call call)
    : parts_(parts), store_(*parts.context.store), name_(std::move(name)), call_(call) {
  parts_.membership.expect_barriers();
}

BarrierRound::~BarrierRound() {
  if (watches_job_) parts_.membership.end_barrier_watch();
}

// No read need be part of a snapshot, and two nodes may count at once, because a round ends only
// when some node succeeds in the one put-if-absent of its outcome.
BarrierRound::Step BarrierRound::advance() {
  if (arrivals_ || parts_.counted_last ||
      parts_.membership.has_loss_since(call_.times.losses_since)) {
    watch_job();
  }
  const Deadline start = Clock::now();
  const Step step = round_ == 0 ? join() : arrivals_ ? count() : follow_counter();
  step_time_ = Clock::now() - start;
  return step;
}

void BarrierRound::wait(const std::stop_token& woken) {
  if (arrivals_) {
    arrivals_->refresh(next_look_, woken);
    refreshed_ = !woken.stop_requested();
  } else {
    store_.wait(keys::outcome(name_, round_), outcome_listing_, next_look_, woken);
  }
}

BarrierRound::Step BarrierRound::join() {
  const auto record = store_.get(keys::round(name_));
  const std::uint64_t current = record ? decode_round(*record) : 0;
  const auto outcome = record ? store_.get(keys::outcome(name_, current)) : std::nullopt;
  tally_ = {};
  tally_revision_.reset();
  if (record && !outcome) {
    observe_counter(*record);
    round_ = current;
  } else {
    // A loss that failed the last round concerns a member that came too late for that round too,
    // unless this is its first barrier.
    const bool concerned = call_.times.losses_since < call_.times.start;
    if (outcome) {
      failure_of(
          [&] { note_loss(decode_outcome(*outcome), concerned ? Clock::now() : Deadline()); });
    }
    if (!start_counting(random_id(), or_null(record), Arrivals::Origin::opened)) {
      return Step::look_again;
    }
  }
  arrive(nullptr);
  if (progress_ == 0) ++progress_;  // This node's own arrival counts once.
  return Step::look_again;
}

void BarrierRound::arrive(const Store::Entry* earlier) {
  const DirectoryContext& context = parts_.context;
  const std::string key = keys::arrival(name_, round_, context.incarnation);
  const std::string text =
      encode_arrival(name_, round_, {context.name, call_.members, context.presence.get()});
  const Store::Lease lease = parts_.publisher.lease();
  arrival_revision_ = earlier != nullptr ? store_.replace(key, text, lease, earlier->revision)
                                         : store_.put_if_absent(key, text, lease);
}

BarrierRound::Step BarrierRound::follow_counter() {
  const Store::Listing outcome = store_.list(keys::outcome(name_, round_));
  if (!outcome.entries.empty()) return accept(decode_outcome(outcome.entries.front()));
  outcome_listing_ = outcome.revision;
  const auto record = store_.get(keys::round(name_));
  if (!record || decode_round(*record) != round_) return propose({});

  if (!observe_counter(*record)) {
    start_counting(round_, &*record, Arrivals::Origin::taken_over);
    return Step::look_again;
  }

  const auto own = store_.get(keys::arrival(name_, round_, parts_.context.incarnation));
  const bool doubted = tally_.doubts != 0 && tally_.doubts != answered_doubts_;
  if (!own || own->revision != arrival_revision_ || doubted) {
    arrive(or_null(own));
    answered_doubts_ = tally_.doubts;
  }
  if (auto lost = loss()) return propose(std::move(*lost));
  // The times are random, so that some member soon notices a counter that has failed.
  const Duration period = look_period(call_) + slow_store_factor * step_time_;
  next_look_ = deadline_after(period - Duration(random_id() % (period.count() / 2)));
  return Step::wait;
}

// Whoever takes over must know that the counter was alive, to tell its loss from a stale record.
void BarrierRound::meet_counter(const Tally& tally) {
  const std::uint64_t counter = tally.presence.incarnation;
  if (counter == tally_.presence.incarnation || parts_.membership.knows(counter)) return;
  if (const auto entry = store_.get(keys::node(tally.counter))) {
    failure_of([&] { parts_.membership.add_node(decode_node(*entry)); });
  }
}

// Takes in the counter's tally. Returns false if the round needs another counter.
bool BarrierRound::observe_counter(const Store::Entry& record) {
  const auto tally = decode_tally(record);
  if (!tally || tally->presence.incarnation == parts_.context.incarnation) return false;
  meet_counter(*tally);
  if (tally->progress > tally_.progress) ++progress_;
  tally_ = *tally;

  const Deadline now = Clock::now();
  const std::span counter(&tally->presence.incarnation, 1);
  if (tally_revision_ != record.revision) {
    if (tally_revision_) parts_.membership.saw_alive(counter, tally_changed_);
    tally_revision_ = record.revision;
    tally_changed_ = now;
  }
  const Liveness liveness = probe_on_this_host(tally->presence, current_place());
  if (liveness == Liveness::alive) parts_.membership.saw_alive(counter, now);
  return liveness != Liveness::dead &&
         now - tally_changed_ <= counter_patience(call_) + slow_store_factor * step_time_;
}

// Returns false if another node has written the round's record first.
bool BarrierRound::start_counting(std::uint64_t round, const Store::Entry* record,
                                  Arrivals::Origin origin) {
  DirectoryContext& context = parts_.context;
  const Tally tally{context.name, context.presence.get(), tally_.arrived, tally_.progress};
  const std::string key = keys::round(name_);
  const std::string text = encode_round(name_, round, tally);
  const Store::Lease lease = parts_.outcomes.lease();
  const auto written = record != nullptr ? store_.replace(key, text, lease, record->revision)
                                         : store_.put_if_absent(key, text, lease);
  if (!written) return false;
  round_ = round;
  tally_ = tally;
  tally_revision_ = written;
  tally_changed_ = Clock::now();
  arrivals_.emplace(context, name_, round, call_.members, origin);
  newcomers_ = 0;
  refreshed_ = tally_unsent_ = false;
  return true;
}

BarrierRound::Step BarrierRound::count() {
  Arrivals& arrivals = arrivals_.value();
  if (!std::exchange(refreshed_, false)) arrivals.refresh();
  if (const auto* outcome = arrivals.find(keys::outcome(name_, round_))) {
    return accept(decode_outcome(*outcome));
  }
  const auto* own = arrivals.find(keys::arrival(name_, round_, parts_.context.incarnation));
  if (own == nullptr || own->revision != arrival_revision_) {
    arrive(own);
    return Step::look_again;
  }
  if (auto outcome = arrivals.decide(parts_.membership, call_.times.start)) {
    return propose(std::move(*outcome));
  }
  if (auto lost = loss()) return propose(std::move(*lost));

  const std::size_t added = arrivals.newcomers() - std::exchange(newcomers_, arrivals.newcomers());
  progress_ += added;
  tally_.progress += added;
  tally_unsent_ |= added > 0;
  tally_unsent_ |= std::exchange(tally_.arrived, arrivals.size()) != arrivals.size();
  if (arrivals.has_doubts() != (tally_.doubts != 0)) {
    tally_.doubts = arrivals.has_doubts() ? random_id() : 0;
    tally_unsent_ = true;
  }
  const Duration period = std::clamp(call_.timeout / 8, tally_gap, tally_period);
  if (Clock::now() >= tally_changed_ + (tally_unsent_ ? tally_gap : period)) {
    tally_revision_ = store_.replace(keys::round(name_), encode_round(name_, round_, tally_),
                                     parts_.outcomes.lease(), tally_revision_.value_or(0));
    if (!tally_revision_) {  // Another node has taken over, or the store has lost the round.
      arrivals_.reset();
      return Step::look_again;
    }
    tally_changed_ = Clock::now();
    tally_unsent_ = false;
  }
  next_look_ = tally_changed_ + (tally_unsent_ ? tally_gap : period);
  return Step::wait;
}

void BarrierRound::watch_job() {
  if (watches_job_) return;
  parts_.membership.begin_barrier_watch();
  watches_job_ = true;
}

std::optional<Outcome> BarrierRound::loss() const {
  auto loss = parts_.membership.loss_since(call_.times, call_.members);
  if (!loss) return std::nullopt;
  return Outcome{.kind = Outcome::Kind::lost,
                 .members = {loss->incarnation},
                 .reason = std::move(loss->reason)};
}

void BarrierRound::note_loss(const Outcome& outcome, Deadline noticed) const {
  if (outcome.kind != Outcome::Kind::lost || outcome.members.empty()) return;
  parts_.membership.add_loss(
      {.incarnation = outcome.members.front(), .reason = outcome.reason, .noticed = noticed});
}

BarrierRound::Step BarrierRound::propose(Outcome outcome) {
  if (!parts_.outcomes.write(name_, round_, outcome)) return Step::look_again;
  return accept(std::move(outcome));
}

BarrierRound::Step BarrierRound::accept(Outcome outcome) {
  const bool released = outcome.kind == Outcome::Kind::released;
  if (outcome.kind == Outcome::Kind::abandoned ||
      (released && !parts_.outcomes.includes_us(name_, outcome))) {
    arrivals_.reset();
    leave_round();
    return Step::look_again;
  }
  if (released) {
    parts_.counted_last = arrivals_.has_value();
    parts_.membership.saw_alive(outcome.members, call_.times.start);
  }
  note_loss(outcome, Clock::now());
  arrivals_.reset();
  outcome_ = std::move(outcome);
  return Step::ended;
}

void BarrierRound::leave_round() {
  if (round_ == 0) return;
  const std::string key = keys::arrival(name_, round_, parts_.context.incarnation);
  if (!arrival_revision_ || !store_.erase(key, *arrival_revision_)) {
    if (const auto entry = store_.get(key)) store_.erase(key, entry->revision);
  }
  if (arrivals_ && tally_revision_) {
    store_.replace(keys::round(name_), encode_round(name_, round_), parts_.outcomes.lease(),
                   *tally_revision_);
  }
  arrivals_.reset();
  arrival_revision_.reset();
  tally_revision_.reset();
  round_ = 0;
}

void BarrierRound::withdraw() {
  const std::uint64_t round = round_;
  leave_round();
  if (outcome_.kind == Outcome::Kind::released && round != 0) {
    parts_.outcomes.passed(name_, round, outcome_);
  }
}

}  // namespace farpoint::detail
