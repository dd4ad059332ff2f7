#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace farpoint::topology {

/// A file's first line; empty if it cannot be read, as happens whenever a device goes away.
std::string read_attribute(const std::string& file);
/// The names in a directory, in natural order; none if it is not there.
std::vector<std::string> list_directory(const std::string& directory);

/// The PCI address of the card under an interface, through bonds, bridges and VLANs; or empty.
std::string interface_card(const std::string& sysfs, const std::string& interface);
/// The last PCI address in the real path of a sysfs entry; or empty.
std::string card_of(const std::string& entry);

inline constexpr const char* overlay_objection = "a container bridge or overlay";
bool has_overlay_name(std::string_view interface);
bool is_overlay(const std::string& sysfs, const std::string& interface);

}  // namespace farpoint::topology
