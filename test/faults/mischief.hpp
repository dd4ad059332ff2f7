// What a member of the chaos test does to its own node, while its other threads go on working.
#pragma once

#include "faults/faults.hpp"

namespace farpoint::test {

/// Besides the members, the job has these two nodes, which nothing disturbs. The bystander has a
/// segment "data" and reads its notifications, and the deaf one reads none.
inline constexpr const char* bystander_name = "bystander";
inline constexpr const char* deaf_name = "deaf";

struct Mischief {
  const char* name;
  /// `options` are those of `node`, and `file` is a path that it may use. It throws if Farpoint
  /// does anything but the right thing.
  void (*commit)(const Node& node, const NodeOptions& options, const std::string& file);
};

std::span<const Mischief> all_mischief();

}  // namespace farpoint::test
