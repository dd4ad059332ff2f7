#include "check/report.hpp"

#include <algorithm>
#include <map>
#include <sstream>

#include "check/cure.hpp"
#include "command.hpp"
#include "measure/figures.hpp"
#include "table.hpp"

namespace farpoint::tools::check {
namespace {

using OrderedJson = nlohmann::ordered_json;

std::string name_of(Verdict verdict) {
  constexpr std::array names{"not run", "ok", "absent", "unsupported", "failed", "wrong"};
  return names.at(static_cast<std::size_t>(verdict));
}

std::string name_of(Step step) {
  constexpr std::array names{"open", "put", "get", "notify", "atomic", "kill"};
  return names.at(static_cast<std::size_t>(step));
}

std::string or_dash(const std::string& text) { return text.empty() ? "-" : escape(text); }

std::string shouted(Verdict verdict) {
  if (verdict == Verdict::failed) return "FAILED";
  return verdict == Verdict::wrong ? "WRONG" : name_of(verdict);
}

std::string cell_of(const Outcome& outcome) {
  if (outcome.verdict == Verdict::not_run) return "-";
  if (outcome.verdict == Verdict::unsupported) return "n/a";
  return outcome.verdict == Verdict::ok && outcome.bytes_per_second > 0
             ? format_bandwidth(outcome.bytes_per_second)
             : shouted(outcome.verdict);
}

/// Names the NICs that carried the bytes, or the planned one if nothing was opened.
std::string nics_of(const Way& way, const Row& row) {
  if (!row.route) return way.nic;
  std::vector<std::string> pairs;
  for (const auto& [local, remote] : row.route->rails)
    pairs.push_back(local == remote || remote.empty() ? local : local + ">" + remote);
  return join(pairs, ",");
}

/// Breaks `text` into indented lines that fit a terminal.
std::string wrapped(const std::string& first_indent, const std::string& text) {
  constexpr std::size_t width = 100;
  std::string lines;
  std::string line = first_indent;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (line.size() > first_indent.size() && line.size() + 1 + word.size() > width)
      lines += std::exchange(line, std::string(first_indent.size(), ' ')) + "\n";
    line += " " + word;
  }
  return lines + line + "\n";
}

/// The remarks below the table. Rows that have the same remark share its number.
class Notes {
 public:
  std::string mark(const std::string& what, const std::string& cure = "") {
    auto note = std::ranges::find(notes_, std::pair(what, cure));
    if (note == notes_.end()) note = notes_.emplace(note, what, cure);
    return fmt::format(" [{}]", note - notes_.begin() + 1);
  }

  std::string text() const {
    std::string all;
    for (std::size_t i = 0; i < notes_.size(); ++i) {
      const std::string number = fmt::format("[{}]", i + 1);
      all += wrapped(number, without_controls(notes_[i].first) + ".");
      if (!notes_[i].second.empty())
        all += wrapped(std::string(number.size(), ' '), "Cure: " + notes_[i].second + ".");
    }
    return all;
  }

 private:
  std::vector<std::pair<std::string, std::string>> notes_;
};

/// The local side may be staged on the path direct too, and only the route's reason tells that.
bool is_staged(const Row& row) {
  return row.on_gpu() && row.route &&
         (row.route->path == Path::carried ||
          row.route->reason.find("through host memory") != std::string::npos);
}

std::string result_of(const Way& way, const Row& row, Notes& notes) {
  const Step step = row.deciding_step();
  const Outcome& outcome = row[step];
  std::string result = shouted(outcome.verdict);
  if (outcome.verdict == Verdict::absent) return result + notes.mark(outcome.error.value().what());
  if (outcome.verdict == Verdict::not_run) {
    result += notes.mark("the time ran out", cure_for(way, row, step));
  } else if (outcome.error) {
    result += notes.mark(name_of(step) + ": " + outcome.error->what(), cure_for(way, row, step));
  }
  // Staging is the rule on tcp. Elsewhere the user expects more of a GPU, and wants to know why
  // not.
  if (way.transport != "tcp" && way.path == Path::automatic && is_staged(row)) {
    result += notes.mark("slower than it could be: " + row.route->reason);
  }
  if (row[Step::atomic].verdict == Verdict::unsupported)
    result += notes.mark("atomics on a GPU's memory need a NIC to perform them");
  return result;
}

std::string heading_of(const std::string& title, const Host& host) {
  std::string text = fmt::format("{}: {}, Farpoint {} on UCX {}\n", title, escape(host.name),
                                 escape(host.details.value("version", "")),
                                 escape(host.details.value("ucx_version", "")));
  std::map<std::string, std::vector<std::string>> by_model;
  for (std::size_t i = 0; i < host.gpus.size(); ++i)
    by_model[host.gpus[i]].push_back(fmt::format("cuda:{}", i));
  for (const auto& [model, gpus] : by_model)
    text += fmt::format("  {}: {}\n", escape(model), join(gpus));
  return text;
}

std::string problems_of(const std::string& where, const Host& host) {
  std::string text;
  for (const Json& problem : host.details.value("problems", Json::array())) {
    text += wrapped("  *", without_controls(where + ", " + problem.value("what", "")) + ".");
    text += wrapped("   ", "Cure: " + without_controls(problem.value("cure", "")) + ".");
  }
  return text;
}

OrderedJson host_json(const Host& host) {
  OrderedJson all{{"host", host.name}, {"gpus", host.gpus}};
  all.update(OrderedJson(host.details));
  return all;
}

OrderedJson route_json(const Route& route) {
  OrderedJson rails = OrderedJson::array();
  for (const auto& [local, remote] : route.rails)
    rails.push_back({{"local_device", local}, {"remote_device", remote}});
  return {{"path", to_string(route.path)},
          {"transport", route.transport},
          {"rails", rails},
          {"reason", route.reason}};
}

OrderedJson row_json(const Way& way, const Row& row) {
  OrderedJson all{{"local", row.local},
                  {"remote", row.remote},
                  {"transport", way.transport},
                  {"nic", way.nic},
                  {"path", to_string(way.path)},
                  {"route", row.route ? route_json(*row.route) : OrderedJson()},
                  {"result", name_of(row.verdict())}};
  for (const Step step : all_steps) {
    const Outcome& outcome = row[step];
    OrderedJson& entry = all["steps"][name_of(step)] = {{"result", name_of(outcome.verdict)}};
    if (outcome.bytes_per_second > 0)
      entry["bytes_per_second"] = static_cast<std::uint64_t>(outcome.bytes_per_second);
    if (outcome.error) entry["error"] = outcome.error->what();
    const std::string cure = cure_for(way, row, step);
    if (!cure.empty() && (outcome.error || step == row.deciding_step())) entry["cure"] = cure;
  }
  return all;
}

}  // namespace

std::size_t Report::count(Verdict verdict) const {
  std::size_t rows = 0;
  for (const Way& way : ways) rows += std::ranges::count(way.rows, verdict, &Row::verdict);
  return rows;
}

bool Report::passed() const {
  return count(Verdict::ok) != 0 &&
         count(Verdict::wrong) + count(Verdict::failed) + count(Verdict::not_run) == 0;
}

std::string Report::summary() const {
  std::vector<std::string> parts;
  for (const Verdict verdict : {Verdict::ok, Verdict::wrong, Verdict::failed, Verdict::not_run,
                                Verdict::unsupported, Verdict::absent}) {
    if (verdict == Verdict::ok || count(verdict) != 0)
      parts.push_back(fmt::format("{} {}", count(verdict), name_of(verdict)));
  }
  return join(parts);
}

std::string Report::to_text() const {
  std::vector<std::vector<std::string>> table{{"LOCAL", "REMOTE", "TRANSPORT", "NIC", "PATH", "PUT",
                                               "GET", "NOTIFY", "ATOMIC", "KILL", "RESULT"}};
  Notes notes;
  for (const Way& way : ways) {
    for (const Row& row : way.rows) {
      const Path path = row.route ? row.route->path : way.path;
      table.push_back({or_dash(row.local), or_dash(row.remote),
                       or_dash(row.route ? row.route->transport : way.transport),
                       or_dash(nics_of(way, row)),
                       path == Path::automatic ? "-" : std::string(to_string(path))});
      for (const Step step : std::span(all_steps).subspan(1))
        table.back().push_back(cell_of(row[step]));
      table.back().push_back(result_of(way, row, notes));
    }
  }
  std::string text =
      heading_of("This host", local) + (remote ? heading_of("The peer", *remote) : "");
  text += "\n" + format_table(table) + "\n" + notes.text();
  text += problems_of("On this host", local) + (remote ? problems_of("On the peer", *remote) : "");
  text += fmt::format("\n{}: {}, in {}.\n", passed() ? "Passed" : "Not passed", summary(),
                      format_seconds(seconds(took)));
  if (!remote) text += "No byte left this host. To check the network, use --serve and --peer.\n";
  return text;
}

std::string Report::to_json() const {
  OrderedJson rows = OrderedJson::array();
  for (const Way& way : ways) {
    for (const Row& row : way.rows) rows.push_back(row_json(way, row));
  }
  const OrderedJson all{{"passed", passed()},
                        {"summary", summary()},
                        {"seconds", seconds(took)},
                        {"local", host_json(local)},
                        {"peer", remote ? host_json(*remote) : OrderedJson()},
                        {"rows", rows}};
  return all.dump(-1, ' ', true, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace farpoint::tools::check
