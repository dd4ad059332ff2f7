#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace farpoint::topology {

/// Returns a file's first line, or "" if it cannot be read, as when a device has been removed.
std::string read_attribute(const std::string& file);
/// Returns the names in a directory in natural order, or none if it does not exist.
std::vector<std::string> list_directory(const std::string& directory);

/// Returns the PCI address of the card below an interface, through bonds, bridges and VLANs, or "".
std::string interface_card(const std::string& sysfs, const std::string& interface);
/// Returns the last PCI address in the real path of a sysfs entry, or "".
std::string card_of(const std::string& entry);

inline constexpr const char* overlay_reason = "a container bridge or overlay";
bool has_overlay_name(std::string_view interface);
bool is_overlay(const std::string& sysfs, const std::string& interface);

}  // namespace farpoint::topology
