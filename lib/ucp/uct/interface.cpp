#include "ucp/uct/interface.hpp"

#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ucp/compat/async_thread.hpp"
#include "ucp/compat/workarounds.hpp"
#include "ucp/resources.hpp"
#include "ucp/uct/state.hpp"

namespace farpoint::uct {
namespace {

using ucp::detail::call_or_throw;

void open_domain(InterfaceState& state, const InterfaceOptions& options) {
  const SignalBlock block;
  const ucp::detail::LogCapture log(ucp::detail::LogCapture::hide_warnings);
  const auto [component, domain] = ucp::detail::open_domain_of({options.transport, options.device});
  if (domain == nullptr)
    throw make_error(errc::not_found, "UCX does not have {}; see `ucx_info -d`", state.name);
  state.component = component;
  state.domain.reset(domain);
}

void create_worker(InterfaceState& state, const InterfaceOptions& options) {
  constexpr std::array async_modes{UCS_ASYNC_MODE_THREAD_SPINLOCK, UCS_ASYNC_MODE_THREAD_MUTEX,
                                   UCS_ASYNC_MODE_SIGNAL};
  ucs_async_context_t* async = nullptr;
  call_or_throw(state.cannot("make an async context"), [&] {
    return ucs_async_context_create(async_modes.at(static_cast<std::size_t>(options.async_mode)),
                                    &async);
  });
  state.async.reset(async);
  uct_worker_h worker = nullptr;
  call_or_throw(state.cannot("make a worker"),
                [&] { return uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker); });
  state.worker.reset(worker);
}

std::string read_wire_settings(uct_iface_config_t& config, const std::string& transport) {
  std::vector<std::string> found;
  for (const char* name :
       {"TX_SEG_SIZE", "RX_SEG_SIZE", "MM_FIFO_SIZE", "MM_FIFO_ELEM_SIZE", "MM_SEG_SIZE"}) {
    const bool of_tcp = !std::string_view(name).starts_with("MM_");
    std::array<char, 64> value{};
    if (of_tcp == (transport == "tcp") &&
        uct_config_get(&config, name, value.data(), value.size()) == UCS_OK)
      found.push_back(fmt::format("UCX_{}{}={}", of_tcp ? "TCP_" : "", name, value.data()));
  }
  return join(found, " ");
}

// Without a handler, several transports abort the process when their peer fails.
ucs_status_t record_failure(void* state, uct_ep_h /*endpoint*/, ucs_status_t status) {
  static_cast<InterfaceState*>(state)->failure = status;
  return UCS_OK;
}

void open_interface(InterfaceState& state, const InterfaceOptions& options) {
  uct_iface_config_t* config = nullptr;
  call_or_throw(state.cannot("read UCX's settings"), [&] {
    return uct_md_iface_config_read(state.domain.get(), options.transport.c_str(), nullptr, nullptr,
                                    &config);
  });
  const Owned<uct_iface_config_t, uct_config_release> owner(config);
  ucp::compat::set_interface_defaults(*config, options.transport, options.device);
  state.wire_settings = read_wire_settings(*config, options.transport);

  uct_iface_params_t params{};
  params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                      UCT_IFACE_PARAM_FIELD_STATS_ROOT | UCT_IFACE_PARAM_FIELD_RX_HEADROOM |
                      UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
  params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
  params.mode.device = {options.transport.c_str(), options.device.c_str()};
  params.err_handler = record_failure;
  params.err_handler_arg = &state;
  const std::string what = state.cannot("open an interface");
  uct_iface_h opened = nullptr;
  call_or_throw(what, [&] {
    return uct_iface_open(state.domain.get(), state.worker.get(), &params, config, &opened);
  });
  state.native.reset(opened);
  ucp::compat::require_async_thread(what);
  call_or_throw(what, [&] { return uct_md_query(state.domain.get(), &state.domain_attributes); });
  call_or_throw(what, [&] { return uct_iface_query(opened, &state.attributes); });
}

[[noreturn, gnu::cold, gnu::noinline]] void throw_peer_failure(const InterfaceState& state) {
  throw make_error(errc::peer_lost, "{} has lost the peer: {}", state.name,
                   ucs_status_string(state.failure));
}

}  // namespace

std::string InterfaceState::cannot(std::string_view what) const {
  return fmt::format("cannot {} on {}", what, name);
}

Interface::Interface(const InterfaceOptions& options) : state_(std::make_unique<InterfaceState>()) {
  ucp::compat::require_known_uct();
  const ucp::detail::OwnCall call;
  ucp::compat::prepare_async_thread();
  ucp::detail::load_transports();
  ucp::compat::allow_tcp_on_loopback();
  state_->name = options.transport + '/' + options.device;
  state_->mark.set();
  open_domain(*state_, options);
  create_worker(*state_, options);
  open_interface(*state_, options);
  const SignalBlock block;  // ud starts its timer here, and so perhaps UCX's async thread.
  uct_iface_progress_enable(state_->native.get(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

Interface::~Interface() {
  const Teardown teardown;
  state_.reset();
}

std::optional<SizeLimits> Interface::limits(Operation operation, Method method) const {
  const auto choose = [&](const auto& cap,
                          std::array<std::uint64_t, 3> flags) -> std::optional<SizeLimits> {
    const auto index = static_cast<std::size_t>(method);
    const std::size_t most = std::array{cap.max_short, cap.max_bcopy, cap.max_zcopy}.at(index);
    // cuda_ipc keeps its flag when its gets are turned off.
    if (!state_->has(flags.at(index)) || most == 0) return std::nullopt;
    return SizeLimits{.least = method == Method::zero_copy ? cap.min_zcopy : 0,
                      .most = most,
                      .most_pieces = cap.max_iov};
  };
  const auto& cap = state_->attributes.cap;
  if (operation == Operation::put) {
    return choose(cap.put,
                  {UCT_IFACE_FLAG_PUT_SHORT, UCT_IFACE_FLAG_PUT_BCOPY, UCT_IFACE_FLAG_PUT_ZCOPY});
  }
  if (operation == Operation::get) {
    return choose(cap.get,
                  {UCT_IFACE_FLAG_GET_SHORT, UCT_IFACE_FLAG_GET_BCOPY, UCT_IFACE_FLAG_GET_ZCOPY});
  }
  if (!state_->has(UCT_IFACE_FLAG_CB_SYNC)) return std::nullopt;
  return choose(cap.am,
                {UCT_IFACE_FLAG_AM_SHORT, UCT_IFACE_FLAG_AM_BCOPY, UCT_IFACE_FLAG_AM_ZCOPY});
}

std::size_t Interface::longest_header() const { return state_->attributes.cap.am.max_hdr; }

bool Interface::supports(AtomicOp op, std::size_t size) const {
  constexpr std::array ops{UCT_ATOMIC_OP_ADD, UCT_ATOMIC_OP_ADD, UCT_ATOMIC_OP_SWAP,
                           UCT_ATOMIC_OP_CSWAP};
  const auto& cap = size == 4 ? state_->attributes.cap.atomic32 : state_->attributes.cap.atomic64;
  const std::uint64_t flags = op == AtomicOp::add ? cap.op_flags : cap.fop_flags;
  return (size == 4 || size == 8) && (flags & UCS_BIT(ops.at(static_cast<std::size_t>(op)))) != 0;
}

bool Interface::supports(ucp::MemoryType type) const {
  const auto& cap = state_->domain_attributes.cap;
  // UCX numbers the types in the same order, but has no `detect` before them.
  return type != ucp::MemoryType::detect &&
         ((cap.access_mem_types | cap.reg_mem_types) & UCS_BIT(static_cast<int>(type) - 1)) != 0;
}

std::string Interface::wire_settings() const { return state_->wire_settings; }

void Interface::set_handler(void* self, Handler handler) {
  static_assert(sizeof(ucs_status_t) == sizeof(std::int8_t));
  call_or_throw(state_->cannot("receive active messages"), [&] {
    // The cast through void (*)() says that the difference in the return type is intended.
    return uct_iface_set_am_handler(
        state_->native.get(), active_message_id,
        reinterpret_cast<uct_am_callback_t>(reinterpret_cast<void (*)()>(handler)), self, 0);
  });
}

unsigned Interface::progress() const {
  const InterfaceState& state = *state_;
  const unsigned events = ucp::compat::progress(state.worker.get(), state.callback_stride);
  if (state.failure != UCS_OK) throw_peer_failure(state);
  return events;
}

bool Interface::try_flush() const {
  const ucs_status_t status = uct_iface_flush(state_->native.get(), 0, nullptr);
  if (status == UCS_INPROGRESS || status == UCS_ERR_NO_RESOURCE) return false;
  if (status != UCS_OK) throw ucp::detail::ucx_error(status, state_->cannot("flush"));
  return true;
}

}  // namespace farpoint::uct
