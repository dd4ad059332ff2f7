#include "perf/outcome.hpp"

#include "command.hpp"

namespace farpoint::tools::perf {

Figures Figures::of(const Spec& spec, const Results& results) {
  const double rate = spec.threads / results.mean;
  return {.p50 = results.percentile(50),
          .p99 = results.percentile(99),
          .p999 = results.percentile(99.9),
          .mean = results.mean,
          .ops_per_second = rate,
          .bytes_per_second = rate * static_cast<double>(spec.size * spec.blocks),
          .route = describe(results.route)};
}

std::string Run::title() const {
  return names.empty() ? std::string(spec.test->name) : join(names, "/");
}

std::string describe(const UsedRoute& route) {
  return fmt::format("{}{}, path {}", route.transport,
                     route.devices.empty() ? "" : " on " + join(route.devices), route.path);
}

std::vector<std::string> names_beside_size(std::vector<std::string> names, std::uint64_t size) {
  std::erase(names, std::to_string(size));
  return names;
}

}  // namespace farpoint::tools::perf
