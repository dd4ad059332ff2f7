#include "transfer/rail/link_plan.hpp"

#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "transfer/rail/rail_plan.hpp"
#include "ucp/compat/rails.hpp"

namespace farpoint::detail {
namespace {

constexpr std::size_t max_pairs_per_family = 64;

bool accepts(const NodeInfo& node, std::string_view transport) {
  return std::ranges::count(node.local_transports, transport) != 0;
}

std::vector<const RailInfo*> rails_of(const NodeInfo& node, std::string_view family,
                                      bool with_loopback) {
  std::vector<const RailInfo*> rails;
  for (const RailInfo& rail : node.rails) {
    if (rail.transport == family && (with_loopback || rail.device != "lo")) rails.push_back(&rail);
  }
  return rails;
}

std::string describe_transports(const NodeInfo& node) {
  std::vector<std::string> items = node.local_transports;
  if (node.tcp) items.emplace_back("tcp");
  for (const RailInfo& rail : node.rails) {
    if (is_rdma(rail.transport))
      items.push_back(fmt::format("{} on {}", rail.transport, rail.device));
  }
  return quote(join(items));
}

bool prefers(const NodeInfo& node, const std::string& location, const std::string& device) {
  auto choice = node.matrix.find(location);
  if (choice == node.matrix.end()) choice = node.matrix.find("*");
  return choice == node.matrix.end() || std::ranges::count(choice->second.preferred, device) != 0;
}

/// Returns an error if an endpoint between the two rails would fail, or make UCX crash.
std::optional<Error> incompatibility(const NodeInfo& self, const NodeInfo& peer,
                                     const RailPair& pair) {
  const bool within_host = pair.local.transport == "shm" || pair.local.device == "lo";
  if (within_host && !ucp::compat::same_internal_formats(self.ucx_version, peer.ucx_version)) {
    return make_error(
        errc::incompatible_peer,
        "it has UCX {} and this node {} has {}, and different versions cannot meet "
        "over UCX's shared memory or loopback; use one version, or a network interface on both",
        quote(peer.ucx_version), quote(self.peer.name), quote(self.ucx_version));
  }
  if (pair.local.listener_host.empty() != pair.remote.listener_host.empty()) {
    return make_error(errc::incompatible_peer,
                      "only one of {} here and {} there can use RDMA-CM; give both or neither an "
                      "IP address",
                      pair.local.device, quote(pair.remote.device));
  }
  if (pair.local.tcp_tx_segment == pair.remote.tcp_tx_segment &&
      pair.local.tcp_rx_segment == pair.remote.tcp_rx_segment)
    return std::nullopt;
  return make_error(
      errc::incompatible_peer,
      "its TCP segment sizes are tx {} and rx {}, and those of this node {} are tx {} and rx {}; "
      "give UCX_TCP_TX_SEG_SIZE and UCX_TCP_RX_SEG_SIZE the same values on both",
      pair.remote.tcp_tx_segment, pair.remote.tcp_rx_segment, quote(self.peer.name),
      pair.local.tcp_tx_segment, pair.local.tcp_rx_segment);
}

}  // namespace

bool same_network(const Place& a, const Place& b) {
  return a.boot_id == b.boot_id && a.network_namespace == b.network_namespace;
}

LinkPlan plan_link(const NodeInfo& self, const NodeInfo& peer) {
  if (self.wire_version != peer.wire_version) {
    throw make_error(errc::incompatible_peer,
                     "it speaks wire version {} and this node {} speaks {}; run the same Farpoint "
                     "release on both",
                     peer.wire_version, quote(self.peer.name), self.wire_version);
  }
  LinkPlan plan;
  const bool same_host = self.place.boot_id == peer.place.boot_id;
  const bool one_network = same_network(self.place, peer.place);
  plan.tcp = self.tcp && peer.tcp;
  const bool both_shm = accepts(self, "shm") && accepts(peer, "shm");
  if (self.peer.incarnation == peer.peer.incarnation && accepts(self, "self")) {
    plan.local_transport = "self";
  } else if (both_shm && one_network) {
    plan.local_transport = "shm";
  } else if (both_shm && same_host) {
    plan.why_not_local = "it is in another network namespace";
  }

  for (const std::string_view family : {"shm", "rc", "dc", "srd", "ugni", "ud", "tcp"}) {
    // UCX's shared memory finds its peer by process id, so both must share a PID namespace.
    if (family == "shm" && (plan.local_transport.empty() || self.place != peer.place)) continue;
    const auto locals = rails_of(self, family, one_network);
    const auto remotes = rails_of(peer, family, one_network);
    for (std::size_t n = 0; n < std::min(locals.size() * remotes.size(), max_pairs_per_family);
         ++n) {
      const std::size_t i = n % locals.size();
      const RailPair pair{*locals[i], *remotes[(i + n / locals.size()) % remotes.size()]};
      if (auto why = incompatibility(self, peer, pair)) {
        plan.incompatibility = std::move(why);
      } else {
        plan.pairs.push_back(pair);
        plan.rdma |= is_rdma(family);
      }
    }
  }
  if (!plan.local_transport.empty() || plan.tcp || plan.rdma) return plan;
  if (plan.incompatibility) throw Error(*plan.incompatibility);
  throw make_error(errc::unreachable,
                   "no transport joins the two: it offers {} and this node {}{}; check "
                   "`transports`, `devices` and `encrypt` on both",
                   describe_transports(peer), describe_transports(self),
                   one_network ? "" : ", and they share no network namespace");
}

std::vector<std::size_t> choose_pairs(std::span<const RailPair* const> pairs, const NodeInfo& self,
                                      const std::string& local_location, const NodeInfo& peer,
                                      const std::string& remote_location) {
  std::vector<int> scores;
  for (const RailPair* pair : pairs) {
    scores.push_back(static_cast<int>(prefers(self, local_location, pair->local.device)) +
                     static_cast<int>(prefers(peer, remote_location, pair->remote.device)));
  }
  std::vector<std::size_t> chosen;
  const int best = scores.empty() ? 0 : std::ranges::max(scores);
  std::set<std::uint32_t> locals;
  std::set<std::uint32_t> remotes;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const RailPair& pair = *pairs[i];
    if (scores[i] != best || locals.contains(pair.local.id) || remotes.contains(pair.remote.id))
      continue;
    locals.insert(pair.local.id);
    remotes.insert(pair.remote.id);
    chosen.push_back(i);
  }
  return chosen;
}

bool is_device_location(std::string_view location) {
  return location.starts_with("cuda:") || location.starts_with("rocm:");
}

PathChoice choose_path(Path forced, const NodeInfo& owner, const SegmentInfo& segment,
                       std::string_view transport) {
  const bool local = transport == "self" || transport == "shm";
  const bool cuda = segment.location.starts_with("cuda:");
  const bool device = is_device_location(segment.location) && !cuda;
  const bool mappable = local && (segment.arena_offset != 0 || segment.cuda_ipc);
  const bool keyed = std::ranges::any_of(segment.keys, [&](const RailKey& key) {
    const auto rail = std::ranges::find(owner.rails, key.rail, &RailInfo::id);
    return rail != owner.rails.end() && rail->transport == transport;
  });
  if (forced == Path::mapped && !mappable) {
    throw make_error(
        errc::unsupported, "the path mapped was forced, but {}; use the path auto",
        local
            ? "only host memory from `allocate`, and GPU memory that CUDA can share, can be mapped"
            : fmt::format("the link runs over {}", transport));
  }
  if (forced == Path::carried && device) {
    throw Error(errc::unsupported,
                "the path carried was forced, but it cannot reach ROCm memory; use the path auto");
  }
  if (segment.file)
    return {Path::carried, "the segment is a file, and only its owner can tell if that has shrunk"};
  // UCX would only emulate `direct` for CUDA memory without a NIC, so even forcing it has no
  // effect.
  if (cuda && forced != Path::carried) {
    if (mappable) return {Path::mapped, "the segment is on a GPU of this host"};
    if (does_rma(transport) && keyed) return {Path::direct, "the NIC does RMA to the GPU"};
    return {Path::carried,
            local ? "CUDA IPC is off, or cannot share managed, pooled or virtual memory"
            : does_rma(transport)
                ? "the owner's NIC cannot reach its GPU; it needs UCX 1.16 or later with CUDA "
                  "support, and nvidia-peermem or dma-buf"
                : "no NIC does RMA on this transport"};
  }
  if (forced != Path::automatic) return {forced, "the path was forced"};
  if (mappable) return {Path::mapped, "the segment is in shared memory on this host"};
  if (device) return {Path::direct, "the segment is in device memory"};
  if (does_rma(transport)) {
    if (keyed) return {Path::direct, "the NIC does RMA"};
    return {Path::carried, "UCX cannot register read-only pages with its NIC"};
  }
  return {Path::carried,
          local ? "the owner's own memory cannot be mapped" : "no NIC does RMA on this transport"};
}

}  // namespace farpoint::detail
