#include "measure/figures.hpp"

#include "base/format.hpp"

namespace farpoint::tools {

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
