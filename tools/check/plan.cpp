#include "check/plan.hpp"

#include <algorithm>
#include <numeric>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::tools::check {
namespace {

std::string gpu_or(const Host& host, std::size_t ordinal, const char* otherwise) {
  return host.gpus.empty() ? otherwise : fmt::format("cuda:{}", ordinal % host.gpus.size());
}

Way absent_way(const std::string& transport, const std::string& memory, const std::string& why) {
  Row row{memory, memory};
  row[Step::open] = {.verdict = Verdict::absent, .error = Error(errc::not_found, why)};
  return {.transport = transport, .rows = {row}};
}

/// Returns the rail of `host` that matches `other` best: its namesake, or else the one at `index`
/// among those of its family of transports.
const RdmaRail* partner_of(const RdmaRail& other, std::size_t index, const Host& host) {
  const auto family = [](const RdmaRail& rail) { return split(rail.transport, '_').front(); };
  std::vector<const RdmaRail*> alike;
  for (const RdmaRail& rail : host.rails) {
    if (family(rail) != family(other)) continue;
    if (rail.device == other.device && rail.transport == other.transport) return &rail;
    alike.push_back(&rail);
  }
  return alike.empty() ? nullptr : alike[index % alike.size()];
}

class Planner {
 public:
  Planner(const Host& local, const Host& remote, Path forced)
      : local_(local),
        remote_(remote),
        forced_(forced),
        one_host_(local.place == remote.place),
        all_gpus_(std::max(local.gpus.size(), remote.gpus.size())) {
    std::iota(all_gpus_.begin(), all_gpus_.end(), 0);
  }

  std::vector<Way> plan() && {
    if (one_host_ && local_.shm && remote_.shm) {
      add({.transport = "shm"}, all_gpus_, {Path::carried, Path::direct});
    } else if (one_host_) {
      ways_.push_back(absent_way("shm", "", "the options leave shared memory out"));
    }
    if (forced_ != Path::mapped) {
      plan_tcp();
      plan_rdma();
    }
    if (all_gpus_.empty())
      ways_.push_back(absent_way("", "cuda", "there is no CUDA driver, or it shows no GPU"));
    return std::move(ways_);
  }

 private:
  /// The path direct is not tried unasked, because over tcp it opens a port that admits anyone.
  void plan_tcp() {
    if (!local_.tcp || !remote_.tcp)
      return ways_.push_back(absent_way("tcp", "", "the options leave tcp out"));
    for (const std::string& name : local_.interfaces) {
      // A GPU is staged in the same way for every interface, so one interface is enough for them.
      add({.transport = "tcp",
           .nic = name,
           .local_devices = name,
           .remote_devices = interface_facing(name)},
          name == local_.interfaces.front() ? all_gpus_ : std::vector<int>(), {});
    }
  }

  /// Returns the remote interface that shares a subnet with the local one, or "" if none does.
  std::string interface_facing(const std::string& local) const {
    if (one_host_ && std::ranges::count(remote_.interfaces, local) != 0) return local;
    for (const std::string& remote : remote_.interfaces) {
      if (!local_.subnets.contains(local) || !remote_.subnets.contains(remote)) continue;
      const std::vector<std::string>& ours = local_.subnets.at(local);
      if (std::ranges::find_first_of(ours, remote_.subnets.at(remote)) != ours.end()) return remote;
    }
    return "";
  }

  void plan_rdma() {
    std::vector<std::pair<const RdmaRail*, const RdmaRail*>> pairs;
    for (std::size_t i = 0; i < local_.rails.size(); ++i) {
      if (const RdmaRail* partner = partner_of(local_.rails[i], i, remote_))
        pairs.emplace_back(&local_.rails[i], partner);
    }
    for (std::size_t i = 0; i < remote_.rails.size(); ++i) {
      const RdmaRail* const partner = partner_of(remote_.rails[i], i, local_);
      const auto covers = [&](const auto& pair) { return pair.second == &remote_.rails[i]; };
      if (partner != nullptr && std::ranges::none_of(pairs, covers))
        pairs.emplace_back(partner, &remote_.rails[i]);
    }
    if (pairs.empty()) return ways_.push_back(absent_way("rdma", "", why_no_rdma()));

    // Every GPU on every NIC would take minutes, so each takes the near NIC that has the fewest.
    std::vector<std::vector<int>> gpus(pairs.size());
    for (const int gpu : all_gpus_) {
      const auto cost = [&](std::size_t i) {
        const RdmaRail& rail = *(gpu < std::ssize(local_.gpus) ? pairs[i].first : pairs[i].second);
        return std::pair(std::ranges::count(rail.gpus, gpu) == 0, gpus[i].size());
      };
      std::size_t best = 0;
      for (std::size_t i = 1; i < pairs.size(); ++i) best = cost(i) < cost(best) ? i : best;
      gpus[best].push_back(gpu);
    }
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      const auto [near, far] = pairs[i];
      const bool carries_anyway = near->transport.starts_with("ud");
      add({.transport = near->transport == far->transport ? near->transport
                                                          : split(near->transport, '_').front(),
           .nic = near->device,
           .local_devices = with_interfaces(*near, local_),
           .remote_devices = with_interfaces(*far, remote_)},
          gpus[i], {carries_anyway ? Path::direct : Path::carried});
    }
  }

  /// Every link starts on a socket, so a node needs its interfaces beside the RDMA device.
  static std::string with_interfaces(const RdmaRail& rail, const Host& host) {
    std::vector<std::string> names = host.interfaces;
    if (!rail.device.empty()) names.insert(names.begin(), rail.device);
    return join(names, ",");
  }

  std::string why_no_rdma() const {
    for (const Host* host : {&local_, &remote_}) {
      if (!host->rails.empty()) continue;
      const char* const side = host == &local_ ? "this host" : "the peer";
      return host->has_rdma_ports
                 ? fmt::format("the RDMA devices of {} are unusable, or the options leave them out",
                               side)
                 : fmt::format("{} has no RDMA device", side);
    }
    return "the two hosts have no RDMA transport in common";
  }

  /// Adds the way with every kind of memory on the path that a node would choose, and then with
  /// fewer kinds on each of the `other_paths`.
  void add(Way way, const std::vector<int>& gpus, const std::vector<Path>& other_paths) {
    // Within a host, the next GPU shows whether two GPUs reach each other.
    const int step = way.transport == "shm" ? 1 : 0;
    const auto between_gpus = [&](int gpu) {
      return Row{gpu_or(local_, gpu, "host"), gpu_or(remote_, gpu + step, "allocated")};
    };
    way.path = forced_;
    way.rows = {{"host", "allocated"}, {"host", "exposed"}};
    for (const int gpu : gpus) way.rows.push_back(between_gpus(gpu));
    if (!gpus.empty() && !local_.gpus.empty() && !remote_.gpus.empty()) {
      way.rows.push_back({"host", gpu_or(remote_, gpus.front(), "")});
      way.rows.push_back({gpu_or(local_, gpus.front(), ""), "allocated"});
    }
    ways_.push_back(way);
    if (forced_ != Path::automatic) return;
    for (const Path path : other_paths) {
      way.path = path;
      way.rows = {{"host", "allocated"}};
      if (path == Path::direct) way.rows.push_back({"host", "exposed"});
      if (path == Path::carried && !gpus.empty()) way.rows.push_back(between_gpus(gpus.front()));
      ways_.push_back(way);
    }
  }

  const Host& local_;
  const Host& remote_;
  const Path forced_;
  const bool one_host_;
  std::vector<int> all_gpus_;
  std::vector<Way> ways_;
};

}  // namespace

Step Row::deciding_step() const {
  if (const Verdict opened = (*this)[Step::open].verdict; opened != Verdict::ok) return Step::open;
  for (const Verdict verdict :
       {Verdict::wrong, Verdict::failed, Verdict::unsupported, Verdict::not_run}) {
    for (const Step step : all_steps) {
      const bool excused = step == Step::atomic && verdict == Verdict::unsupported;
      if ((*this)[step].verdict == verdict && !excused) return step;
    }
  }
  return Step::open;
}

std::vector<Way> plan_check(const Host& local, const Host& remote, Path path) {
  return Planner(local, remote, path).plan();
}

}  // namespace farpoint::tools::check
