#include "topology/sysfs.hpp"

#include <fnmatch.h>
#include <net/if_arp.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "topology/machine.hpp"

namespace farpoint::topology {
namespace {

namespace fs = std::filesystem;

/// The kernel's own limit on stacking interfaces.
constexpr int max_nesting = 8;

/// Returns the sysfs directory of the physical interface at or below `directory`, or "".
std::string hardware_under(const std::string& directory, int depth = 0) {
  std::error_code ignored;
  if (fs::exists(directory + "/device", ignored)) return directory;
  if (depth == max_nesting) return {};
  for (const std::string& entry : list_directory(directory)) {
    if (!entry.starts_with("lower_")) continue;
    std::string found = hardware_under(fs::path(directory) / entry, depth + 1);
    if (!found.empty()) return found;
  }
  return {};
}

std::string device_type(const std::string& directory) {
  std::ifstream file(directory + "/uevent");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("DEVTYPE=")) return line.substr(line.find('=') + 1);
  }
  return {};
}

}  // namespace

std::string read_attribute(const std::string& file) {
  std::ifstream stream(file);
  std::string line;
  std::getline(stream, line);
  return line;
}

std::vector<std::string> list_directory(const std::string& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator each(directory, error), end; !error && each != end;
       each.increment(error)) {
    names.push_back(each->path().filename());
  }
  std::ranges::sort(names, natural_less);
  return names;
}

std::string card_of(const std::string& entry) {
  std::string address;
  std::error_code ignored;
  for (const fs::path& part : fs::canonical(entry, ignored)) {
    if (fnmatch("????*:??:??.?", part.c_str(), 0) == 0) address = part;
  }
  return address;
}

std::string interface_card(const std::string& sysfs, const std::string& interface) {
  const std::string hardware = hardware_under(sysfs + "/class/net/" + interface);
  return hardware.empty() ? "" : card_of(hardware + "/device");
}

bool has_overlay_name(std::string_view interface) {
  static constexpr std::array prefixes{"docker", "podman", "cni",   "flannel",   "cali",
                                       "cilium", "weave",  "kube-", "nodelocal", "antrea",
                                       "ovn-",   "virbr",  "lxc",   "lxd",       "vxlan"};
  return std::ranges::any_of(prefixes,
                             [&](const char* each) { return interface.starts_with(each); });
}

bool is_overlay(const std::string& sysfs, const std::string& interface) {
  if (has_overlay_name(interface)) return true;
  const std::string directory = sysfs + "/class/net/" + interface;
  const std::string type = device_type(directory);
  // A bridge over a real port is how a hypervisor reaches its own network.
  if (type == "bridge") return hardware_under(directory).empty();
  if (type == "vxlan" || type == "geneve") return true;
  if (!read_attribute(directory + "/tun_flags").empty()) return true;
  const std::string link = read_attribute(directory + "/type");
  return std::ranges::any_of(
      std::array{ARPHRD_TUNNEL, ARPHRD_TUNNEL6, ARPHRD_SIT, ARPHRD_IPGRE, ARPHRD_NONE},
      [&](int tunnel) { return link == std::to_string(tunnel); });
}

}  // namespace farpoint::topology
