#include "measure/timing.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/format.hpp"

namespace farpoint::tools {
namespace {

// Reading the clock takes about a hundredth of this.
constexpr Duration shortest_sample = std::chrono::microseconds(3);
constexpr std::uint64_t most_samples = std::uint64_t{1} << 22U;

double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

/// Gives the number of iterations that fill the shortest sample.
std::uint64_t warm_up(Contender& contender, Operation operation, Duration duration) {
  const Deadline end = deadline_after(duration);
  std::uint64_t group = 1;
  do {
    if (contender.run(operation, group) < shortest_sample) group *= 2;
  } while (Clock::now() < end);
  return group;
}

}  // namespace

Timing measure(Contender& contender, Operation operation, const Budget& budget) {
  contender.begin_turn(operation);
  const std::uint64_t wanted = budget.iterations.value_or(UINT64_MAX);
  const std::uint64_t group = std::clamp(warm_up(contender, operation, budget.warm_up),
                                         budget.iterations.value_or(0) / most_samples + 1, wanted);
  const Deadline end = budget.iterations ? Deadline::max() : deadline_after(budget.duration);
  std::vector<double> samples;
  std::uint64_t done = 0;
  Duration total{};
  do {
    const std::uint64_t count = std::min(group, wanted - done);
    const Duration took = contender.run(operation, count);
    samples.push_back(seconds(took) / static_cast<double>(count));
    total += took;
    done += count;
  } while (done < wanted && Clock::now() < end);
  contender.end_turn();

  std::ranges::sort(samples);
  return {.mean = seconds(total) / static_cast<double>(done),
          .p50 = percentile(samples, 0.5),
          .p99 = percentile(samples, 0.99),
          .iterations = done,
          .iterations_per_sample = group};
}

double percentile(std::span<const double> values, double share) {
  return values[static_cast<std::size_t>(std::ceil(share * static_cast<double>(values.size()))) -
                1];
}

std::string three_digits(double value) {
  const int decimals = value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
  return fmt::format("{:.{}f}", value, decimals);
}

std::string format_seconds(double seconds) {
  if (seconds < 1e-6) return three_digits(seconds * 1e9) + " ns";
  if (seconds < 1e-3) return three_digits(seconds * 1e6) + " us";
  return seconds < 1 ? three_digits(seconds * 1e3) + " ms" : three_digits(seconds) + " s";
}

std::string format_bandwidth(double bytes_per_second) {
  if (bytes_per_second < 1e6) return three_digits(bytes_per_second / 1e3) + " kB/s";
  return bytes_per_second < 1e9 ? three_digits(bytes_per_second / 1e6) + " MB/s"
                                : three_digits(bytes_per_second / 1e9) + " GB/s";
}

}  // namespace farpoint::tools
