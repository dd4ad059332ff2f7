#include "transfer/context/meters.hpp"

#include <numeric>

namespace farpoint {

std::uint64_t Latency::count() const {
  return std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
}

std::optional<Duration> Latency::quantile(double fraction) const {
  if (!(fraction >= 0 && fraction <= 1))
    throw Error(errc::invalid_argument, "a quantile's fraction must lie between 0 and 1");
  const double rank = fraction * static_cast<double>(count());
  std::uint64_t below = 0;
  for (std::size_t i = 0; i < buckets; ++i) {
    below += counts[i];
    if (below != 0 && static_cast<double>(below) >= rank) return bound(i);
  }
  return std::nullopt;
}

}  // namespace farpoint

namespace farpoint::detail {

std::shared_ptr<Traffic> Meters::find(Traffic blank) {
  if (meters_.size() >= sweep_at_) {
    std::erase_if(meters_, [](const auto& entry) { return entry.second.use_count() == 1; });
    sweep_at_ = std::max(sweep_at_, 2 * meters_.size());
  }
  std::shared_ptr<Traffic>& meter = meters_[{blank.peer, blank.direction, blank.transport,
                                             blank.local_device, blank.remote_device, blank.path}];
  if (meter) {
    meter->reason = std::move(blank.reason);
  } else {
    meter = std::make_shared<Traffic>(std::move(blank));
  }
  return meter;
}

void Meters::reset_in_flight() {
  for (const auto& [labels, meter] : meters_) meter->in_flight = 0;
}

std::vector<Traffic> Meters::read() const {
  std::vector<Traffic> all;
  all.reserve(meters_.size());
  for (const auto& [labels, meter] : meters_) all.push_back(*meter);
  return all;
}

}  // namespace farpoint::detail
