#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "measure/figures.hpp"

namespace farpoint::tools::perf {

/// Records any number of times in constant memory, each to within 0.4%.
class Histogram {
 public:
  void add(double seconds) {
    ++counts_[std::bit_cast<std::uint32_t>(static_cast<float>(seconds)) >> dropped_bits];
    ++total_;
  }
  void add(const Histogram& other) {
    for (std::size_t i = 0; i < counts_.size(); ++i) counts_[i] += other.counts_[i];
    total_ += other.total_;
  }

  /// Returns the time that `rank` percent of the samples do not exceed.
  double percentile(double rank) const {
    const double wanted = std::max(1.0, std::ceil(rank * static_cast<double>(total_) / 100));
    std::uint32_t bucket = 0;
    for (std::uint64_t seen = 0; bucket + 1 < counts_.size(); ++bucket) {
      seen += counts_[bucket];
      if (static_cast<double>(seen) >= wanted) break;
    }
    return std::bit_cast<float>(bucket << dropped_bits | 1U << (dropped_bits - 1));
  }

 private:
  // A bucket is a positive float's exponent and the first 7 bits of its fraction.
  static constexpr unsigned dropped_bits = 16;
  std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>(1U << 15U);
  std::uint64_t total_ = 0;
};

/// Times one thread's iterations. Those that are too short for the clock are timed in groups.
class Sampler {
 public:
  void start(std::uint64_t group) {
    left_ = group_ = group;
    began = last_ = Clock::now();
  }
  /// Call this after each iteration.
  void tick() {
    if (--left_ == 0) sample();
  }
  /// Call this after remote completion, so that the mean includes it.
  void stop() {
    if (left_ != group_) sample();
    ended = Clock::now();
  }

  Histogram times;
  Deadline began;
  Deadline ended;

 private:
  void sample() {
    const Deadline now = Clock::now();
    times.add(seconds(now - last_) / static_cast<double>(group_ - left_));
    last_ = now;
    left_ = group_;
  }

  std::uint64_t group_ = 1;
  std::uint64_t left_ = 1;
  Deadline last_;
};

}  // namespace farpoint::tools::perf
