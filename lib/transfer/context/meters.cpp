#include "transfer/context/meters.hpp"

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
