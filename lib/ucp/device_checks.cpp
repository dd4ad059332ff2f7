#include "ucp/device_checks.hpp"

#include "ucp/blocks.hpp"
#include "ucp/printed.hpp"

namespace farpoint::ucp::detail {
namespace {

bool reached_by_nic(const EndpointState& endpoint, KeyState& key, compat::Reach access) {
  bool& known = access == compat::Reach::rma ? key.nic_does_rma : key.nic_does_atomics;
  if (!known) {  // A no is not kept, because the endpoint may still be choosing its lanes.
    const auto print = [&](FILE* out) { ucp_ep_print_info(endpoint.native, out); };
    known = compat::nic_reaches(printed(print), key.domains, access);
  }
  return known;
}

}  // namespace

// The CPU can use managed memory, so a UCX without CUDA may take it for the host's.
MemoryType type_of(const device::Allocation& allocation, const ContextState& context) {
  if (!allocation.managed) return MemoryType::cuda;
  return context.supports(MemoryType::cuda_managed) ? MemoryType::cuda_managed : MemoryType::host;
}

// UCX's own detection is not relied on: it takes a device pointer for the host's if it has no CUDA
// support, or if its hooks have missed the allocation.
Inspection inspect(WorkerState& worker, const void* data, std::size_t count, bool iov,
                   MemoryType type) {
  ContextState& context = *worker.context;
  const iovec whole{const_cast<void*>(data), count};
  const auto pieces =
      iov ? std::span(static_cast<const iovec*>(data), count) : std::span(&whole, 1);
  std::optional<MemoryType> found;
  if (type == MemoryType::detect || (worker.gpu && !context.gpu.made())) {
    for (const iovec& piece : pieces) {
      if (piece.iov_len == 0) continue;
      const auto allocation = device::find(piece.iov_base);
      const MemoryType own = allocation ? type_of(*allocation, context) : MemoryType::host;
      if (found.value_or(own) != own) {
        return {.status = errc::invalid_argument,
                .why = "UCX needs all pieces of a list in one type of memory"};
      }
      found = own;
      if (allocation && worker.gpu) context.gpu.offer(allocation->ordinal);
    }
  }
  if (worker.gpu) worker.gpu->refresh();
  // What CUDA does not know may still be another maker's device memory.
  if (type == MemoryType::detect && found > MemoryType::host) type = *found;
  if (context.supports(type)) return {.type = type};
  return {.status = errc::unsupported,
          .why =
              "the buffer is device memory, but this UCX has no CUDA or ROCm support for it, or "
              "UCX_TLS leaves that out"};
}

// The old protocols copy a short or emulated put or get with memcpy, on both sides.
const char* cannot_put_or_get(const EndpointState& endpoint, KeyState& key, MemoryType local) {
  if (endpoint.worker->context->new_protocols) return nullptr;
  if (local != MemoryType::cuda && reached_by_nic(endpoint, key, compat::Reach::rma))
    return nullptr;
  return "a put or get of device memory needs UCX 1.16 or later, with PROTO_ENABLE left at y; "
         "older protocols copy it with the CPU. Messages can carry it";
}

bool can_put_cuda_memory(const Context& context) {
  return context.supports(MemoryType::cuda) && Access::state(context)->new_protocols;
}

// In all versions, an atomic that no NIC does is done by the owner's CPU, which crashes.
const char* cannot_do_atomics(const EndpointState& endpoint, KeyState& key) {
  if (reached_by_nic(endpoint, key, compat::Reach::atomics)) return nullptr;
  return "only an RDMA NIC with GPUDirect can do an atomic on device memory; keep the word in host "
         "memory";
}

}  // namespace farpoint::ucp::detail
