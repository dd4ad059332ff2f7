#include "farpoint/ucp/context.hpp"

#include "ucp/resources.hpp"
#include "ucp/settings.hpp"
#include "ucp/state.hpp"

namespace farpoint::ucp {
namespace {

std::uint64_t feature_bits(const Features& features) {
  const auto bit = [](bool wanted, std::uint64_t value) { return wanted ? value : 0; };
  return bit(features.tag, UCP_FEATURE_TAG) | bit(features.rma, UCP_FEATURE_RMA) |
         bit(features.atomic32, UCP_FEATURE_AMO32) | bit(features.atomic64, UCP_FEATURE_AMO64) |
         bit(features.stream, UCP_FEATURE_STREAM) | bit(features.active_messages, UCP_FEATURE_AM) |
         bit(features.wakeup, UCP_FEATURE_WAKEUP);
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

}  // namespace

std::string version() { return ucp_get_version_string(); }

detail::ContextState::~ContextState() {
  if (native == nullptr) return;
  if (!has_abandoned_operations) {
    ucp_cleanup(native);
    return;
  }
  // UCX never gives up what they registered, and 1.13 aborts if a NIC is closed while it is in use.
  // The context stays until the process ends, where a leak checker can see it.
  struct Kept {
    ucp_context_h native;
    const Kept* earlier;
  };
  static std::atomic<const Kept*> last = nullptr;
  auto* const kept = new Kept{native, nullptr};
  kept->earlier = last.exchange(kept);
}

Context::Context(const ContextOptions& options) : state_(std::make_shared<detail::ContextState>()) {
  const ucp_params_t params = context_params(options);
  if (params.features == 0) {
    throw Error(errc::invalid_argument, "a context needs at least one feature");
  }
  ucp_config_t* config = nullptr;
  detail::set_up("cannot read UCX's settings from the UCX_ environment variables",
                 [&] { return ucp_config_read(nullptr, nullptr, &config); });
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(config, ucp_config_release);
  detail::TcpSettings tcp = detail::read_tcp_settings(detail::apply_settings(*config, options));
  state_->tcp_segments = tcp.segments;
  state_->tcp_families = std::move(tcp.families);
  state_->atomics_with_error_handling = detail::has_atomics_with_error_handling(*config);
  state_->features = options.features;
  detail::set_up("cannot start UCX", [&] { return ucp_init(&params, config, &state_->native); });

  ucp_context_attr_t attributes{};
  attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES | UCP_ATTR_FIELD_REQUEST_SIZE;
  ucp_context_query(state_->native, &attributes);
  state_->memory_types = attributes.memory_types;
  state_->request_size = attributes.request_size;
}

bool Context::supports(MemoryType type) const { return require(state_, "Context").supports(type); }

TcpSegments Context::tcp_segments() const { return require(state_, "Context").tcp_segments; }

ucp_context* Context::native() const { return state_ ? state_->native : nullptr; }

}  // namespace farpoint::ucp
