#include "check/host.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include "base/format.hpp"
#include "base/network.hpp"
#include "base/text.hpp"
#include "device/driver.hpp"
#include "machine_facts.hpp"
#include "node/settings.hpp"
#include "transfer/rail/rail_plan.hpp"

namespace farpoint::tools::check {
namespace {

/// Names the rail's exact variant, so that a test's node opens this rail and no sibling of it.
std::string exact_transport(const detail::RailPlan& rail) {
  if (rail.ucx_transport.ends_with("_verbs")) return rail.transport + "_v";
  return rail.ucx_transport.ends_with("_mlx5") ? rail.transport + "_x" : rail.transport;
}

RdmaRail describe_rail(const detail::RailPlan& plan, const detail::NodeInfo& node, int gpus) {
  RdmaRail rail{exact_transport(plan),
                plan.port == 0 ? "" : fmt::format("{}:{}", plan.device, plan.port)};
  for (int gpu = 0; gpu < gpus; ++gpu) {
    const auto choice = node.matrix.find(fmt::format("cuda:{}", gpu));
    if (choice == node.matrix.end()) continue;
    const std::vector<std::string>& preferred = choice->second.preferred;
    if (std::ranges::count(preferred, plan.device) + std::ranges::count(preferred, rail.device) > 0)
      rail.gpus.push_back(gpu);
  }
  return rail;
}

std::string subnet_of(const InterfaceAddress& own) {
  std::string text;
  for (std::size_t i = 0; i < own.address.bytes().size(); ++i)
    text +=
        fmt::format("{}.", std::to_integer<int>(own.address.bytes()[i] & own.netmask.bytes()[i]));
  return text;
}

/// Farpoint's own variables are left out, because its token and its store's URL are secrets.
Json tuning_variables() {
  Json found = Json::object();
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (name.starts_with("UCX_") || name == "CUDA_VISIBLE_DEVICES")
      found[name] = environment(name.c_str());
  }
  return found;
}

}  // namespace

Host describe_host(const NodeOptions& options) {
  Host host;
  // The driver comes first, so that the topology numbers the GPUs as CUDA does.
  const int gpus = device::count();
  for (int gpu = 0; gpu < gpus; ++gpu) host.gpus.push_back(device::name(gpu));

  const detail::Settings settings(options);
  const detail::NodeInfo& node = settings.self;
  host.name = node.peer.host;
  host.place = fmt::format("{} {} {}", node.place.boot_id, node.place.network_namespace,
                           node.place.pid_namespace);
  host.shm = std::ranges::count(node.local_transports, "shm") != 0;
  host.tcp = node.tcp;
  host.interfaces = settings.engine.interfaces;
  for (const InterfaceAddress& each : interface_addresses()) {
    if (!each.address.link_local()) host.subnets[each.interface].push_back(subnet_of(each));
  }
  for (const detail::RailPlan& plan : settings.engine.rails) {
    if (detail::is_rdma(plan.transport)) host.rails.push_back(describe_rail(plan, node, gpus));
  }

  const MachineFacts facts = read_facts();
  host.has_rdma_ports = !facts.ports.empty();
  host.details = facts_json(facts);
  if (utsname system{}; uname(&system) == 0)
    host.details["kernel"] = fmt::format("{} {}", &system.release[0], &system.machine[0]);
  host.details["topology"] = Json::object();
  for (const auto& [location, choice] : node.matrix)
    host.details["topology"][location] = {{"preferred", choice.preferred},
                                          {"others", choice.others}};
  host.details["options"] = {{"transports", settings.options.transports},
                             {"devices", settings.options.devices},
                             {"path", to_string(settings.engine.path)},
                             {"encrypt", settings.engine.encrypt}};
  host.details["environment"] = tuning_variables();
  return host;
}

}  // namespace farpoint::tools::check
