#include "node/settings.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "device/driver.hpp"
#include "farpoint/transfer/limits.hpp"
#include "membership/directory.hpp"
#include "membership/names.hpp"
#include "rendezvous/backends.hpp"
#include "topology/device_list.hpp"
#include "transfer/rail/gpu_location.hpp"
#include "ucp/compat/rails.hpp"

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

unsigned checked_threads(std::optional<unsigned> threads) {
  constexpr unsigned max_threads = 64;
  if (!threads || *threads < 1 || *threads > max_threads)
    throw make_error(errc::invalid_argument, "the number of threads must be from 1 to {}",
                     max_threads);
  return *threads;
}

bool parse_switch(std::string_view text) {
  const std::string word = join(split_list(lower_case(text)));
  for (const char* yes : {"1", "y", "yes", "on", "true"}) {
    if (word == yes) return true;
  }
  for (const char* no : {"0", "n", "no", "off", "false"}) {
    if (word == no) return false;
  }
  throw Error(errc::invalid_argument, "write 1, yes, on or true, or else 0, no, off or false");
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
  fill(options.listen, "FARPOINT_LISTEN",
       [](std::string_view text) { ListenPlan::parse(text, "", true); });
  fill(options.advertise, "FARPOINT_ADVERTISE",
       [](std::string_view text) { ListenPlan::parse("", text, true); });
  if (!options.encrypt) {
    read_variable("FARPOINT_ENCRYPT",
                  [&](const std::string& value) { options.encrypt = parse_switch(value); });
  }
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
  if (!options.threads) {
    read_variable("FARPOINT_THREADS", [&](const std::string& value) {
      options.threads = checked_threads(parse_integer<unsigned>(value));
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

RailWishes rail_wishes(const NodeOptions& options) {
  constexpr unsigned max_lanes = 8;
  RailWishes wishes{.timeout = *options.timeout, .devices = split_list(options.devices)};
  // After a `^`, the names are those to leave out.
  if (!topology::DeviceList(wishes.devices).names_devices()) wishes.devices.clear();
  // UCX checks this variable's value, which may also be `auto`.
  if (const auto paths = parse_integer<unsigned>(environment("UCX_IB_NUM_PATHS")))
    wishes.lanes = std::clamp(*paths, 1U, max_lanes);
  return wishes;
}

Topology find_topology(const std::string& file, const std::string& devices) {
  return file.empty() ? Topology::discover(split_list(devices))
                      : Topology::load(file, split_list(devices));
}

/// Sums up the host's addresses, so that the slow look at its topology is repeated only if need be.
std::string network_state() {
  std::string state;
  for (const InterfaceAddress& each : interface_addresses()) {
    if (!each.address.link_local())
      state += fmt::format("{} {} {};", each.interface, each.flags, each.address.host());
  }
  return state;
}

/// A node with RDMA places its threads by its rails, and any other by its interfaces.
std::vector<topology::ThreadPlace> plan_threads(unsigned threads, const Engine::Settings& engine) {
  if (threads == 1) return {};
  std::vector<topology::NicCpus> nics;
  for (const RailPlan& rail : engine.rails) {
    if (std::ranges::count(nics, rail.device, &topology::NicCpus::name) == 0)
      nics.push_back(
          {rail.device, topology::cpus_near("/sys", rail.device.substr(0, rail.device.find(':')),
                                            rail.interface)});
  }
  for (const std::string& interface : engine.interfaces) {
    if (engine.rails.empty() && interface != "lo")
      nics.push_back({interface, topology::cpus_near("/sys", "", interface)});
  }
  return topology::place_threads(threads, std::move(nics), topology::allowed_cpus());
}

/// Encryption never falls back to clear text, and neither a NIC nor UCX can provide it.
void rule_out_clear_text(Transports& transports, Path path) {
  if (!transports.rdma.empty()) {
    throw make_error(errc::invalid_argument,
                     "`encrypt` rules out the transport {}, since a NIC moves the bytes in clear "
                     "text; use tcp",
                     transports.rdma.front());
  }
  if (path == Path::direct && !transports.shm && !transports.self) {
    throw Error(errc::invalid_argument,
                "`encrypt` rules out the path direct over tcp, since UCX moves the bytes in clear "
                "text; use the path auto");
  }
  transports.chosen = true;
}

}  // namespace

NodeOptions with_defaults(NodeOptions options) {
  fill_from_environment(options);
  options.timeout = positive("timeout", options.timeout.value_or(30s));
  options.lease = positive("lease", options.lease.value_or(10s));
  options.threads = checked_threads(options.threads.value_or(1));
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
            .executor = options.executor,
            .token = options.token,
            .encrypt = options.encrypt.value_or(false)};
  has_store = !rendezvous::means_no_store(options.rendezvous);

  Transports transports = Transports::parse(options.transports);
  require_descriptors(2 * descriptors_per_rail, "cannot start a node");
  std::vector<ucp::Resource> resources = ucp::refresh_resources();
  ucp::compat::drop_unfinished_transports(resources);
  honour_ucx_tls(environment("UCX_TLS"), transports, resources);
  engine.cuda_ipc = transports.cuda_ipc;
  if (engine.encrypt) rule_out_clear_text(transports, engine.path);
  const std::string network = network_state();
  const Topology topology = find_topology(options.topology, options.devices);
  RailPlans plans = plan_rails(transports, topology, resources, rail_wishes(options));
  if (!plans.warning.empty()) log::warn("{}", plans.warning);
  engine.rails = std::move(plans.rails);
  for (const RailPlan& rail : engine.rails)
    log::info("node {} opens a {} rail on {}", quote(options.name), rail.transport, rail.device);

  const InterfaceWishes wishes{
      .named = !options.topology.empty() ||
               topology::DeviceList(split_list(options.devices)).names_devices(),
      .one_host =
          options.advertise.empty() &&
          (options.rendezvous.empty() || lower_case(options.rendezvous).starts_with("mem:"))};
  ListenPlan listen = ListenPlan::parse(options.listen, options.advertise, wishes.named);
  if (transports.tcp || std::ranges::any_of(engine.rails, is_rdma, &RailPlan::transport)) {
    engine.interfaces = plan_interfaces(topology, wishes);
    const bool on_loopback = engine.interfaces == std::vector<std::string>{"lo"};
    const bool fixed = on_loopback && !listen.everywhere && listen.hosts.empty() &&
                       (wishes.one_host || options.devices == "lo");
    engine.listen = std::move(listen);
    if (!fixed) {
      engine.find_interfaces = [file = options.topology, devices = options.devices, wishes,
                                seen = network, found = engine.interfaces]() mutable {
        if (std::string now = network_state(); now != seen) {
          found = plan_interfaces(find_topology(file, devices), wishes);
          seen = std::move(now);
        }
        return found;
      };
    }
  } else if (!options.listen.empty() || !options.advertise.empty()) {
    throw Error(errc::invalid_argument,
                "`listen` and `advertise` need a network transport; add tcp to `transports`");
  }

  engine.threads = plan_threads(*options.threads, engine);

  self.threads = *options.threads;
  self.peer = describe_process(options.name, incarnation, options.metadata);
  self.place = current_place();
  self.key = make_key();
  self.tcp = transports.tcp;
  self.wire_version = wire_version;
  self.ucx_version = ucp::version();
  if (transports.self) self.local_transports.emplace_back("self");
  if (transports.shm) self.local_transports.emplace_back("shm");
  self.matrix = published_matrix(topology, device::bus_ids());
}

}  // namespace farpoint::detail
