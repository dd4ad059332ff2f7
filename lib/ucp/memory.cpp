#include "farpoint/ucp/memory.hpp"

#include <array>

#include "base/text.hpp"
#include "ucp/compat/exported_memory.hpp"
#include "ucp/compat/workarounds.hpp"
#include "ucp/post.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

// These are in the order of MemoryType.
constexpr std::array type_names{"detect", "host", "cuda", "cuda_managed", "rocm", "rocm_managed"};

MemoryType from_native(ucs_memory_type_t native) {
  if (native <= UCS_MEMORY_TYPE_ROCM_MANAGED) return static_cast<MemoryType>(native + 1);
  throw make_error(errc::unsupported, "UCX found {} memory, which Farpoint does not know",
                   ucs_memory_type_names[native]);
}

enum class Source { borrowed, read_only, allocated };

ucp_mem_map_params_t map_params(void* data, std::size_t size, const MemoryOptions& options,
                                Source source) {
  ucp_mem_map_params_t params{};
  params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS;
  params.address = data;
  params.length = size;
  if (source == Source::allocated) params.flags |= UCP_MEM_MAP_ALLOCATE;
  if (options.on_demand) params.flags |= UCP_MEM_MAP_NONBLOCK;
  if (source == Source::read_only) {
    params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT;
    params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ;
  }
  if (options.type != MemoryType::detect) {
    params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    params.memory_type = to_native(options.type);
  }
  return params;
}

bool is_cuda(MemoryType type) {
  return type == MemoryType::cuda || type == MemoryType::cuda_managed;
}

/// Returns the current GPU, or else the first that the program uses, or else the first of all.
int gpu_to_allocate_on() {
  if (const std::optional<int> current = device::current()) return *current;
  for (int gpu = 0; gpu < device::count(); ++gpu) {
    if (device::in_use(gpu)) return gpu;
  }
  return 0;
}

/// Makes a Memory's GPU current, since UCX takes the current one for that of the memory.
std::optional<device::UseDevice> use_gpu_of(const MemoryState& memory) {
  if (!memory.gpu) return std::nullopt;
  return std::optional<device::UseDevice>(std::in_place, *memory.gpu);
}

std::shared_ptr<MemoryState> map(const Context& context, std::byte* data, std::size_t size,
                                 MemoryOptions options, Source source) {
  ContextState& owner = require(Access::state(context), "Context");
  const auto allocation = size == 0 || data == nullptr ? std::nullopt : device::find(data);
  if (allocation && options.type == MemoryType::detect) options.type = type_of(*allocation, owner);
  const std::string what = fmt::format(
      "cannot {} {}", source == Source::allocated ? "allocate" : "register", format_size(size));
  if (!context.supports(options.type)) {
    const bool cuda = is_cuda(options.type);
    throw make_error(errc::unsupported,
                     "{} of {} memory: UCX {} has no {} support here. It needs a UCX built with "
                     "it, a GPU, and {}_copy in UCX_TLS if that is set",
                     what, to_string(options.type), version(), cuda ? "CUDA" : "ROCm",
                     cuda ? "cuda" : "rocm");
  }
  auto state = std::make_shared<MemoryState>();
  state->context = Access::state(context);
  if (is_cuda(options.type) && (allocation || source == Source::allocated))
    state->gpu = allocation ? allocation->ordinal : gpu_to_allocate_on();
  const auto use = use_gpu_of(*state);
  if (state->gpu && compat::needs_one_gpu()) {
    owner.gpu.offer(*state->gpu);
    owner.gpu.wait_for_earlier_calls();
  }
  const ucp_mem_map_params_t params = map_params(data, size, options, source);
  LogCapture log;
  ucp_mem_h mapped = nullptr;
  ucs_status_t status = ucp_mem_map(context.native(), &params, &mapped);
  if (status != UCS_OK && source != Source::allocated) {
    const std::span<std::byte> pages = compat::whole_huge_pages({data, size});
    const ucp_mem_map_params_t wider = map_params(pages.data(), pages.size(), options, source);
    if (pages.size() != size) status = ucp_mem_map(context.native(), &wider, &mapped);
  }
  if (source == Source::read_only && status != UCS_OK &&
      log.text.find("Bad address") != std::string::npos) {
    throw make_error(errc::unsupported,
                     "{}: UCX {} asks the NIC for write access even to read-only memory; map the "
                     "file with MAP_PRIVATE and PROT_WRITE",
                     what, version());
  }
  if (status != UCS_OK) throw detail::ucx_error(status, what, log.text);
  state->native = mapped;

  ucp_mem_attr_t attributes{};
  attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_MEM_TYPE;
  ucp_mem_query(mapped, &attributes);
  // UCX rounds a registration out to pages, so its address is of use only for an allocation.
  if (source == Source::allocated) data = static_cast<std::byte*>(attributes.address);
  state->bytes = {data, size};
  if (options.type != MemoryType::detect) {
    state->type = options.type;
  } else if (size != 0) {
    state->type = from_native(attributes.mem_type);
  }
  if (state->type == MemoryType::host) state->plain_for = &owner;
  state->plain_param = host_param;
  state->plain_param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  state->plain_param.memh = mapped;
  return state;
}

void require_exported_memory(const ContextState& context, const char* what) {
  if (!context.features.exported_memory)
    throw make_error(errc::unsupported, "{}: the context lacks Features::exported_memory", what);
}

}  // namespace

Inspection detail::inspect_registered(const WorkerState& worker, const Memory& memory,
                                      const void* data, std::size_t count, bool iov,
                                      Imported imported) {
  const MemoryState* const state = Access::state(memory).get();
  if (state == nullptr || state->context != worker.context) {
    return {.status = errc::invalid_argument,
            .why = state != nullptr && state->inherited()
                       ? made_before_fork
                       : "the Memory is empty, or of another context"};
  }
  const iovec whole{const_cast<void*>(data), count};
  for (const iovec& piece :
       std::span(iov ? static_cast<const iovec*>(data) : &whole, iov ? count : 1)) {
    if (piece.iov_len != 0 && !contains(*state, piece.iov_base, piece.iov_len))
      return {.status = errc::out_of_bounds, .why = "the buffer leaves its Memory"};
  }
  if (state->imported && (imported == Imported::refused || iov || !worker.context->new_protocols)) {
    return {.status = errc::unsupported,
            .why =
                "imported Memory can only be the contiguous buffer of an active message with "
                "Protocol::rendezvous, on UCX 1.16 or later with PROTO_ENABLE left at y"};
  }
  return {.type = state->type};
}

std::string_view to_string(MemoryType type) {
  return type_names.at(static_cast<std::size_t>(type));
}

MemoryState::~MemoryState() {
  if (native == nullptr || inherited()) return;
  const OwnCall call;
  const auto use = use_gpu_of(*this);
  ucp_mem_unmap(context->native, native);
}

Memory::Memory(const Context& context, std::span<std::byte> bytes, const MemoryOptions& options)
    : state_(map(context, bytes.data(), bytes.size(), options, Source::borrowed)) {}

Memory Memory::read_only(const Context& context, std::span<const std::byte> bytes,
                         const MemoryOptions& options) {
  Memory memory;
  memory.state_ =
      map(context, const_cast<std::byte*>(bytes.data()), bytes.size(), options, Source::read_only);
  return memory;
}

Memory Memory::allocate(const Context& context, std::size_t size, const MemoryOptions& options) {
  Memory memory;
  memory.state_ = map(context, nullptr, size, options, Source::allocated);
  return memory;
}

Memory Memory::import_handle(const Context& context, std::span<const std::byte> handle) {
  constexpr const char* what = "cannot import a memory handle";
  require_exported_memory(require(Access::state(context), "Context"), what);
  if (handle.empty()) throw make_error(errc::invalid_argument, "{}: it is empty", what);
  Memory memory;
  memory.state_ = std::make_shared<MemoryState>();
  MemoryState& state = *memory.state_;
  state.context = Access::state(context);
  state.imported = true;
  state.native = compat::import_handle(context.native(), handle, what);

  ucp_mem_attr_t attributes{};
  attributes.field_mask =
      UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE;
  ucp_mem_query(state.native, &attributes);
  state.bytes = {static_cast<std::byte*>(attributes.address), attributes.length};
  if (attributes.length != 0) state.type = from_native(attributes.mem_type);
  return memory;
}

std::span<std::byte> Memory::bytes() const {
  return state_ ? state_->bytes : std::span<std::byte>();
}

std::uint64_t Memory::address() const { return reinterpret_cast<std::uintptr_t>(bytes().data()); }

MemoryType Memory::type() const { return require(state_, "Memory").type; }

std::vector<std::byte> Memory::pack() const {
  const MemoryState& state = require(state_, "Memory");
  const auto use = use_gpu_of(state);
  void* packed = nullptr;
  std::size_t size = 0;
  call_or_throw("cannot pack a remote key",
                [&] { return ucp_rkey_pack(state.context->native, state.native, &packed, &size); });
  const Owned<void, ucp_rkey_buffer_release> owner(packed);
  const auto* first = static_cast<const std::byte*>(packed);
  return {first, first + size};
}

std::vector<std::byte> Memory::export_handle() const {
  constexpr const char* what = "cannot export a memory handle";
  const MemoryState& state = require(state_, "Memory");
  require_exported_memory(*state.context, what);
  const auto use = use_gpu_of(state);
  return compat::export_handle(state.native, what);
}

ucp_mem* Memory::native() const { return state_ ? state_->native : nullptr; }

RemoteKey Endpoint::unpack(std::span<const std::byte> packed, RemoteRange range) const {
  constexpr const char* what = "cannot unpack a remote key";
  EndpointState& endpoint = require(state_, "Endpoint");
  if (packed.empty()) throw make_error(errc::invalid_argument, "{}: it is empty", what);
  const Lock lock(*endpoint.worker);
  if (!endpoint.status.ok()) throw endpoint_error(what, endpoint.status);
  auto key = std::make_unique<KeyState>();
  key->endpoint = &endpoint;
  key->range = {range.address, std::min(range.size, ~range.address)};
  const compat::KeyHeader header = compat::read_key_header(packed);
  key->domains = header.domains;
  key->on_gpu = header.memory_type == UCS_MEMORY_TYPE_CUDA;
  if (!key->on_gpu && endpoint.worker->features.rma) key->plain_on = &endpoint;
  key->flush_misses_copies = key->on_gpu && compat::flush_misses_copies() &&
                             endpoint.worker->context->supports(MemoryType::cuda);
  call_or_throw(what,
                [&] { return ucp_ep_rkey_unpack(endpoint.native, packed.data(), &key->native); });
  RemoteKey handle;
  Access::state(handle).reset(key.release(), [parent = state_](KeyState* dropped) {
    if (parent->inherited()) return;
    const Lock dropping(*parent->worker);
    dropped->release();
  });
  return handle;
}

RemoteRange RemoteKey::range() const { return require(state_, "RemoteKey").range; }

std::byte* RemoteKey::local_pointer(std::uint64_t address) const {
  const KeyState& key = require(state_, "RemoteKey");
  void* local = nullptr;
  if (address - key.range.address >= key.range.size ||
      ucp_rkey_ptr(key.native, address, &local) != UCS_OK) {
    return nullptr;
  }
  return static_cast<std::byte*>(local);
}

ucp_rkey* RemoteKey::native() const { return state_ ? state_->native : nullptr; }

}  // namespace farpoint::ucp
