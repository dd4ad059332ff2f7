// Range locks. A caller tries all of its lines at once, which is one round trip. If one is refused
// it keeps those before it and waits for that one. So whoever waits holds only lower lines than the
// one that it waits for, and overlapping ranges cannot deadlock.

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"
#include "global/lock_word.hpp"

namespace farpoint::global {
namespace detail {

/// The lines from `first_` up to `next_`, held in one mode.
class Claim {
 public:
  Claim(std::shared_ptr<HandleCore> core, Port& port, Intent intent, std::uint64_t first)
      : core_(std::move(core)),
        space_(*core_->space),
        port_(port),
        intent_(intent),
        first_(first),
        next_(first) {}

  bool recovered() const { return recovered_; }
  bool only_tries() const {
    return intent_ == Intent::try_lock || intent_ == Intent::try_lock_shared;
  }

  /// Takes the lines up to `end`, or none.
  bool acquire(std::uint64_t end, Duration timeout) {
    std::optional<Deadline> began;
    while (next_ < end) {
      if (try_lines(std::min(end, next_ + window))) continue;
      if (!began) began = Clock::now();
      const Outcome outcome = await_line(*began, deadline_after(timeout, *began));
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
                       space_.describe(outcome.dead_holder), offset, port_.member());
    }
    if (only_tries()) core_->turned_away.erase(word_of(first_));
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

  /// The most lines in one round trip.
  static constexpr std::uint64_t window = 1024;
  /// A wait that is shorter does not ask whether the holders live.
  static constexpr Duration suspicious = std::chrono::milliseconds(5);
  static constexpr Duration stale = std::chrono::milliseconds(100);

  bool shared() const {
    return intent_ == Intent::lock_shared || intent_ == Intent::try_lock_shared;
  }
  Address word_of(std::uint64_t line) const { return {port_.member(), space_.layout.lock(line)}; }

  Request<std::uint64_t> post_claim(Address word, std::uint64_t expected) {
    if (!shared()) {
      return port_.post(AtomicOp::compare_swap, word.offset(), lock_word::writer(space_.self),
                        expected);
    }
    space_.sharers.enter(word);
    return port_.post(AtomicOp::bit_or, word.offset(), lock_word::reader(space_.self));
  }

  /// Advances `next_` towards `end` without waiting for anybody. True if it got there.
  bool try_lines(std::uint64_t end) {
    const std::uint64_t start = next_;
    Request<std::uint64_t> head = post_claim(word_of(start), 0);
    std::vector<Request<std::uint64_t>> rest;  // Apart, so that one line allocates nothing.
    for (std::uint64_t line = start + 1; line < end; ++line)
      rest.push_back(post_claim(word_of(line), 0));

    Words surplus;
    for (std::uint64_t line = start; line < end; ++line) {
      const std::uint64_t before =
          port_.take(std::move(line == start ? head : rest[line - start - 1]));
      const bool granted = (shared() ? before & ~lock_word::readers : before) == 0;
      if (granted && line == next_) {
        ++next_;
      } else if (granted || shared()) {
        surplus.push_back(word_of(line));
      }
    }
    give_back(std::move(surplus));
    return next_ == end;
  }

  /// Waits for the line `next_`.
  Outcome await_line(Deadline began, Deadline deadline) {
    const Address word = word_of(next_);
    if (only_tries()) began = first_turned_away(began);
    // Found dead before the word was read: one that released it and then left is no dead holder.
    std::uint64_t dead = 0;
    Deadline last_held = began;
    for (Backoff backoff;;) {
      const Deadline now = Clock::now();
      const std::uint64_t earned = lock_word::mark_after(now - began);
      std::uint64_t mark = shared() ? std::min(earned, lock_word::top_mark / 2) : earned;
      const std::uint64_t left = only_tries() ? 0 : mark;
      const std::uint64_t seen = port_.apply(AtomicOp::bit_or, word.offset(), left) | left;
      const std::uint64_t holders =
          lock_word::exclusive_holder(seen) | (shared() ? 0 : seen & lock_word::readers);
      // A live writer would have taken a line that is free for so long.
      if ((seen & ~lock_word::marks) != 0) last_held = now;
      if (now - last_held >= stale) mark = earned;
      const bool senior = (seen & lock_word::marks & ~lock_word::marks_up_to(mark)) == 0;
      const std::uint64_t abandoned = holders & dead;
      const bool told = abandoned != 0 && intent_ != Intent::recover;

      if (!told && senior && holders == abandoned && take_line(word, seen, mark)) {
        recovered_ |= abandoned != 0;
        return {.taken = true};
      }
      const bool last = only_tries() || now >= deadline;
      if (!told && (last || now - began >= suspicious)) {
        const std::uint64_t found = dead_among(holders & ~dead);
        dead |= found;
        if (found != 0) continue;
      }
      if (told || last) {
        if (!only_tries()) unmark(word, mark);
        return {.dead_holder = told ? static_cast<Member>(std::countr_zero(abandoned)) + 1 : 0};
      }
      backoff.pause();
    }
  }

  bool take_line(Address word, std::uint64_t seen, std::uint64_t mark) {
    const std::uint64_t before = port_.take(post_claim(word, seen));
    if (!shared()) return before == seen;
    if ((before & lock_word::writers) != 0) {
      give_back({word});
      return false;
    }
    unmark(word, mark);
    return true;
  }

  void unmark(Address word, std::uint64_t mark) {
    port_.apply(AtomicOp::bit_and, word.offset(), ~lock_word::marks_up_to(mark));
  }

  /// Without this, the mark of a dead waiter would turn `try_lock` away for good.
  Deadline first_turned_away(Deadline now) {
    if (core_->turned_away.size() > 4096) core_->turned_away.clear();
    return core_->turned_away.try_emplace(word_of(first_), now).first->second;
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
      give_back(std::move(words));
    }
  }

  void give_back(Words words) {
    if (shared()) std::erase_if(words, [&](Address word) { return !space_.sharers.leave(word); });
    const std::uint64_t mine = shared() ? lock_word::reader(space_.self) : lock_word::writers;
    std::vector<Request<std::uint64_t>> requests;
    for (const Address word : words)
      requests.push_back(port_.post(AtomicOp::bit_and, word.offset(), ~mine));
    // Other threads wait for `cleared`, so nothing may throw before it.
    for (auto& request : requests) request.wait_for(Duration::max());
    if (shared()) {
      for (const Address word : words) space_.sharers.cleared(word);
    }
    for (auto& request : requests) port_.take(std::move(request));
  }

  const std::shared_ptr<HandleCore> core_;
  SpaceCore& space_;
  Port& port_;
  const Intent intent_;
  const std::uint64_t first_;
  std::uint64_t next_;
  bool recovered_ = false;
};

}  // namespace detail

Lock Handle::lock_range(detail::Intent intent, Address at, Extent extent,
                        const WaitOptions& options) {
  using detail::line_size;
  detail::HandleCore& core = detail::core_of(core_);
  detail::Port& port = core.port(at, extent.bytes());
  if (extent.count == 0) throw Error(errc::invalid_argument, "cannot lock zero objects");
  core.mfence();

  auto claim = std::make_unique<detail::Claim>(core_, port, intent, at.offset() / line_size);
  Lock lock;
  if (claim->acquire((at.offset() + extent.bytes() + line_size - 1) / line_size, options.timeout)) {
    lock.claim_ = std::move(claim);
  } else if (!claim->only_tries()) {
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
  claim_.swap(taken.claim_);
  return *this;
}

Lock::~Lock() {
  try {
    unlock();
  } catch (const Error& error) {
    log::warn("unlocking failed: {}", error.what());
  }
}

bool Lock::recovered() const { return claim_ && claim_->recovered(); }

void Lock::unlock() {
  if (const auto claim = std::move(claim_)) claim->unlock();
}

}  // namespace farpoint::global
