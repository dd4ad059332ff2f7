#include "topology/thread_places.hpp"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/system.hpp"
#include "topology/sysfs.hpp"

namespace farpoint::topology {

std::vector<ThreadPlace> place_threads(unsigned threads, std::vector<NicCpus> nics,
                                       const Cpus& allowed) {
  std::vector<ThreadPlace> places(threads);
  if (nics.empty() || threads == 0) return places;
  std::ranges::stable_sort(nics, [](const auto& a, const auto& b) { return a.cpus < b.cpus; });
  const std::size_t pairs = std::max<std::size_t>(threads, nics.size());
  for (std::size_t i = 0; i < pairs; ++i) {
    ThreadPlace& place = places[i * threads / pairs];
    const NicCpus& nic = nics[i * nics.size() / pairs];
    place.nics.push_back(nic.name);
    std::ranges::set_intersection(nic.cpus, allowed, std::inserter(place.cpus, place.cpus.end()));
  }
  const std::vector<ThreadPlace> wanted = places;
  for (ThreadPlace& place : places) {
    const auto rivals = std::ranges::count(wanted, place.cpus, &ThreadPlace::cpus);
    if (place.cpus == allowed || std::ssize(place.cpus) < rivals) place.cpus.clear();
  }
  return places;
}

// This reads the file that hwloc would, because loading a whole topology is slow.
Cpus cpus_near(const std::string& sysfs, const std::string& rdma_device,
               const std::string& interface) {
  std::string card = rdma_device.empty() ? "" : card_of(sysfs + "/class/infiniband/" + rdma_device);
  if (card.empty() && !interface.empty()) card = interface_card(sysfs, interface);
  if (card.empty()) return {};
  const std::string list = read_attribute(sysfs + "/bus/pci/devices/" + card + "/local_cpulist");
  const Owned<hwloc_bitmap_s, hwloc_bitmap_free> bitmap(hwloc_bitmap_alloc());
  Cpus cpus;
  if (!bitmap || hwloc_bitmap_list_sscanf(bitmap.get(), list.c_str()) != 0) return cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (hwloc_bitmap_isset(bitmap.get(), cpu) != 0) cpus.insert(cpu);
  }
  return cpus;
}

Cpus allowed_cpus() {
  cpu_set_t set{};
  Cpus cpus;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.insert(cpu);
  }
  return cpus;
}

void bind_thread(const Cpus& cpus) {
  cpu_set_t set{};
  for (const unsigned cpu : cpus) CPU_SET(cpu, &set);
  if (!cpus.empty() && sched_setaffinity(0, sizeof set, &set) != 0)
    log::info("{}", system_error("cannot place a progress thread near its NIC").what());
}

}  // namespace farpoint::topology
