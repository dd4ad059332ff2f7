#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "farpoint/transfer/stats.hpp"

namespace farpoint::detail {

/// The latencies of the copies through one mapping that end inside the call. It takes no lock.
class CopyTimes {
 public:
  struct Sample {
    std::uint64_t index = 0;
    unsigned weight = 0;  // How many copies it stands for.
  };
  static constexpr unsigned longest_run = 1024;

  /// Returns the first short copy from that index on that is to be timed. The first 128 all are.
  /// Then one is of each run of 2, 4 and so on, where a run is at most a 64th of the count so far.
  /// So the weights add up to the count, give or take one run.
  static Sample next_sample(std::uint64_t from) {
    for (std::uint64_t index = from;;) {
      const std::uint64_t run =
          std::clamp<std::uint64_t>(std::bit_floor(index / 64), 1, longest_run);
      const std::uint64_t first = index - index % run;
      // The place within a run is hashed, so that a program's own period cannot hide a kind of
      // copy.
      const std::uint64_t chosen = first + ((first / run * 0x9e3779b97f4a7c15U) >> 40U) % run;
      if (chosen >= from) return {chosen, static_cast<unsigned>(run)};
      index = first + run;
    }
  }

  void add(Duration time, unsigned weight) {
    counts_[Latency::bucket_of(time)].fetch_add(weight, std::memory_order_relaxed);
    sum_.fetch_add(time.count() * weight, std::memory_order_relaxed);
  }

  /// Moves what has been added into `total`.
  void move_to(Latency& total) {
    if (sum_.load(std::memory_order_relaxed) == 0) return;
    total.sum += Duration(sum_.exchange(0, std::memory_order_relaxed));
    for (std::size_t i = 0; i < counts_.size(); ++i)
      total.counts[i] += counts_[i].exchange(0, std::memory_order_relaxed);
  }

 private:
  std::atomic<Duration::rep> sum_ = 0;
  std::array<std::atomic<std::uint64_t>, Latency::buckets> counts_{};
};

}  // namespace farpoint::detail
