#include "transfer/context/stats_text.hpp"

#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint {
namespace {

/// Prometheus has no escape for most control characters. A label therefore holds the name as
/// `quote` escapes it, which keeps different names distinct.
std::string label(std::string_view key, std::string_view value) {
  const std::string shown = quote(value);
  std::string text = fmt::format("{}=\"", key);
  for (const char c : std::string_view(shown).substr(1, shown.size() - 2)) {
    if (c == '"' || c == '\\') text += '\\';
    text += c;
  }
  return text + '"';
}

}  // namespace

std::string to_prometheus(const Stats& stats) {
  std::string text;
  const auto family = [&](std::string_view name, std::string_view help) {
    text += fmt::format("# HELP farpoint_{0} {1}\n# TYPE farpoint_{0} {2}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge");
  };
  family("rail_up", "Whether the rail takes links.");
  for (std::size_t i = 0; const Stats::Rail& rail : stats.rails) {
    text += fmt::format("farpoint_rail_up{{rail=\"{}\",{},{}}} {:d}\n", i++,
                        label("transport", rail.transport), label("device", rail.device), rail.up);
  }
  const auto series = [&](std::string_view name, std::string_view help,
                          std::uint64_t Traffic::*count) {
    family(name, help);
    for (const Traffic& each : stats.traffic) {
      text += fmt::format(
          "farpoint_{}{{{},{},{},{},{},{}}} {}\n", name, label("peer", each.peer),
          label("direction", to_string(each.direction)), label("transport", each.transport),
          label("local_device", each.local_device), label("remote_device", each.remote_device),
          label("path", to_string(each.path)), each.*count);
    }
  };
  series("sent_bytes_total", "The program's bytes that went to the peer.", &Traffic::bytes_sent);
  series("received_bytes_total", "The program's bytes that came from the peer.",
         &Traffic::bytes_received);
  series("operations_total", "Operations that have ended.", &Traffic::operations);
  series("operations_in_flight", "Operations that are posted and have not ended.",
         &Traffic::in_flight);
  series("errors_total", "Operations and links that failed.", &Traffic::errors);
  return text;
}

std::string_view to_string(Traffic::Direction direction) {
  return direction == Traffic::Direction::outgoing ? "outgoing" : "incoming";
}

std::string to_json(const Stats& stats) {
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
  // Escape everything but ASCII, so that a name cannot send control characters to a terminal.
  return all.dump(-1, ' ', true, Object::error_handler_t::replace);
}

Stats detail::decode_stats(std::string_view text) {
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

}  // namespace farpoint
