#include "diagnosis.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::tools {
namespace {

// This is twice a container's default. UCX uses about 10 MiB for each worker.
constexpr std::uint64_t enough_shm = std::uint64_t{128} << 20U;
// A link has a socket for each pair of NICs, so hundreds of peers can exhaust the usual 1,024.
constexpr std::uint64_t enough_files = 4096;

void diagnose_port(const MachineFacts& facts, const MachineFacts::NicPort& port,
                   std::vector<Problem>& found) {
  const std::string name = fmt::format("{}:{}", port.device, port.number);
  if (!port.active) {
    found.push_back(
        {fmt::format("port {} is down", name),
         "check its cable and switch; for RoCE bring its interface up with `ip link set`, and "
         "for InfiniBand see that a subnet manager runs"});
  } else if (port.gids.empty()) {
    found.push_back({fmt::format("port {} has no GID", name), "give its interface an IP address"});
  } else if (facts.ucx_has_verbs &&
             std::ranges::count(facts.resources, name, &ucp::Resource::device) == 0) {
    found.push_back(
        {fmt::format("port {} is up, but UCX cannot open it", name),
         "install its verbs provider (ibverbs-providers in Debian), and let this user or "
         "container open /dev/infiniband"});
  }
}

}  // namespace

std::vector<Problem> diagnose(const MachineFacts& facts) {
  std::vector<Problem> found;
  const bool rdma = !facts.ports.empty();
  if (!facts.ucx_has_verbs) {
    found.push_back(
        {fmt::format("this UCX has no verbs support, so {}",
                     rdma ? "the RDMA devices here go unused" : "it could use no RDMA device"),
         "install a UCX built with --with-verbs, and libibverbs"});
  }
  if (rdma && facts.locked_memory) {
    found.push_back(
        {fmt::format("locked memory is limited to {}, and all that a NIC reaches is locked",
                     format_size(*facts.locked_memory)),
         "run `ulimit -l unlimited`, after setting memlock in /etc/security/limits.conf; a "
         "service needs LimitMEMLOCK=infinity, and a container IPC_LOCK"});
  }
  for (const MachineFacts::NicPort& port : facts.ports) diagnose_port(facts, port, found);
  for (const std::string& name : facts.unavailable_devices) {
    found.push_back(
        {fmt::format("UCX_NET_DEVICES names {}, which is absent, down or without an address", name),
         "correct the variable; `farpoint topo` shows the NICs that a node uses"});
  }
  if (facts.free_shm < enough_shm) {
    found.push_back(
        {fmt::format("/dev/shm has {} free, which UCX's shared memory may outgrow; "
                     "segments and links do not use it",
                     format_size(facts.free_shm)),
         "run `mount -o remount,size=1G /dev/shm`; give Docker --shm-size=1g, and a pod an "
         "emptyDir with medium Memory"});
  }
  if (facts.open_files.value_or(enough_files) < enough_files) {
    found.push_back({fmt::format("open files are limited to {}, and each peer takes one or more",
                                 *facts.open_files),
                     "for hundreds of peers, raise `ulimit -n`"});
  }
  return found;
}

}  // namespace farpoint::tools
