#pragma once

#include "farpoint/node/options.hpp"
#include "transfer/engine.hpp"

namespace farpoint::detail {

/// Fills unset options from the environment, and then gives `timeout` and `lease` their defaults.
NodeOptions with_defaults(NodeOptions options);

/// Everything that a node is built from: its options, the environment and this machine's devices.
struct Settings {
  /// Throws an Error that names the bad option or variable.
  explicit Settings(NodeOptions given);

  NodeOptions options;  // With `timeout` and `lease` set.
  NodeInfo self;        // The Engine adds the rails and the addresses.
  Engine::Settings engine;
  bool has_store = true;
};

}  // namespace farpoint::detail
