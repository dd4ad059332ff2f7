#include "race.hpp"

#include <ucp/api/ucp.h>

#include <algorithm>

#include "base/format.hpp"
#include "yardsticks.hpp"

namespace farpoint::tools {
namespace {

std::unique_ptr<Contender> make(Yardstick yardstick, const Workload& workload,
                                const std::string& transports) {
  if (yardstick == Yardstick::memcpy) return make_memcpy(workload);
  if (yardstick == Yardstick::bare_socket) return make_bare_socket(workload);
  return make_plain_ucp(workload, transports);
}

Spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  return {percentile(values, 0.5), values.front(), values.back()};
}

}  // namespace

std::string_view to_string(Yardstick yardstick) {
  if (yardstick == Yardstick::memcpy) return "memcpy";
  return yardstick == Yardstick::bare_socket ? "bare socket" : "plain UCP";
}

Race::Race(const Workload& workload, Reach reach, std::span<const Yardstick> yardsticks) {
  const std::string transports = reach == Reach::tcp ? "tcp" : "";
  auto farpoint = std::make_unique<NodeContender>(
      workload, NodeOptions{.transports = transports, .devices = "lo"},
      reach == Reach::same_host_heap ? SegmentMemory::heap : SegmentMemory::allocated);
  farpoint_ = farpoint.get();
  contenders_.push_back(std::move(farpoint));
  for (const Yardstick yardstick : yardsticks) {
    contenders_.push_back(make(yardstick, workload, transports));
  }
  for (const auto& contender : contenders_) contender->connect();

  const std::string_view wanted = reach == Reach::tcp ? "tcp" : "shm";
  if (const Route taken = route(); taken.transport != wanted) {
    throw make_error(errc::unreachable, "Farpoint took {} in place of {}: {}", taken.transport,
                     wanted, taken.reason);
  }
}

void Race::prepare(Operation operation) const {
  for (const auto& contender : contenders_) contender->prepare(operation);
}

void Race::scrub_local() const {
  for (const auto& contender : contenders_) contender->scrub_local();
}

Result Race::run(Operation operation, int rounds, const Budget& turn) const {
  std::vector<std::vector<double>> seconds(contenders_.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < contenders_.size(); ++i) {
      seconds[i].push_back(measure(*contenders_[i], operation, turn).mean);
    }
  }
  for (const auto& contender : contenders_) contender->verify(operation);

  Result result{.seconds = spread_of(seconds[0]), .rivals = {}};
  for (const std::vector<double>& rival : std::span(seconds).subspan(1)) {
    std::vector<double> ratios(rival.size());
    std::ranges::transform(rival, seconds[0], ratios.begin(), std::divides());
    result.rivals.push_back({spread_of(rival), spread_of(ratios)});
  }
  return result;
}

std::string describe_conditions() {
  const auto [cpu, peer_cpu] = measuring_cpus();
  std::string text =
      fmt::format("UCX {}; two processes, pinned to CPUs {} and {}; failure detection on.",
                  ucp_get_version_string(), cpu, peer_cpu);
  // A yardstick that polls then waits whole time slices for its peer.
  if (cpu == peer_cpu || measuring_cpus_are_busy()) {
    text += "\nThe processes do not have a free CPU each, so the ratios may flatter Farpoint.";
  }
#ifndef __OPTIMIZE__
  text += "\nThis build is not optimised, so its times mean little.";
#endif
  return text;
}

}  // namespace farpoint::tools
