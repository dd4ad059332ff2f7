#include "transfer/meters.hpp"

#include <nlohmann/json.hpp>

#include "base/format.hpp"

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

std::string_view to_string(Traffic::Direction direction) {
  return direction == Traffic::Direction::outgoing ? "outgoing" : "incoming";
}

std::string encode(const Stats& stats) {
  using Object = nlohmann::ordered_json;
  Object all{{"rails", Object::array()}, {"traffic", Object::array()}};
  for (const Stats::Rail& rail : stats.rails)
    all["rails"].push_back(
        {{"transport", rail.transport}, {"device", rail.device}, {"up", rail.up}});
  for (const Traffic& each : stats.traffic) {
    all["traffic"].push_back({{"peer", each.peer},
                              {"direction", to_string(each.direction)},
                              {"transport", each.transport},
                              {"local_device", each.local_device},
                              {"remote_device", each.remote_device},
                              {"path", to_string(each.path)},
                              {"reason", each.reason},
                              {"bytes_sent", each.bytes_sent},
                              {"bytes_received", each.bytes_received},
                              {"operations", each.operations},
                              {"in_flight", each.in_flight},
                              {"errors", each.errors},
                              {"last_error", each.last_error}});
  }
  // In ASCII, so that no name holds a character that a terminal would obey.
  return all.dump(-1, ' ', true, Object::error_handler_t::replace);
}

Stats decode_stats(std::string_view text) {
  try {
    const auto all = nlohmann::json::parse(text);
    Stats stats;
    for (const auto& rail : all.at("rails"))
      stats.rails.push_back({rail.at("transport"), rail.at("device"), rail.at("up")});
    for (const auto& each : all.at("traffic")) {
      stats.traffic.push_back(
          {each.at("peer"),
           each.at("direction") == "incoming" ? Traffic::Direction::incoming
                                              : Traffic::Direction::outgoing,
           each.at("transport"), each.at("local_device"), each.at("remote_device"),
           parse_path(each.at("path").get<std::string>()), each.at("reason"), each.at("bytes_sent"),
           each.at("bytes_received"), each.at("operations"), each.at("in_flight"),
           each.at("errors"), each.at("last_error")});
    }
    return stats;
  } catch (const std::exception& error) {
    throw make_error(errc::bad_record, "its statistics cannot be read: {}", error.what());
  }
}

}  // namespace farpoint::detail
