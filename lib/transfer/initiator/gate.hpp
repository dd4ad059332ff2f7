#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "transfer/initiator/copy_times.hpp"

namespace farpoint::detail {

enum class Direction { put, get };

/// Counts the threads that are accessing a mapping, so that it can be unmapped safely although they
/// take no lock. A thread adds to one word as it enters and to another as it leaves. The top 16
/// bits of each word count these passes. The other bits count operations and bytes, so statistics
/// cost no extra write.
class Gate {
  struct Stripe;

 public:
  struct Counts {
    std::uint64_t operations = 0;
    std::array<std::uint64_t, 2> bytes{};  // By Direction.
  };

  class Pass {
   public:
    /// `operations` is added to the statistics. It is 0 if the operation is counted elsewhere.
    [[gnu::always_inline]] Pass(Gate& gate, Direction direction, unsigned operations)
        : gate_(gate), direction_(direction), counted_(operations != 0) {
      // Check before entering too, so that a stream of late threads cannot delay `drained`.
      if (!gate.open_.load(std::memory_order_relaxed)) return;
      stripe_ = &gate.stripes_[stripe()];
      entered_ = stripe_->entered.fetch_add(one_pass + operations);
      admitted_ = gate.open_.load();
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    [[gnu::always_inline]] ~Pass() {
      if (stripe_ == nullptr) return;
      stripe_->left[static_cast<std::size_t>(direction_)].fetch_add(one_pass + bytes);
      // A sample that seems far ahead was chosen just before the count was taken.
      const std::uint64_t count = (entered_ & ~passes) + 1;
      if (counted_ && stripe_->next_sample.load(std::memory_order_relaxed) - count - 1 >=
                          std::uint64_t{2} * CopyTimes::longest_run) [[unlikely]]
        gate_.plan_sample(*stripe_, count);
    }
    explicit operator bool() const { return admitted_; }

    std::uint64_t bytes = 0;

   private:
    Gate& gate_;
    const Direction direction_;
    const bool counted_;
    Stripe* stripe_ = nullptr;
    std::uint64_t entered_ = 0;
    bool admitted_ = false;
  };

  bool is_open() const { return open_.load(std::memory_order_relaxed); }
  void close() { open_ = false; }
  /// After `close`, returns whether every thread has left, so that the memory can be unmapped.
  bool drained() const {
    for (const Stripe& stripe : stripes_) {
      // Read `left` first, so that a thread that is counted as leaving is also counted as entering.
      const std::uint64_t left =
          (stripe.left[0].load() & passes) + (stripe.left[1].load() & passes);
      if ((stripe.entered.load() & passes) != left) return false;
    }
    return true;
  }

  /// Whether the next operation is to be timed, in which case it calls `take_sample`. The operation
  /// before it has found that from its count, which it had in hand anyway.
  bool sample_due() const { return due_.load(std::memory_order_relaxed) != 0; }
  /// Returns how many operations the caller's stands for, or 0 if another thread was first.
  unsigned take_sample() { return sample_due() ? due_.exchange(0, std::memory_order_relaxed) : 0; }

  /// Returns the counts since the last call, which must come before a thread has moved 256 TiB.
  Counts take_counts() {
    const auto take = [](std::atomic<std::uint64_t>& word) -> std::uint64_t {
      if ((word.load(std::memory_order_relaxed) & ~passes) == 0) return 0;
      return word.fetch_and(passes) & ~passes;
    };
    Counts counts;
    for (Stripe& stripe : stripes_) {
      if (const std::uint64_t operations = take(stripe.entered)) {
        counts.operations += operations;
        stripe.next_sample.store(0, std::memory_order_relaxed);
      }
      counts.bytes[0] += take(stripe.left[0]);
      counts.bytes[1] += take(stripe.left[1]);
    }
    return counts;
  }

 private:
  static constexpr std::uint64_t one_pass = std::uint64_t{1} << 48U;
  static constexpr std::uint64_t passes = ~(one_pass - 1);

  // Threads are spread over several cache lines, so that they seldom contend.
  struct alignas(64) Stripe {
    std::atomic<std::uint64_t> entered = 0;
    std::array<std::atomic<std::uint64_t>, 2> left{};
    std::atomic<std::uint64_t> next_sample = 0;
  };
  static constexpr unsigned stripe_count = 8;

  static unsigned stripe() {
    static std::atomic<unsigned> next = 0;
    // A constant initialiser needs no guard, which would be a second thread-local look-up.
    static thread_local unsigned mine = stripe_count;
    const unsigned known = mine;
    return known != stripe_count ? known : mine = next++ % stripe_count;
  }

  [[gnu::noinline]] void plan_sample(Stripe& stripe, std::uint64_t next) {
    if (const auto sample = CopyTimes::next_sample(next); sample.index == next)
      due_.fetch_add(sample.weight, std::memory_order_relaxed);
    stripe.next_sample.store(CopyTimes::next_sample(next + 1).index, std::memory_order_relaxed);
  }

  std::atomic<bool> open_ = true;
  std::atomic<unsigned> due_ = 1;
  std::array<Stripe, stripe_count> stripes_;
};

}  // namespace farpoint::detail
