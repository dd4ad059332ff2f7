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

std::string labels_of(const Traffic& each) {
  return fmt::format(
      "{},{},{},{},{},{}", label("peer", each.peer), label("direction", to_string(each.direction)),
      label("transport", each.transport), label("local_device", each.local_device),
      label("remote_device", each.remote_device), label("path", to_string(each.path)));
}

std::string histogram_of(const Traffic& each) {
  constexpr std::string_view name = "farpoint_operation_duration_seconds";
  const auto seconds = [](Duration time) { return std::chrono::duration<double>(time).count(); };
  const std::string labels = labels_of(each);
  std::string text;
  std::uint64_t below = 0;
  for (std::size_t i = 0; i < Latency::buckets; ++i) {
    below += each.latency.counts[i];
    const Duration bound = Latency::bound(i);
    text += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", name, labels,
                        bound == Duration::max() ? "+Inf" : fmt::to_string(seconds(bound)), below);
  }
  return text + fmt::format("{0}_sum{{{1}}} {2}\n{0}_count{{{1}}} {3}\n", name, labels,
                            seconds(each.latency.sum), below);
}

}  // namespace

std::string to_prometheus(const Stats& stats) {
  std::string text;
  const auto family = [&](std::string_view name, std::string_view help) {
    text += fmt::format("# HELP farpoint_{0} {1}\n# TYPE farpoint_{0} {2}\n", name, help,
                        name.ends_with("_total")     ? "counter"
                        : name.ends_with("_seconds") ? "histogram"
                                                     : "gauge");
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
      text += fmt::format("farpoint_{}{{{}}} {}\n", name, labels_of(each), each.*count);
    }
  };
  series("sent_bytes_total", "The program's bytes that went to the peer.", &Traffic::bytes_sent);
  series("received_bytes_total", "The program's bytes that came from the peer.",
         &Traffic::bytes_received);
  series("operations_total", "Operations that have ended.", &Traffic::operations);
  series("operations_in_flight", "Operations that are posted and have not ended.",
         &Traffic::in_flight);
  series("errors_total", "Operations and links that failed.", &Traffic::errors);
  family("operation_duration_seconds", "From the posting of an operation to its success.");
  for (const Traffic& each : stats.traffic) {
    if (each.direction == Traffic::Direction::outgoing) text += histogram_of(each);
  }
  family("inbox_unread", "What has arrived and has not been read.");
  for (const auto& [kind, count] : {std::pair("notification", stats.inbox.notifications),
                                    {"message", stats.inbox.messages},
                                    {"peer_event", stats.inbox.peer_events}}) {
    text += fmt::format("farpoint_inbox_unread{{{}}} {}\n", label("kind", kind), count);
  }
  family("inbox_bytes", "The bytes of the unread notifications and messages that the node holds.");
  text += fmt::format("farpoint_inbox_bytes {}\n", stats.inbox.bytes);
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
    all["traffic"].push_back(
        {{"peer", each.peer},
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
         {"last_error", each.last_error},
         {"latency", {{"counts", each.latency.counts}, {"sum_ns", each.latency.sum.count()}}}});
  }
  all["inbox"] = {{"notifications", stats.inbox.notifications},
                  {"messages", stats.inbox.messages},
                  {"peer_events", stats.inbox.peer_events},
                  {"bytes", stats.inbox.bytes}};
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
      // The statistics of 0.1.0 have neither this nor the inbox.
      if (const auto latency = each.find("latency"); latency != each.end()) {
        stats.traffic.back().latency = {latency->at("counts"),
                                        Duration(latency->at("sum_ns").get<Duration::rep>())};
      }
    }
    if (const auto inbox = all.find("inbox"); inbox != all.end()) {
      stats.inbox = {inbox->at("notifications"), inbox->at("messages"), inbox->at("peer_events"),
                     inbox->at("bytes")};
    }
    return stats;
  } catch (const std::exception& error) {
    throw make_error(errc::bad_record, "its statistics cannot be read: {}", error.what());
  }
}

}  // namespace farpoint
