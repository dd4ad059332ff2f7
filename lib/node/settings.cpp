#include "node/settings.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"
#include "membership/directory.hpp"
#include "membership/names.hpp"
#include "topology/device_list.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

/// Calls `use` with the variable's value if it is set, and names the variable in any failure.
template <class Use>
void read_variable(const char* name, Use use) {
  const std::string value = environment(name);
  if (value.empty()) return;
  try {
    use(value);
  } catch (const Error& error) {
    throw make_error(error.code(), "{}={}: {}", name, quote(value), error.what());
  }
}

Duration positive(std::string_view what, Duration duration) {
  if (duration <= 0s)
    throw make_error(errc::invalid_argument, "the {} must be longer than zero", what);
  return duration;
}

void fill_from_environment(NodeOptions& options) {
  const auto fill = [](std::string& option, const char* name,
                       void (*check)(std::string_view) = nullptr) {
    if (!option.empty()) return;
    read_variable(name, [&](const std::string& value) {
      if (check != nullptr) check(value);
      option = value;
    });
  };
  fill(options.name, "FARPOINT_NAME", [](std::string_view name) { check_name("node", name); });
  fill(options.rendezvous, "FARPOINT_RENDEZVOUS");
  fill(options.transports, "FARPOINT_TRANSPORTS",
       [](std::string_view text) { Transports::parse(text); });
  fill(options.devices, "FARPOINT_DEVICES");
  if (options.devices.empty()) options.devices = topology::ucx_net_devices();
  fill(options.topology, "FARPOINT_TOPOLOGY");
  fill(options.token, "FARPOINT_TOKEN");
  if (!options.path)
    read_variable("FARPOINT_PATH",
                  [&](const std::string& value) { options.path = parse_path(value); });
  if (!options.timeout) {
    read_variable("FARPOINT_TIMEOUT", [&](const std::string& value) {
      options.timeout = positive("timeout", parse_duration(value));
    });
  }
  if (!options.gid_index) {
    read_variable("UCX_IB_GID_INDEX", [&](const std::string& value) {
      if (value == "auto") return;
      const std::uint64_t index = parse_size(value);
      if (!std::in_range<int>(index)) throw Error(errc::invalid_argument, "the index is too large");
      options.gid_index = static_cast<int>(index);
    });
  }
}

Topology find_topology(const NodeOptions& options) {
  const std::vector<std::string> devices = split_list(options.devices);
  return options.topology.empty() ? Topology::discover(devices)
                                  : Topology::load(options.topology, devices);
}

}  // namespace

NodeOptions with_defaults(NodeOptions options) {
  fill_from_environment(options);
  options.timeout = positive("timeout", options.timeout.value_or(30s));
  options.lease = positive("lease", options.lease.value_or(10s));
  return options;
}

Settings::Settings(NodeOptions given) : options(with_defaults(std::move(given))) {
  const std::uint64_t incarnation = random_id();
  if (options.name.empty()) options.name = fmt::format("node-{:012x}", incarnation >> 16U);
  check_name("node", options.name);
  if (options.metadata.size() > limits::metadata_size) {
    throw make_error(errc::too_large, "metadata of {} bytes is past the limit of {}",
                     options.metadata.size(), limits::metadata_size);
  }
  if (options.gid_index.value_or(0) < 0)
    throw Error(errc::invalid_argument, "the GID index cannot be negative");
  engine = {.path = options.path.value_or(Path::automatic),
            .timeout = *options.timeout,
            .rails = {},
            .gid_index = options.gid_index,
            .executor = options.executor};

  Transports transports = Transports::parse(options.transports);
  require_descriptors(2 * descriptors_per_rail, "cannot start a node");
  std::vector<ucp::Resource> resources = ucp::refresh_resources();
  honour_ucx_tls(environment("UCX_TLS"), transports, resources);
  const Topology topology = find_topology(options);
  const RailWishes wishes{
      .named = !options.devices.empty() || !options.topology.empty(),
      .one_host = options.rendezvous.empty() || lower_case(options.rendezvous).starts_with("mem:"),
      .direct = engine.path == Path::direct};
  RailPlans plans = plan_rails(transports, topology, wishes, resources);
  if (!plans.warning.empty()) log::warn("{}", plans.warning);
  engine.rails = std::move(plans.rails);
  for (const RailPlan& rail : engine.rails) {
    log::info("node {} opens a {} rail on {}", quote(options.name), rail.transport, rail.device);
    if (!rail.interface.empty() && std::ranges::count(interfaces, rail.interface) == 0)
      interfaces.push_back(rail.interface);
  }

  self.peer = describe_process(options.name, incarnation, options.metadata);
  self.place = current_place();
  self.wire_version = wire_version;
  self.ucx_version = ucp::version();
  if (transports.self) self.local_transports.emplace_back("self");
  if (transports.shm) self.local_transports.emplace_back("shm");
  for (const auto& [location, choice] : topology.matrix())
    self.matrix[location] = {choice.preferred, choice.others};
}

}  // namespace farpoint::detail
