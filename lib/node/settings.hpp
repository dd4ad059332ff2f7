#pragma once

#include "farpoint/node/options.hpp"
#include "transfer/engine.hpp"

namespace farpoint::detail {

/// What is unset comes from the environment, and `timeout` and `lease` else from their defaults.
NodeOptions with_defaults(NodeOptions options);

/// All that a node is built from: its options, the environment and this machine, read in one place.
struct Settings {
  /// Throws for a bad option or variable, and names it.
  explicit Settings(NodeOptions given);

  NodeOptions options;  // With `timeout` and `lease` set.
  NodeInfo self;        // Without its rails.
  Engine::Settings engine;
  std::vector<std::string> interfaces;
};

}  // namespace farpoint::detail
