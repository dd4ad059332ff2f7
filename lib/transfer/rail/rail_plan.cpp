#include "transfer/rail/rail_plan.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ucp/compat/rails.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

struct VerbsKind {
  std::string_view family;
  std::string_view exact;
  std::string_view ucx;
};

// The fastest comes first.
constexpr std::array<VerbsKind, 6> verbs{{{"rc", "rc_x", "rc_mlx5"},
                                          {"rc", "rc_v", "rc_verbs"},
                                          {"dc", "dc_x", "dc_mlx5"},
                                          {"srd", "srd", "srd"},
                                          {"ud", "ud_x", "ud_mlx5"},
                                          {"ud", "ud_v", "ud_verbs"}}};

using Resources = std::vector<ucp::Resource>;

bool offered(const Resources& resources, std::string_view transport, const std::string& device) {
  return std::ranges::count(resources, ucp::Resource{std::string(transport), device}) != 0;
}

bool offered(const Resources& resources, std::string_view transport) {
  return std::ranges::count(resources, transport, &ucp::Resource::transport) != 0;
}

// UCX too makes two connections from this speed on, since one queue pair does not fill the port.
constexpr double two_lanes_from_gbps = 400;

// Soft-RoCE takes 7 retries as unlimited.
constexpr int rc_retries = 6;

/// Returns how long a NIC waits before it sends a packet again, so that its attempts together last
/// at least `timeout`. A NIC can wait only 4,096 ns times a power of two. A single lost packet can
/// stall a lane for this long, so it stops at 4.3 s, which is enough for the default of 30 s.
std::chrono::nanoseconds resend_interval(Duration timeout) {
  constexpr std::chrono::nanoseconds unit(4096);
  auto interval = unit * (1 << 15);
  while (interval < unit * (1 << 20) && interval * (rc_retries + 1) < timeout) interval *= 2;
  return interval;
}

std::string port_name(const std::string& device, int port) {
  return fmt::format("{}:{}", device, port);
}

// Adds a rail on each device that has `wanted`, which is a family, an exact name, or empty for the
// device's fastest transport.
void add_verbs_rails(std::vector<RailPlan>& rails, std::string_view wanted,
                     const Topology& topology, const Resources& resources,
                     const RailWishes& wishes) {
  for (const Nic& nic : topology.nics()) {
    if (nic.kind != NicKind::rdma) continue;
    const auto* const kind = std::ranges::find_if(verbs, [&](const VerbsKind& candidate) {
      return (wanted.empty() || wanted == candidate.family || wanted == candidate.exact) &&
             offered(resources, candidate.ucx, port_name(nic.name, nic.port));
    });
    if (kind == verbs.end()) continue;
    // The other transports share their queue pairs among all the endpoints of a worker.
    const bool rc = kind->family == "rc";
    const auto names_it = [&](const std::string& name) {
      return name == nic.name || name == port_name(nic.name, nic.port);
    };
    rails.push_back(
        {.transport = std::string(kind->family),
         .device = nic.name,
         .ucx_transport = std::string(kind->ucx),
         .port = nic.port,
         .interface = rc ? nic.interface : "",
         .lanes = rc ? wishes.lanes.value_or(nic.gbps >= two_lanes_from_gbps ? 2 : 1) : 1,
         .timeout = wishes.timeout,
         .device_named = std::ranges::any_of(wishes.devices, names_it),
         .transport_named = !wanted.empty()});
  }
}

std::vector<std::string> rdma_devices(const Topology& topology) {
  std::vector<std::string> names;
  for (const Nic& nic : topology.nics()) {
    if (nic.kind == NicKind::rdma) names.push_back(nic.name);
  }
  return names;
}

std::string why_no_rdma(const Topology& topology) {
  const auto devices = rdma_devices(topology);
  if (devices.empty()) return "no RDMA device with an active port is selected; see `farpoint topo`";
  return fmt::format(
      "UCX offers no such transport on {}; check `ucx_info -d`, the verbs providers and `ulimit "
      "-l`",
      join(devices));
}

/// Names the RDMA devices of which UCX lists no transport, as it does for one that it cannot open.
std::string warn_of_unopened(const Topology& topology, const Resources& resources) {
  std::vector<std::string> names;
  for (const Nic& nic : topology.nics()) {
    if (nic.kind == NicKind::rdma &&
        std::ranges::count(resources, port_name(nic.name, nic.port), &ucp::Resource::device) == 0)
      names.push_back(nic.name);
  }
  if (names.empty()) return {};
  return fmt::format("going on without {}: UCX offers no transport there; check `ucx_info -d`",
                     join(names));
}

}  // namespace

Transports Transports::parse(std::string_view text) {
  Transports result;
  const auto names = split_list(lower_case(text));
  if (names.empty() || names == std::vector<std::string>{"all"}) return result;
  result = {.chosen = true, .self = false, .shm = false, .tcp = false, .rdma = {}};
  for (const std::string& name : names) {
    const auto is_named = [&](const VerbsKind& kind) {
      return name == kind.family || name == kind.exact;
    };
    if (name == "self") {
      result.self = true;
    } else if (name == "shm") {
      result.shm = true;
    } else if (name == "tcp") {
      result.tcp = true;
    } else if (name != "ugni" && std::ranges::none_of(verbs, is_named)) {
      throw make_error(errc::invalid_argument,
                       "{} is no transport; use self, shm, tcp, rc, dc, srd, ud, ugni, rc_v, "
                       "rc_x, ud_v, ud_x or dc_x",
                       quote(name));
    } else if (std::ranges::count(result.rdma, name) == 0) {
      result.rdma.push_back(name);
    }
  }
  return result;
}

void honour_ucx_tls(std::string_view text, Transports& transports, Resources& resources) {
  const bool excluding = text.starts_with('^');
  const auto names = split_list(lower_case(text.substr(excluding ? 1 : 0)));
  if (transports.chosen || names.empty() || names.front() == "all") return;
  const auto allowed = [&](std::initializer_list<std::string_view> aliases) {
    return excluding != std::ranges::any_of(names, [&](std::string_view name) {
             return std::ranges::count(aliases, name.substr(name.starts_with('\\') ? 1 : 0)) != 0;
           });
  };
  transports.cuda_ipc = allowed({"cuda", "cuda_ipc"});
  // CUDA IPC is a part of the link in shared memory, so naming it asks for that link too.
  transports.shm =
      allowed({"sm", "shm", "mm", "posix", "sysv"}) || (transports.cuda_ipc && !excluding);
  if (!allowed({"cuda", "cuda_copy"})) {
    std::erase_if(resources,
                  [](const ucp::Resource& resource) { return resource.transport == "cuda_copy"; });
  }
  transports.self = allowed({"self"});
  transports.tcp = allowed({"tcp"});
  for (const VerbsKind& kind : verbs) {
    if (allowed({"ib", kind.family, kind.exact, kind.ucx})) continue;
    std::erase_if(resources,
                  [&](const ucp::Resource& resource) { return resource.transport == kind.ucx; });
  }
}

RailPlans plan_rails(const Transports& transports, const Topology& topology,
                     const Resources& resources, const RailWishes& wishes) {
  RailPlans plans;
  auto& rails = plans.rails;
  if (!transports.chosen) {
    add_verbs_rails(rails, "", topology, resources, wishes);
    if (rails.empty() && !rdma_devices(topology).empty()) {
      plans.warning = "falling back to tcp: " + why_no_rdma(topology);
    }
  }
  for (const std::string& wanted : transports.rdma) {
    const std::size_t before = rails.size();
    if (wanted != "ugni") {
      add_verbs_rails(rails, wanted, topology, resources, wishes);
    } else if (offered(resources, "ugni_rdma")) {
      rails.push_back({"ugni", "ugni", "ugni", 0, ""});
      rails.back().transport_named = true;
    }
    if (rails.size() == before) {
      throw make_error(errc::not_found, "the transport {} cannot be used: {}", wanted,
                       why_no_rdma(topology));
    }
  }
  if (!rails.empty()) plans.warning = warn_of_unopened(topology, resources);
  for (RailPlan& rail : rails)
    rail.cuda = does_rma(rail.transport) && offered(resources, "cuda_copy");
  // ROCm memory needs a context that can tell it from host memory, and copy it within a host.
  if (offered(resources, "rocm_copy")) rails.push_back(plan_software_rail("shm", ""));
  return plans;
}

void open_rails(const std::vector<RailPlan>& plans,
                const std::function<void(const RailPlan&)>& open) {
  std::set<std::string> opened;
  std::vector<std::pair<const RailPlan*, Error>> failures;
  for (const RailPlan& plan : plans) {
    try {
      open(plan);
      opened.insert(plan.transport);
    } catch (const Error& error) {
      if (plan.device_named) {
        throw make_error(error.code(), "the device {} cannot be used: {}", plan.device,
                         error.what());
      }
      failures.emplace_back(&plan, error);
    }
  }
  for (const auto& [plan, error] : failures) {
    if (plan->transport_named && !opened.contains(plan->transport)) {
      throw make_error(error.code(), "the transport {} cannot be used: {}: {}", plan->transport,
                       plan->device, error.what());
    }
  }
  for (const auto& [plan, error] : failures) {
    // UCX's shared memory serves only the direct path, so few nodes miss it.
    log::at(plan->transport == "shm" ? LogLevel::info : LogLevel::warn,
            "going on without the {} rail on {}: {}", plan->transport, plan->device, error.what());
  }
}

RailPlan plan_software_rail(std::string_view family, const std::string& interface) {
  if (family == "shm") return {"shm", "memory", "posix", 0, ""};
  return {"tcp", interface, "tcp", 0, interface};
}

std::vector<std::string> plan_interfaces(const Topology& topology, InterfaceWishes wishes) {
  std::vector<std::string> names;
  const auto add = [&](const std::vector<Nic>& nics, NicKind kind) {
    for (const Nic& nic : nics) {
      if (nic.kind == kind && !nic.interface.empty() &&
          std::ranges::count(names, nic.interface) == 0)
        names.push_back(nic.interface);
    }
  };
  if (wishes.named) add(topology.nics(), NicKind::ethernet);
  if (!names.empty()) return names;
  if (wishes.one_host) return {"lo"};
  // The interface of an InfiniBand port may have no address, and is then not among `interfaces`.
  if (wishes.named) add(topology.nics(), NicKind::rdma);
  std::erase_if(names, [&](const std::string& name) {
    return std::ranges::count(topology.interfaces(), name, &Nic::name) == 0;
  });
  if (names.empty()) add(topology.interfaces(), NicKind::ethernet);
  if (names.empty()) names = {"lo"};
  return names;
}

ucp::ContextOptions context_options(const RailPlan& plan, WireUp wire_up,
                                    std::optional<int> gid_index, const Resources& resources) {
  // A backslash selects exactly one transport, without the auxiliary ones that its alias adds.
  std::vector<std::string> transports{plan.transport == "ugni" ? "ugni"
                                                               : "\\" + plan.ucx_transport};
  std::vector<std::string> devices;
  std::vector<std::string_view> optional{"rocm_copy"};
  if (plan.cuda) optional.emplace_back("cuda_copy");
  if (plan.port != 0) devices.push_back(port_name(plan.device, plan.port));
  if (plan.transport == "tcp") devices.push_back(plan.interface);
  // This is the second choice, since UCX aborts the process when a ud interface's link goes down.
  if (plan.transport == "rc" && wire_up == WireUp::address) transports.emplace_back("ud_verbs:aux");
  if (plan.transport == "shm") optional.insert(optional.end(), {"self", "rocm_ipc"});
  for (const std::string_view name : optional) {
    if (offered(resources, name)) transports.emplace_back(name);
  }

  ucp::ContextOptions options;
  options.features = {
      .rma = true, .atomic32 = true, .atomic64 = true, .active_messages = true, .wakeup = true};
  options.name = "farpoint";
  options.overrides["TLS"] = join(transports, ",");
  options.overrides["NET_DEVICES"] = devices.empty() ? "all" : join(devices, ",");
  options.defaults = {{"KEEPALIVE_INTERVAL", "1s"}, {"MAX_EAGER_RAILS", "1"}};
  if (plan.transport == "rc") options.defaults["SOCKADDR_TLS_PRIORITY"] = "rdmacm";
  if (plan.transport == "tcp") {
    options.defaults.insert({{"SOCKADDR_TLS_PRIORITY", "tcp"},
                             {"RCACHE_ENABLE", "n"},
                             {"TCP_TX_SEG_SIZE", "256k"},
                             {"TCP_RX_SEG_SIZE", "256k"}});
  }
  if (plan.transport == "shm") options.defaults["MM_ERROR_HANDLING"] = "y";
  if (plan.transport == "rc" || plan.transport == "dc") {
    options.defaults["RC_TIMEOUT"] = fmt::format("{}us", resend_interval(plan.timeout) / 1us);
    options.defaults["RC_RETRY_COUNT"] = std::to_string(rc_retries);
  }
  // On one lane, the direct path counts on a NIC's writes reaching host memory in order. UCX gives
  // that up by default on some processors.
  if (plan.port != 0) options.defaults["IB_PCI_RELAXED_ORDERING"] = "no";
  ucp::compat::add_workaround_settings(options.defaults, plan.transport, plan.device);
  if (gid_index && plan.port != 0) options.overrides["IB_GID_INDEX"] = std::to_string(*gid_index);
  return options;
}

bool does_rma(std::string_view transport) {
  return transport == "rc" || transport == "dc" || transport == "srd" || transport == "ugni";
}

bool must_be_polled(const RailPlan& plan, const Resources& resources) {
  return offered(resources, "srd", port_name(plan.device, plan.port));
}

}  // namespace farpoint::detail
