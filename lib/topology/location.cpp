// This uses system calls directly, because hwloc's versions need a topology that is slow to load.

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "topology/machine.hpp"
#include "topology/sysfs.hpp"

namespace farpoint {
namespace {

std::uintptr_t page_of(const void* address) {
  const auto value = reinterpret_cast<std::uintptr_t>(address);
  return value - value % static_cast<std::uintptr_t>(getpagesize());
}

std::vector<std::string> cpu_locations() {
  std::vector<std::string> locations;
  for (const std::string& entry : topology::list_directory("/sys/devices/system/node")) {
    if (entry.starts_with("node")) locations.push_back("cpu:" + entry.substr(4));
  }
  if (locations.empty()) locations.emplace_back("cpu:0");  // The kernel has no NUMA support.
  return locations;
}

}  // namespace

std::optional<unsigned> topology::location_index(std::string_view location, std::string_view kind) {
  if (!location.starts_with(kind) || !location.substr(kind.size()).starts_with(':')) return {};
  return parse_integer<unsigned>(location.substr(kind.size() + 1));
}

std::optional<std::string> topology::parse_pci_address(std::string_view text) {
  const std::vector<std::string> parts = split(text, ':');
  if (parts.size() != 3) return std::nullopt;
  const std::vector<std::string> slot = split(parts[2], '.');
  if (slot.size() != 2) return std::nullopt;
  const auto domain = parse_integer<std::uint32_t>(parts[0], 16);
  const auto bus = parse_integer<std::uint8_t>(parts[1], 16);
  const auto device = parse_integer<std::uint8_t>(slot[0], 16);
  const auto function = parse_integer<std::uint8_t>(slot[1], 16);
  if (!domain || !bus || !device || !function) return std::nullopt;
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", *domain, *bus, *device, *function);
}

std::string location_of(const void* address) {
  // Without target nodes, move_pages only reports, and unlike get_mempolicy faults nothing in.
  std::uintptr_t page = page_of(address);
  int node = -1;
  if (syscall(SYS_move_pages, 0, 1UL, &page, nullptr, &node, 0) != 0 || node < 0) return "*";
  return fmt::format("cpu:{}", node);
}

void bind_memory(void* address, std::size_t size, std::string_view location) {
  const std::optional<unsigned> node = topology::location_index(location, "cpu");
  if (!node) {
    throw make_error(errc::invalid_argument, "cannot place host memory at {}; write it like cpu:0",
                     quote(location));
  }
  const std::vector<std::string> present = cpu_locations();
  if (std::ranges::count(present, fmt::format("cpu:{}", *node)) == 0) {
    throw make_error(errc::not_found, "this machine has no location {}; it has {}", location,
                     join(present));
  }
  // Containers often forbid mbind, and with one NUMA node it is not needed.
  if (present.size() == 1 || size == 0) return;

  constexpr unsigned bits = sizeof(unsigned long) * CHAR_BIT;
  std::vector<unsigned long> mask(*node / bits + 1);
  mask.back() = 1UL << (*node % bits);
  const std::uintptr_t start = page_of(address);
  const std::size_t length = reinterpret_cast<std::uintptr_t>(address) + size - start;
  if (syscall(SYS_mbind, start, length, MPOL_BIND, mask.data(), mask.size() * bits + 1,
              MPOL_MF_MOVE) != 0) {
    const int number = errno;
    throw system_error(fmt::format("cannot place memory at {} (mbind)", location), number);
  }
}

}  // namespace farpoint
