#include "compare.hpp"

#include <ucp/api/ucp.h>

#include <algorithm>

#include "base/format.hpp"

namespace farpoint::tools {
namespace {

Spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  return {values[(values.size() - 1) / 2], values.front(), values.back()};
}

}  // namespace

std::vector<Measurement> compare(std::span<const std::unique_ptr<Contender>> contenders,
                                 Operation operation, int rounds, const Budget& turn) {
  std::vector<Measurement> measurements(contenders.size());
  std::vector<std::vector<double>> costs(contenders.size());
  const auto for_each = [&](const std::function<void(std::size_t)>& step) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      try {
        if (measurements[i].failure.empty()) step(i);
      } catch (const std::exception& error) {
        if (i == 0) throw;
        measurements[i].failure = error.what();
      }
    }
  };
  for_each([&](std::size_t i) { contenders[i]->connect(); });
  for_each([&](std::size_t i) { contenders[i]->prepare(operation); });
  for (int round = 0; round < rounds; ++round)
    for_each([&](std::size_t i) { costs[i].push_back(contenders[i]->take_turn(operation, turn)); });
  for_each([&](std::size_t i) {
    contenders[i]->verify(operation);
    std::vector<double> ratios(costs[i].size());
    std::ranges::transform(costs[i], costs[0], ratios.begin(), std::divides());
    measurements[i] = {spread_of(costs[i]), spread_of(ratios), contenders[i]->note(), {}};
  });
  return measurements;
}

std::string describe_conditions() {
  const auto [cpu, peer_cpu] = measuring_cpus();
  std::string text =
      fmt::format("UCX {}; two processes, pinned to CPUs {} and {}; failure detection on.",
                  ucp_get_version_string(), cpu, peer_cpu);
  // On a shared CPU, a baseline that polls waits whole time slices for its peer.
  if (cpu == peer_cpu || measuring_cpus_are_busy()) {
    text += "\nThe processes do not have a free CPU each, so the ratios may flatter Farpoint.";
  }
#ifndef __OPTIMIZE__
  text += "\nThis build is not optimised, so its times mean little.";
#endif
  return text;
}

}  // namespace farpoint::tools
