#pragma once

// Decides whether this host can run a UCT test. A refusal is `not_found` or `unsupported`.

#include "perf/runner.hpp"
#include "ucp/uct/interface.hpp"

namespace farpoint::tools::perf {

/// Returns the transport, the device and the async mode that the test runs with.
uct::InterfaceOptions choose_interface(const Spec& spec, const Participant& self);

/// Throws unless the interface has the test's operation, layout, size and memory types.
void require_support(const Spec& spec, const Participant& self, const uct::Interface& interface);

/// Returns whether the test gives UCT a list of pieces, and not one range.
bool passes_pieces(const Spec& spec);

}  // namespace farpoint::tools::perf
