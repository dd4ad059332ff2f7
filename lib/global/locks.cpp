// A handle's side of locking. It tries all its spans in one round trip. If one is busy, it keeps
// only those below and waits for that one, so calls with overlapping ranges cannot deadlock.

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"

namespace farpoint::global {
namespace detail {

class RangeLock {
 public:
  RangeLock(std::shared_ptr<HandleCore> core, LockMode mode, Duration timeout)
      : core_(std::move(core)), space_(*core_->space), mode_(mode), timeout_(timeout) {}

  const SpaceCore& space() const { return space_; }
  bool recovered() const { return recovered_; }
  bool is_try() const { return mode_ == LockMode::try_lock || mode_ == LockMode::try_lock_shared; }

  /// The ranges must be added in ascending order. Lines that they share are locked once.
  void add(Address at, std::uint64_t size) {
    std::uint64_t line = at.offset() / line_size;
    const std::uint64_t end = (at.offset() + size + line_size - 1) / line_size;
    while (line < end) {
      Span* const last = spans_.empty() ? nullptr : &spans_.back();
      if (last == nullptr || last->home != at.member() || line > last->end ||
          (line == last->end && last->end - last->first == lock_window))
        spans_.push_back({at.member(), line, line});
      Span& span = spans_.back();
      span.end = std::max(span.end, std::min(end, span.first + lock_window));
      line = span.end;
    }
  }

  /// Runs a fence, and acquires all the spans or none. Returns false if a try finds one busy.
  bool acquire() try {
    for (const MemberAccess& access : core_->accesses) {
      if (access.has_writes() && !access.await_writes(answer_deadline()))
        throw silence_of(access.member());
    }
    core_->mfence();
    for (std::size_t next = 0; next < spans_.size(); ++next) {
      next = is_last(next) && !is_try() ? next : try_from(next);
      if (next == spans_.size()) break;
      if (is_try()) {
        release_from(0);
        return false;
      }
      if (!take_words(spans_[next])) wait_for(spans_[next]);
    }
    return true;
  } catch (...) {
    release_from(0, Then::go_on);
    throw;
  }

  void unlock() {
    try {
      core_->mfence();
    } catch (const Error&) {
      release_from(0, Then::go_on);
      throw;
    }
    release_from(0);
  }

 private:
  /// Adjacent lines of one home.
  struct Span {
    Member home;
    std::uint64_t first;
    std::uint64_t end;
    bool has_words = false;        // It is held through the mapping.
    std::shared_ptr<Call> call{};  // Set if the home has been asked, and may have granted it.
  };

  enum class Then { wait, go_on };

  bool shared() const {
    return mode_ == LockMode::lock_shared || mode_ == LockMode::try_lock_shared;
  }
  bool is_last(std::size_t index) const { return index + 1 == spans_.size(); }

  /// It is set at the first wait, so a lock in a mapped heap never reads the clock.
  Deadline deadline() {
    if (!deadline_)
      deadline_ = deadline_after(std::clamp<Duration>(timeout_, {}, std::chrono::years(1)));
    return *deadline_;
  }
  /// Even a timeout of zero must leave time for an answer, and for a fence to outwait a lease.
  Deadline answer_deadline() {
    return is_try() ? Deadline::max() : deadline() + lease_time + lease_time / 4;
  }

  Error silence_of(Member member) const {
    return make_error(errc::timed_out,
                      "{} did not answer within the lock's timeout of {}; it may be stopped or "
                      "cut off",
                      space_.describe(member), format_duration(timeout_));
  }
  void await(Member member, Call& call) {
    if (!call.done() && !space_.links.wait(call, answer_deadline())) throw silence_of(member);
  }

  Message request(Verb verb, const Span& span, bool only_try = false) const {
    const LockKind kind = only_try ? (shared() ? LockKind::try_shared : LockKind::try_exclusive)
                                   : (shared() ? LockKind::shared : LockKind::exclusive);
    return {.verb = verb,
            .flag = static_cast<std::uint8_t>(kind),
            .offset = span.first,
            .count = span.end - span.first,
            .value = expelled_};
  }

  /// Returns whether the mapping was there.
  bool release_words(const Span& span, std::uint64_t end) {
    bool others_wait = false;
    const MemberAccess& access = core_->access(span.home);
    const bool mapped = access.with_memory(Direction::put, 0, [&](std::byte* memory) {
      if (access.expelled(memory)) return;
      for (std::uint64_t line = span.first; line < end; ++line)
        others_wait |= LockWord(memory, space_.layout, line).release(space_.self, shared());
    });
    if (others_wait) space_.links.tell(span.home, request(Verb::words_freed, span));
    return mapped;
  }

  bool take_words(Span& span) {
    MemberAccess& access = core_->access(span.home);
    bool others_wait = false;
    access.with_memory(Direction::put, 0, [&](std::byte* memory) {
      access.checked_state(memory);
      const auto word = [&](std::uint64_t line) { return LockWord(memory, space_.layout, line); };
      std::uint64_t line = span.first;
      while (line < span.end && word(line).try_take(space_.self, shared())) ++line;
      span.has_words = line == span.end;
      while (!span.has_words && line > span.first)
        others_wait |= word(--line).release(space_.self, shared());
    });
    if (others_wait) space_.links.tell(span.home, request(Verb::words_freed, span));
    return span.has_words;
  }

  /// Tries the spans from `first` on at once, and keeps those before the first that is busy, whose
  /// index it returns.
  std::size_t try_from(std::size_t first) {
    constexpr std::size_t most_at_once = 1024;
    for (; first < spans_.size(); first += most_at_once) {
      const std::size_t end = std::min(spans_.size(), first + most_at_once);
      for (std::size_t i = first; i < end; ++i) {
        if (!take_words(spans_[i]))
          spans_[i].call =
              core_->access(spans_[i].home).submit(request(Verb::lock, spans_[i], true));
      }
      for (std::size_t i = first; i < end; ++i) {
        if (spans_[i].has_words || granted(spans_[i])) continue;
        release_from(i, Then::go_on);
        return i;
      }
    }
    return spans_.size();
  }

  void wait_for(Span& span) {
    do {
      span.call =
          core_->access(span.home).submit(request(Verb::lock, span), deadline() - Clock::now());
      await(span.home, *span.call);
      if (span.call->error && outcome_of(*span.call) == LockOutcome::busy) {
        throw make_error(
            errc::timed_out,
            "{} bytes at offset {} of {} stayed locked for {}; locks cover whole lines "
            "of {} bytes, and are not recursive",
            (span.end - span.first) * line_size, span.first * line_size, space_.describe(span.home),
            format_duration(timeout_), line_size);
      }
    } while (!granted(span));
  }

  static LockOutcome outcome_of(const Call& call) {
    return static_cast<LockOutcome>(call.answer.flag);
  }

  /// Waits for the home's answer. Returns false if the span is busy, or is worth asking for again.
  bool granted(Span& span) {
    await(span.home, *span.call);
    const Message answer = core_->access(span.home).wait(*span.call);
    const LockOutcome outcome = outcome_of(*span.call);
    recovered_ |= outcome == LockOutcome::recovered;
    if (outcome == LockOutcome::granted || outcome == LockOutcome::recovered) return true;
    span.call.reset();
    if (outcome != LockOutcome::holder_lost) return false;
    const auto holder = static_cast<Member>(answer.value);
    if (mode_ != LockMode::recover) {
      throw make_error(errc::peer_lost,
                       "{} died while it held the lock on offset {} of member {}; take it over "
                       "with `recover`",
                       space_.describe(holder), answer.offset * line_size, span.home);
    }
    expel(holder);
    return false;
  }

  /// The holder may be alive after all, and may have written to any member under its lock. So all
  /// of them refuse it before its lock is taken.
  void expel(Member holder) {
    std::vector<std::pair<MemberAccess*, std::shared_ptr<Call>>> calls;
    for (MemberAccess& access : core_->accesses) {
      if (access.member() != holder)
        calls.emplace_back(&access, access.submit({.verb = Verb::expel, .value = holder}));
    }
    for (const auto& [access, call] : calls) {
      await(access->member(), *call);
      try {
        access->wait(*call);
      } catch (const Error& error) {
        if (error.code() != errc::peer_lost) throw;
      }
    }
    expelled_ |= member_bit(holder);
  }

  /// A release that fails is repeated until the home has answered, so it need not be waited for.
  /// One that goes on has not finished its work, and leaves what it took over still to be
  /// recovered.
  void release_from(std::size_t first, Then then = Then::wait) {
    const UseReserve reserve;
    std::vector<std::pair<MemberAccess*, std::shared_ptr<Call>>> calls;
    for (Span& span : std::span(spans_).subspan(first)) {
      MemberAccess& access = core_->access(span.home);
      if (std::exchange(span.has_words, false) && !release_words(span, span.end))
        calls.emplace_back(&access, access.submit(request(Verb::unlock_words, span)));
      if (const std::shared_ptr<Call> call = std::move(span.call))
        calls.emplace_back(&access, access.submit({.verb = Verb::unlock,
                                                   .flag = then == Then::go_on,
                                                   .value = call->request.id}));
    }
    if (then == Then::go_on) return;
    for (const auto& [access, call] : calls) access->wait(*call);
  }

  const std::shared_ptr<HandleCore> core_;
  SpaceCore& space_;
  const LockMode mode_;
  const Duration timeout_;
  std::optional<Deadline> deadline_;
  std::vector<Span> spans_;
  std::uint64_t expelled_ = 0;
  bool recovered_ = false;
};

}  // namespace detail

Lock Handle::lock_ranges(detail::LockMode mode, std::span<const Address> starts, Extent extent,
                         const WaitOptions& options) {
  using namespace detail;
  HandleCore& core = core_of(core_);
  for (const Address at : starts) core.access(at, extent.bytes());
  if (extent.count == 0 || starts.empty())
    throw Error(errc::invalid_argument, "cannot lock zero objects");
  auto range = std::make_unique<RangeLock>(core_, mode, options.timeout);
  std::vector<Address> sorted;
  if (!std::ranges::is_sorted(starts)) {
    sorted.assign(starts.begin(), starts.end());
    std::ranges::sort(sorted);
    starts = sorted;
  }
  for (const Address at : starts) range->add(at, extent.bytes());
  Lock lock;
  if (range->acquire()) lock.range_ = std::move(range);
  return lock;
}

Lock::Lock() = default;
Lock::Lock(Lock&& other) noexcept = default;

Lock& Lock::operator=(Lock&& other) noexcept {
  Lock taken(std::move(other));
  range_.swap(taken.range_);
  return *this;
}

Lock::~Lock() {
  if (range_ && range_->space().forked()) return;
  try {
    unlock();
  } catch (const Error& error) {
    log::warn("unlocking failed: {}", error.what());
  }
}

bool Lock::recovered() const { return range_ && range_->recovered(); }

void Lock::unlock() {
  if (range_) range_->space().refuse_if_forked();
  if (const auto range = std::move(range_)) range->unlock();
}

}  // namespace farpoint::global
