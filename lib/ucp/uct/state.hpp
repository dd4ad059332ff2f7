#pragma once

#include <uct/api/uct.h>

#include "ucp/compat/uct_abi.hpp"
#include "ucp/errors.hpp"
#include "ucp/uct/interface.hpp"

namespace farpoint::uct {

inline constexpr std::uint8_t active_message_id = 5;

struct InterfaceState {
  bool has(std::uint64_t flag) const { return (attributes.cap.flags & flag) != 0; }
  bool domain_has(std::uint64_t flag) const { return (domain_attributes.cap.flags & flag) != 0; }
  /// Returns a message such as "cannot flush on tcp/lo".
  std::string cannot(std::string_view what) const;

  std::string name;
  std::string wire_settings;
  ucp::detail::CallMark mark;
  ucs_status_t failure = UCS_OK;
  std::size_t callback_stride = ucp::compat::progress_callback_stride();
  uct_component_h component = nullptr;
  Owned<uct_md, uct_md_close> domain;
  Owned<ucs_async_context_t, ucs_async_context_destroy> async;
  Owned<uct_worker, uct_worker_destroy> worker;
  Owned<uct_iface, uct_iface_close> native;
  ucp::compat::Extensible<uct_md_attr_t> domain_attributes{};
  ucp::compat::Extensible<uct_iface_attr_t> attributes{};
};

/// Surrounds the destruction of UCT's objects. After a failure they still have operations
/// outstanding, and UCX warns of each.
struct Teardown {
  ucp::detail::LogCapture log{ucp::detail::LogCapture::hide_warnings};
};

}  // namespace farpoint::uct
