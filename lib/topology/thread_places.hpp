#pragma once

// Decides which NICs each of a node's progress threads serves, and on which CPUs it runs.

#include <set>
#include <string>
#include <vector>

namespace farpoint::topology {

using Cpus = std::set<unsigned>;

struct NicCpus {
  std::string name;
  Cpus cpus{};  // Those that are nearest to it. It is empty if that is unknown.
};

struct ThreadPlace {
  std::vector<std::string> nics;
  Cpus cpus;  // Empty if the thread stays wherever the process may run.

  bool operator==(const ThreadPlace&) const = default;
};

/// Shares the NICs out evenly. NICs that have to share a thread are neighbours if possible. A
/// thread gets the allowed CPUs near its NICs, unless those are fewer than the threads that want
/// them.
std::vector<ThreadPlace> place_threads(unsigned threads, std::vector<NicCpus> nics,
                                       const Cpus& allowed);

/// Returns the CPUs near the card of an RDMA device or, if it has none, of the interface.
Cpus cpus_near(const std::string& sysfs, const std::string& rdma_device,
               const std::string& interface);
/// Returns the CPUs on which the calling thread may run.
Cpus allowed_cpus();
/// Keeps the calling thread on these CPUs, if there are any and the system allows it.
void bind_thread(const Cpus& cpus);

}  // namespace farpoint::topology
