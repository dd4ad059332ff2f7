#include "ucp/compat/workarounds.hpp"

#include <dlfcn.h>
#include <ucs/debug/debug.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <mutex>
#include <sstream>

#include "base/text.hpp"
#include "ucp/compat/imports.hpp"
#include "ucp/compat/rails.hpp"
#include "ucp/compat/version.hpp"
#include "ucp/printed.hpp"

namespace farpoint::ucp::compat {
namespace {

std::atomic<unsigned> failed_accepts = 0;

void restore_handler(int signal) {
  struct sigaction current {};
  sigaction(signal, nullptr, &current);
  Dl_info owner{};
  const bool from_ucx = dladdr(reinterpret_cast<void*>(current.sa_handler), &owner) != 0 &&
                        std::string_view(owner.dli_fname).find("/libucs.") != std::string::npos;
  // UCX must forget the signal even if the program has replaced its handler, or it resets it at
  // exit.
  ucs_debug_disable_signal(signal);
  if (!from_ucx) sigaction(signal, &current, nullptr);
}

// Only 1.20.0 has the last parameter.
int (*ucx_has_route)(int interface, const sockaddr* peer, int allow_gateway) = nullptr;

// UCX has checked by now that the peer of a loopback interface is in the same network namespace.
int has_route(int interface, const sockaddr* peer, int allow_gateway) {
  constexpr int loopback = 1;  // Linux gives `lo` this index in every namespace.
  return interface == loopback ? 1 : ucx_has_route(interface, peer, allow_gateway);
}

void redirect_route_check() {
  for (const char* name : {"ucs_netlink_is_best_route", "ucs_netlink_route_exists"}) {
    if (find_symbol(name, ucx_has_route) && redirect_import("libuct.so", name, has_route)) return;
  }
}

}  // namespace

void keep_context_until_exit(ucp_context_h context) {
  // The list keeps the contexts reachable, so that a leak checker does not report them.
  static std::atomic<void*> last = nullptr;
  auto* const kept = new std::pair<ucp_context_h, void*>(context, nullptr);
  kept->second = last.exchange(kept);
}

void restore_signal_handlers() {
  if (!std::getenv("UCX_DEBUG_SIGNO")) restore_handler(SIGHUP);
  if (std::getenv("UCX_HANDLE_ERRORS") || std::getenv("UCX_ERROR_SIGNALS")) return;
  for (const int signal : {SIGILL, SIGSEGV, SIGBUS, SIGFPE}) restore_handler(signal);
}

bool uses_new_protocols(const ucp_config_t& config) {
  const auto print = [&](FILE* out) {
    ucp_config_print(&config, out, "", UCS_CONFIG_PRINT_CONFIG);
  };
  return detail::printed(print).find("UCX_PROTO_ENABLE=n") == std::string::npos;
}

void allow_tcp_on_loopback() {
  static std::once_flag once;
  if (!older_than(20) && older_than(21)) std::call_once(once, redirect_route_check);
}

std::set<std::string> transports_of(ucp_context_h context) {
  std::set<std::string> names;
  std::istringstream lines(
      detail::printed([&](FILE* out) { ucp_context_print_info(context, out); }));
  // The lines look like "#      resource 0  :  md 0  dev 0  flags -- tcp/lo".
  for (std::string line; std::getline(lines, line);) {
    const std::size_t slash = line.find('/');
    if (line.find(" resource ") == std::string::npos || slash == std::string::npos) continue;
    const std::size_t start = line.rfind(' ', slash) + 1;
    names.insert(line.substr(start, slash - start));
  }
  return names;
}

int safe_address_family(ucp_context_h context, std::string_view tcp_af_prio) {
  if (!transports_of(context).contains("tcp")) return AF_UNSPEC;
  return tcp_af_prio == "inet6" ? AF_INET6 : AF_INET;
}

bool can_connect_from(const IpAddress& local) {
  const std::string host = local.host();
  const auto has_it = [&](const InterfaceAddress& each) { return each.address.host() == host; };
  return host == "0.0.0.0" || host == "::" || std::ranges::any_of(interface_addresses(), has_it);
}

std::optional<std::string> missing_device(ucp_context_h context, ucp_conn_request_h request) {
  // This is how a request starts in those versions.
  struct RequestStart {
    std::array<void*, 3> handles;
    std::uint8_t manager;
    char device;
  };
  using Transports = std::array<std::uint64_t, 2>;
  void (*transports_on)(ucp_context_h, const char* device, Transports*) = nullptr;
  if (!older_than(17) || !find_symbol("ucp_context_dev_tl_bitmap", transports_on))
    return std::nullopt;
  const char* const device =
      reinterpret_cast<const char*>(request) + offsetof(RequestStart, device);
  Transports found{};
  transports_on(context, device, &found);
  return found == Transports{} ? std::optional<std::string>(device) : std::nullopt;
}

std::span<std::byte> whole_huge_pages(std::span<std::byte> bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(bytes.data());
  std::uintptr_t begin = first;
  std::uintptr_t end = first + bytes.size();
  std::uintptr_t low = 0;
  std::uintptr_t high = 0;
  std::ifstream mappings("/proc/self/smaps");
  for (std::string line; low < end && std::getline(mappings, line);) {
    const std::string word = line.substr(0, line.find(' '));
    if (const std::vector<std::string> range = split(word, '-'); range.size() == 2) {
      low = parse_integer<std::uintptr_t>(range[0], 16).value_or(0);
      high = parse_integer<std::uintptr_t>(range[1], 16).value_or(0);
    }
    if (word != "KernelPageSize:") continue;
    const std::uintptr_t page = std::stoull(line.substr(word.size())) * 1024;
    if (page <= static_cast<std::uintptr_t>(getpagesize())) continue;
    if (low <= begin && begin < high) begin -= begin % page;
    if (low < end && end <= high) end += (page - end % page) % page;
  }
  return {bytes.data() - (first - begin), end - begin};
}

void inspect_log_line(std::string_view line) {
  if (line.starts_with("accept() failed")) ++failed_accepts;
}

unsigned failed_tcp_accepts() { return failed_accepts; }

void add_workaround_settings(Config& defaults, std::string_view family, std::string_view device) {
  // On 1.22 a fence is otherwise a blocking flush of the whole worker. 1.13 lacks this setting.
  defaults["FENCE_MODE"] = "weak";
  // Handling one socket's event can close another, and 1.13 aborts if that one's event is next.
  if (family == "tcp") defaults["TCP_MAX_POLL"] = "1";
  // Otherwise 1.22 puts a field into its connection request that 1.13 neither writes nor reads. A
  // rail has one device, so it loses nothing.
  if (family == "tcp") defaults["CM_USE_ALL_DEVICES"] = "n";
  // The kernel misses an ARP reply that comes at once, and looks again only at this timeout.
  if (family == "rc") defaults["RDMA_CM_TIMEOUT"] = "2s";
  // UCX 1.13 otherwise drops the ud packets that Soft-RoCE delivers.
  if (device.starts_with("rxe")) defaults["UD_VERBS_ETH_DGID_CHECK"] = "n";
}

void allow_gid_index(Config& overrides) {
  if (!older_than(18)) overrides["IB_ROCE_SUBNETS"] = "all";
}

void drop_unfinished_transports(std::vector<Resource>& resources) {
  if (older_than(20))
    std::erase_if(resources, [](const Resource& each) { return each.transport == "srd"; });
}

std::vector<std::byte> unpaired_address(std::span<const std::byte> address) {
  std::vector<std::byte> other(address.begin(), address.end());
  // In the default format, a byte with version 0 is followed by the worker's random 64-bit id.
  if (other.size() > 8 && (other[0] & std::byte{0x0f}) == std::byte{0}) other[1] ^= std::byte{0xff};
  return other;
}

}  // namespace farpoint::ucp::compat
