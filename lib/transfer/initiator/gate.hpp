#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace farpoint::detail {

enum class Direction { put, get };

/// Counts the threads that are accessing a mapping, so that it can be unmapped safely although they
/// take no lock. A thread adds to one word as it enters and to another as it leaves. The top 16
/// bits of each word count these passes. The other bits count operations and bytes, so statistics
/// cost no extra write.
class Gate {
 public:
  struct Counts {
    std::uint64_t operations = 0;
    std::array<std::uint64_t, 2> bytes{};  // By Direction.
  };

  class Pass {
   public:
    /// `operations` is added to the statistics. It is 0 if the operation is counted elsewhere.
    Pass(Gate& gate, Direction direction, unsigned operations) {
      // Check before entering too, so that a stream of late threads cannot delay `drained`.
      if (!gate.open_.load(std::memory_order_relaxed)) return;
      Stripe& mine = gate.stripes_[stripe()];
      left_ = &mine.left[static_cast<std::size_t>(direction)];
      mine.entered.fetch_add(one_pass + operations);
      admitted_ = gate.open_.load();
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      if (left_ != nullptr) left_->fetch_add(one_pass + bytes);
    }
    explicit operator bool() const { return admitted_; }

    std::uint64_t bytes = 0;

   private:
    std::atomic<std::uint64_t>* left_ = nullptr;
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

  /// Returns the counts since the last call, which must come before a thread has moved 256 TiB.
  Counts take_counts() {
    const auto take = [](std::atomic<std::uint64_t>& word) -> std::uint64_t {
      if ((word.load(std::memory_order_relaxed) & ~passes) == 0) return 0;
      return word.fetch_and(passes) & ~passes;
    };
    Counts counts;
    for (Stripe& stripe : stripes_) {
      counts.operations += take(stripe.entered);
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
  };
  static constexpr unsigned stripe_count = 8;

  static unsigned stripe() {
    static std::atomic<unsigned> next = 0;
    // A constant initialiser needs no guard, which would be a second thread-local look-up.
    static thread_local unsigned mine = stripe_count;
    if (mine == stripe_count) mine = next++ % stripe_count;
    return mine;
  }

  std::atomic<bool> open_ = true;
  std::array<Stripe, stripe_count> stripes_;
};

}  // namespace farpoint::detail
