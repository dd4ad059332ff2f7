// `--compare`: pairs each run with the same run of an earlier `--json`.

#include "perf/compare.hpp"

#include <deque>
#include <fstream>

#include "base/system.hpp"
#include "command.hpp"

namespace farpoint::tools::perf {
namespace {

/// What makes two runs the same. Their other flags may differ, since that is worth comparing too.
struct RunKey {
  auto operator<=>(const RunKey&) const = default;

  std::string test;
  bool on_uct;
  std::string name;
  std::uint64_t size;
  std::uint64_t blocks;
  unsigned threads;
};

/// Returns `name` as `--json` has stored it, and without any part that only repeats the size.
std::string stored_name(const std::string& name, std::uint64_t size) {
  const Json stored = Json::parse(Json(name).dump(-1, ' ', true, Json::error_handler_t::replace));
  return join(names_beside_size(split(stored.get<std::string>(), '/'), size), "/");
}

class EarlierRuns {
 public:
  void add(const Json& run) {
    const Json& latency = run.at("latency_us");
    const auto time = [&](const char* name) { return latency.at(name).get<double>() / 1e6; };
    const Figures figures{
        .p50 = time("p50"),
        .p99 = time("p99"),
        .p999 = time("p99.9"),
        .mean = time("mean"),
        .ops_per_second = run.at("ops_per_second"),
        .bytes_per_second = run.at("bytes_per_second"),
        .route = describe({run.at("transport"), run.at("path"), run.at("devices")})};
    const std::uint64_t size = run.at("size");
    if (!(figures.p50 > 0 && figures.mean > 0 && (size == 0 || figures.bytes_per_second > 0)))
      throw Error(errc::invalid_argument, "a time or a bandwidth is not above 0");
    runs_[{run.at("test"), run.at("path") == "uct", stored_name(run.at("name"), size), size,
           run.at("blocks"), run.at("threads")}]
        .push_back(figures);
    // Farpoint 0.1.0 did not write these three.
    if (origin.empty() && run.contains("host")) {
      origin = fmt::format(", from {} at {} with UCX {}", run.value("host", ""),
                           run.value("date", ""), run.value("ucx", ""));
    }
  }

  /// Runs that are the same pair up in their order.
  std::optional<Figures> take(const Run& run) {
    const Spec& spec = run.spec;
    std::deque<Figures>& same =
        runs_[{std::string(spec.test->name), spec.test->api == Api::uct,
               stored_name(join(run.names, "/"), spec.size), spec.size, spec.blocks, spec.threads}];
    if (same.empty()) return {};
    Figures first = std::move(same.front());
    same.pop_front();
    return first;
  }

  std::string origin;

 private:
  std::map<RunKey, std::deque<Figures>> runs_;
};

EarlierRuns read_earlier(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw system_error("cannot read " + quote(path));
  if (file.peek() >= 0xfe)
    throw make_error(errc::invalid_argument, "--compare: {} is UTF-16; save it as UTF-8",
                     quote(path));
  EarlierRuns earlier;
  std::size_t count = 0;
  try {
    // A tool such as jq may have spread each object over lines, or put them into an array.
    for (Json value; !(file >> std::ws).eof() && file.good();) {
      file >> value;
      for (const Json& run : value.is_array() ? value : Json::array({value})) {
        earlier.add(run);
        ++count;
      }
    }
  } catch (const std::exception& problem) {
    throw make_error(errc::invalid_argument,
                     "--compare: run {} of {} is not as `farpoint perf --json` prints it: {}",
                     count + 1, quote(path), escape(problem.what()));
  }
  if (file.bad()) throw system_error("cannot read " + quote(path));
  if (count == 0) throw make_error(errc::invalid_argument, "--compare: {} is empty", quote(path));
  return earlier;
}

}  // namespace

std::string find_earlier(const std::string& path, std::span<Run> runs) {
  EarlierRuns earlier = read_earlier(path);
  for (Run& run : runs) run.earlier = earlier.take(run);
  if (std::ranges::none_of(runs, [](const Run& run) { return run.earlier.has_value(); })) {
    throw make_error(errc::invalid_argument,
                     "--compare: {} holds none of these runs; they must have the same test, batch "
                     "names, size, blocks and threads",
                     quote(path));
  }
  return path + earlier.origin;
}

}  // namespace farpoint::tools::perf
