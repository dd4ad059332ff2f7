// Range locks. A caller tries all its lines in one round trip. If a line is busy, the caller keeps
// only the lines below it and waits for that one, so overlapping ranges cannot deadlock.

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"
#include "global/lock_word.hpp"

namespace farpoint::global {
namespace detail {

/// Holds the lines from `first_` up to, but not including, `next_`.
class RangeLock {
 public:
  RangeLock(std::shared_ptr<HandleCore> core, MemberAccess& access, LockMode mode,
            std::uint64_t first)
      : core_(std::move(core)),
        space_(*core_->space),
        access_(access),
        mode_(mode),
        first_(first),
        next_(first) {}

  bool recovered() const { return recovered_; }
  bool is_try() const { return mode_ == LockMode::try_lock || mode_ == LockMode::try_lock_shared; }

  /// Acquires all the lines up to `end`, or none of them.
  bool acquire(std::uint64_t end, Duration timeout) {
    std::optional<Deadline> began;
    while (next_ < end) {
      if (try_lines(std::min(end, next_ + window))) continue;
      if (!began) began = Clock::now();
      const Outcome outcome = wait_for_line(*began, deadline_after(timeout, *began));
      if (outcome.taken) {
        ++next_;
        continue;
      }
      const std::uint64_t offset = next_ * line_size;
      release();
      if (outcome.dead_holder == 0) return false;
      throw make_error(errc::peer_lost,
                       "{} died while it held the lock on offset {} of member {}; take it over "
                       "with `recover`",
                       space_.describe(outcome.dead_holder), offset, access_.member());
    }
    if (is_try()) core_->try_lock_since.erase(word_of(first_));
    return true;
  }

  void unlock() {
    try {
      core_->mfence();
    } catch (const Error&) {
      release();
      throw;
    }
    release();
  }

 private:
  struct Outcome {
    bool taken = false;
    Member dead_holder = 0;
  };
  using Words = std::vector<Address>;

  /// The largest number of lines in one round trip.
  static constexpr std::uint64_t window = 1024;
  /// A waiter starts to check whether the holders are alive after this time.
  static constexpr Duration liveness_check_after = std::chrono::milliseconds(5);
  /// A reader stops yielding to a waiting writer once the line has been free for this long.
  static constexpr Duration stale_waiter_after = std::chrono::milliseconds(100);

  bool shared() const {
    return mode_ == LockMode::lock_shared || mode_ == LockMode::try_lock_shared;
  }
  Address word_of(std::uint64_t line) const { return {access_.member(), space_.layout.lock(line)}; }

  Request<std::uint64_t> post_acquire(Address word, std::uint64_t expected) {
    if (!shared()) {
      return access_.post(AtomicOp::compare_swap, word.offset(), lock_word::writer(space_.self),
                          expected);
    }
    space_.shared_locks.enter(word);
    return access_.post(AtomicOp::bit_or, word.offset(), lock_word::reader(space_.self));
  }

  /// Advances `next_` over the lines that are free now. Returns true if it reached `end`.
  bool try_lines(std::uint64_t end) {
    const std::uint64_t start = next_;
    Request<std::uint64_t> head = post_acquire(word_of(start), 0);
    std::vector<Request<std::uint64_t>> rest;  // Separate, so that one line allocates nothing.
    for (std::uint64_t line = start + 1; line < end; ++line)
      rest.push_back(post_acquire(word_of(line), 0));

    Words surplus;
    for (std::uint64_t line = start; line < end; ++line) {
      const std::uint64_t before =
          access_.wait(std::move(line == start ? head : rest[line - start - 1]));
      const bool granted = (shared() ? before & ~lock_word::readers : before) == 0;
      if (granted && line == next_) {
        ++next_;
      } else if (granted || shared()) {
        surplus.push_back(word_of(line));
      }
    }
    release_words(std::move(surplus));
    return next_ == end;
  }

  /// Waits for the line `next_`.
  Outcome wait_for_line(Deadline began, Deadline deadline) {
    const Address word = word_of(next_);
    if (is_try()) began = first_failed_try(began);
    // A holder counts as dead only if it was found dead before the word was read. Otherwise it may
    // have released the lock and then left.
    std::uint64_t dead = 0;
    Deadline last_held = began;
    return poll_until([&]() -> std::optional<Outcome> {
      const Deadline now = Clock::now();
      const std::uint64_t by_wait = lock_word::priority_after(now - began);
      std::uint64_t priority = shared() ? std::min(by_wait, lock_word::top_priority / 2) : by_wait;
      const std::uint64_t announced = is_try() ? 0 : priority;
      const std::uint64_t seen =
          access_.apply(AtomicOp::bit_or, word.offset(), announced) | announced;
      const std::uint64_t holders =
          lock_word::exclusive_holder(seen) | (shared() ? 0 : seen & lock_word::readers);
      if ((seen & ~lock_word::waiter_bits) != 0) last_held = now;
      if (now - last_held >= stale_waiter_after) priority = by_wait;
      const bool first_in_line =
          (seen & lock_word::waiter_bits & ~lock_word::priorities_up_to(priority)) == 0;
      const std::uint64_t abandoned = holders & dead;
      const bool must_fail = abandoned != 0 && mode_ != LockMode::recover;

      if (!must_fail && first_in_line && holders == abandoned && take_line(word, seen, priority)) {
        recovered_ |= abandoned != 0;
        return Outcome{.taken = true};
      }
      const bool last = is_try() || now >= deadline;
      if (!must_fail && (last || now - began >= liveness_check_after)) {
        const std::uint64_t found = dead_among(holders & ~dead);
        dead |= found;
        if (found != 0) return std::nullopt;
      }
      if (!must_fail && !last) return std::nullopt;
      if (!is_try()) clear_priority(word, priority);
      return Outcome{.dead_holder =
                         must_fail ? static_cast<Member>(std::countr_zero(abandoned)) + 1 : 0};
    });
  }

  bool take_line(Address word, std::uint64_t seen, std::uint64_t priority) {
    const std::uint64_t before = access_.wait(post_acquire(word, seen));
    if (!shared()) return before == seen;
    if ((before & lock_word::writers) != 0) {
      release_words({word});
      return false;
    }
    clear_priority(word, priority);
    return true;
  }

  void clear_priority(Address word, std::uint64_t priority) {
    access_.apply(AtomicOp::bit_and, word.offset(), ~lock_word::priorities_up_to(priority));
  }

  /// Without this, the bit that a dead waiter left set would make `try_lock` fail for ever.
  Deadline first_failed_try(Deadline now) {
    if (core_->try_lock_since.size() > 4096) core_->try_lock_since.clear();
    return core_->try_lock_since.try_emplace(word_of(first_), now).first->second;
  }

  std::uint64_t dead_among(std::uint64_t members) {
    std::uint64_t dead = 0;
    for (Member member = 1; member <= space_.members(); ++member) {
      const std::uint64_t bit = lock_word::reader(member);
      if ((members & bit) != 0 && space_.gone(member)) dead |= bit;
    }
    return dead;
  }

  void release() {
    while (next_ > first_) {
      Words words;
      while (next_ > first_ && words.size() < window) words.push_back(word_of(--next_));
      release_words(std::move(words));
    }
  }

  void release_words(Words words) {
    if (shared())
      std::erase_if(words, [&](Address word) { return !space_.shared_locks.leave(word); });
    const std::uint64_t mine = shared() ? lock_word::reader(space_.self) : lock_word::writers;
    std::vector<Request<std::uint64_t>> requests;
    for (const Address word : words)
      requests.push_back(access_.post(AtomicOp::bit_and, word.offset(), ~mine));
    // Other threads wait for the call to `cleared`, so nothing may throw before it.
    for (auto& request : requests) request.wait_for(Duration::max());
    if (shared()) {
      for (const Address word : words) space_.shared_locks.cleared(word);
    }
    for (auto& request : requests) access_.wait(std::move(request));
  }

  const std::shared_ptr<HandleCore> core_;
  SpaceCore& space_;
  MemberAccess& access_;
  const LockMode mode_;
  const std::uint64_t first_;
  std::uint64_t next_;
  bool recovered_ = false;
};

}  // namespace detail

Lock Handle::lock_range(detail::LockMode mode, Address at, Extent extent,
                        const WaitOptions& options) {
  using namespace detail;
  HandleCore& core = core_of(core_);
  MemberAccess& access = core.access(at, extent.bytes());
  if (extent.count == 0) throw Error(errc::invalid_argument, "cannot lock zero objects");
  core.mfence();

  auto range = std::make_unique<RangeLock>(core_, access, mode, at.offset() / line_size);
  Lock lock;
  if (range->acquire((at.offset() + extent.bytes() + line_size - 1) / line_size, options.timeout)) {
    lock.range_ = std::move(range);
  } else if (!range->is_try()) {
    throw make_error(errc::timed_out,
                     "{} bytes at offset {} of {} stayed locked for {}; locks cover whole lines of "
                     "{} bytes, and are not recursive",
                     extent.bytes(), at.offset(), core.space->describe(at.member()),
                     format_duration(options.timeout), line_size);
  }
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
  try {
    unlock();
  } catch (const Error& error) {
    log::warn("unlocking failed: {}", error.what());
  }
}

bool Lock::recovered() const { return range_ && range_->recovered(); }

void Lock::unlock() {
  if (const auto range = std::move(range_)) range->unlock();
}

}  // namespace farpoint::global
