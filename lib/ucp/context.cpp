#include "farpoint/ucp/context.hpp"

#include "base/text.hpp"
#include "ucp/compat/async_thread.hpp"
#include "ucp/compat/config_tables.hpp"
#include "ucp/compat/exported_memory.hpp"
#include "ucp/compat/peer_death.hpp"
#include "ucp/compat/workarounds.hpp"
#include "ucp/state.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

std::uint64_t feature_bits(const Features& features) {
  const auto bit = [](bool wanted, std::uint64_t value) { return wanted ? value : 0; };
  return bit(features.tag, UCP_FEATURE_TAG) | bit(features.rma, UCP_FEATURE_RMA) |
         bit(features.atomic32, UCP_FEATURE_AMO32) | bit(features.atomic64, UCP_FEATURE_AMO64) |
         bit(features.stream, UCP_FEATURE_STREAM) | bit(features.active_messages, UCP_FEATURE_AM) |
         bit(features.wakeup, UCP_FEATURE_WAKEUP) |
         bit(features.exported_memory, compat::exported_memory_feature());
}

ucp_params_t context_params(const ContextOptions& options) {
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED |
                      UCP_PARAM_FIELD_TAG_SENDER_MASK;
  params.features = feature_bits(options.features);
  params.mt_workers_shared = options.shared ? 1 : 0;
  params.tag_sender_mask = options.tag_sender_mask;
  params.estimated_num_eps = options.estimated_endpoints;
  params.name = options.name.c_str();
  if (options.estimated_endpoints != 0) params.field_mask |= UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
  if (!options.name.empty()) params.field_mask |= UCP_PARAM_FIELD_NAME;
  return params;
}

/// Applies the defaults and overrides to `config`, and returns those that it applied.
Config apply_settings(ucp_config_t& config, const Config& defaults, const Config& overrides) {
  load_transports();
  Config applied;
  const auto apply = [&](const std::string& name, const std::string& value) {
    if (!compat::modify_setting(config, name, value)) {
      throw make_error(errc::invalid_argument,
                       "UCX does not take {} for its setting {}; `ucx_info -cf` explains each one",
                       quote(value), name);
    }
    applied[name] = value;
  };
  for (const auto& [name, value] : defaults) {
    if (overrides.contains(name)) continue;
    if (compat::setting_exists(name) && !compat::set_in_environment(name)) apply(name, value);
  }
  for (const auto& [name, value] : overrides) {
    if (!compat::setting_exists(name)) {
      throw make_error(errc::invalid_argument,
                       "UCX {} has no setting {}; `ucx_info -c` lists them (leave out UCX_)",
                       version(), quote(name));
    }
    apply(name, value);
  }
  return applied;
}

void start_ucx(ContextState& state, const ucp_params_t& params, const Config& defaults,
               const Config& overrides) {
  ucp_config_t* config = nullptr;
  call_or_throw("cannot read UCX's settings from the UCX_ environment variables",
                [&] { return ucp_config_read(nullptr, nullptr, &config); });
  const Owned<ucp_config_t, ucp_config_release> owner(config);
  state.tcp = read_tcp_settings(apply_settings(*config, defaults, overrides));
  compat::turn_off_unfinished_protocols(*config);
  state.new_protocols = compat::uses_new_protocols(*config);
  state.atomics_with_error_handling = !state.new_protocols || compat::new_atomics_handle_errors();
  call_or_throw("cannot start UCX", [&] { return ucp_init(&params, config, &state.native); });
  compat::require_async_thread("cannot start UCX");
}

}  // namespace

std::string version() { return ucp_get_version_string(); }

detail::ContextState::~ContextState() {
  if (native == nullptr) return;
  const OwnCall call;
  has_abandoned_operations || inherited() ? compat::keep_context_until_exit(native)
                                          : ucp_cleanup(native);
}

Context::Context(const ContextOptions& options) : state_(std::make_shared<ContextState>()) {
  ucp_params_t params = context_params(options);
  if (params.features == 0) {
    throw Error(errc::invalid_argument, "a context needs at least one feature");
  }
  const OwnCall call;
  const device::OwnLibraries modules;
  compat::prepare_async_thread();
  if (options.features.tag) compat::follow_fragments();
  Config defaults = options.defaults;
  defaults.emplace("CM_REUSEADDR", "y");  // A closed listener's port can be used again at once.
  compat::prepare_for_peer_deaths(params, defaults);
  state_->features = options.features;
  start_ucx(*state_, params, defaults, options.overrides);
  if (compat::better_without_registration_cache(state_->native) &&
      defaults.emplace("RCACHE_ENABLE", "n").second) {
    ucp_cleanup(std::exchange(state_->native, nullptr));
    start_ucx(*state_, params, defaults, options.overrides);
  }
  compat::guard_against_peer_deaths(state_->native);
  compat::allow_tcp_on_loopback();
  compat::pin_only_with_a_gpu();

  ucp_context_attr_t attributes{};
  attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES | UCP_ATTR_FIELD_REQUEST_SIZE;
  ucp_context_query(state_->native, &attributes);
  state_->memory_types = attributes.memory_types;
  state_->request_size = attributes.request_size;
}

bool Context::supports(MemoryType type) const { return require(state_, "Context").supports(type); }

TcpSegments Context::tcp_segments() const { return require(state_, "Context").tcp.segments; }

ucp_context* Context::native() const { return state_ ? state_->native : nullptr; }

}  // namespace farpoint::ucp
