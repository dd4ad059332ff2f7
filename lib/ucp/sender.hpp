#pragma once

#include "farpoint/ucp/worker.hpp"

namespace farpoint::ucp::detail {

/// Returns the `Endpoint::native` on which the message came, or null if it was sent without
/// `allow_reply`.
const ucp_ep* sender_of(const ActiveMessage& message);

}  // namespace farpoint::ucp::detail
