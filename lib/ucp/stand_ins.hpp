#pragma once

namespace farpoint::ucp::detail {

/// Does nothing. Calling it makes a static link take the functions that only UCX calls.
void link_stand_ins();

}  // namespace farpoint::ucp::detail
