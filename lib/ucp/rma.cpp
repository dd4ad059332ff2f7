// Put, get and atomics.

#include <array>
#include <bit>

#include "ucp/blocks.hpp"
#include "ucp/post.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

using compat::AtomicSlot;

constexpr bool within(std::uint64_t first, std::uint64_t size, RemoteRange range) {
  const std::uint64_t offset = first - range.address;
  return offset <= range.size && size <= range.size - offset;
}

[[gnu::always_inline]] inline Status check_target(const EndpointState& endpoint,
                                                  const KeyState* key, std::uint64_t address,
                                                  std::size_t size, Waiter waiter) {
  if (key == nullptr) [[unlikely]]
    return waiter.end_now(errc::closed, "the key is empty");
  if (key->endpoint != &endpoint) [[unlikely]]
    return waiter.end_now(errc::invalid_argument, "the key was unpacked on another endpoint");
  if (!within(address, size, key->range)) [[unlikely]]
    return waiter.end_now(errc::out_of_bounds, "the access leaves the key's range");
  return {};
}

[[gnu::always_inline]] inline Status check_local(const EndpointState& endpoint,
                                                 const MemoryState* memory,
                                                 std::span<const std::byte> bytes, Waiter waiter) {
  if (memory == nullptr || memory->context != endpoint.worker->context) [[unlikely]]
    return waiter.end_now(errc::invalid_argument, "the Memory is empty, or of another context");
  const RemoteRange range{reinterpret_cast<std::uintptr_t>(memory->bytes.data()),
                          memory->bytes.size()};
  if (!within(reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size(), range)) [[unlikely]]
    return waiter.end_now(errc::out_of_bounds, "the buffer leaves its Memory");
  return {};
}

void describe_local(ucp_request_param_t& param, MemoryType type, Dependencies needs) {
  describe(param, type);
  if (needs.memory == nullptr) return;
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  param.memh = (*needs.memory)->native;
}

/// `call` is ucp_put_nbx or ucp_get_nbx.
template <auto call, class Byte>
[[gnu::always_inline]] inline Status put_or_get(EndpointState& endpoint, std::span<Byte> bytes,
                                                std::uint64_t address, const RemoteKey& remote,
                                                Local local, Waiter waiter) {
  const Lock lock(*endpoint.worker);
  Dependencies needs{.endpoint = &endpoint, .key = Access::state(remote).get()};
  Status status = check_usable(endpoint, &Features::rma, local.type, waiter);
  if (!status.ok()) return status;
  status = check_target(endpoint, needs.key, address, bytes.size(), waiter);
  if (!status.ok()) return status;
  if (bytes.empty()) return waiter.end_now({});
  if (local.memory != nullptr) {
    needs.memory = &Access::state(*local.memory);
    status = check_local(endpoint, needs.memory->get(), bytes, waiter);
    if (!status.ok()) return status;
    local.type = (*needs.memory)->type;
  }
  return post(*endpoint.worker, needs, waiter, [&](ucp_request_param_t& param, Operation&) {
    describe_local(param, local.type, needs);
    return call(endpoint.native, bytes.data(), bytes.size(), address, needs.key->native, &param);
  });
}

/// A block that completes immediately costs little more than `call`, ucp_put_nbx or ucp_get_nbx.
template <auto call>
Status post_blocks(EndpointState& endpoint, std::span<const Block> blocks, const RemoteKey& remote,
                   Local local) {
  WorkerState& worker = *endpoint.worker;
  const Lock lock(worker);
  Dependencies needs{.endpoint = &endpoint, .key = Access::state(remote).get()};
  if (const Status status = check_usable(endpoint, &Features::rma, local.type, {}); !status.ok())
    return status;
  ucp_request_param_t param;
  param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  param.cb.send = on_sent;
  if (local.memory != nullptr) needs.memory = &Access::state(*local.memory);
  describe_local(param, local.type, needs);
  ucp_ep* const native = endpoint.native;
  ucp_rkey* const key = needs.key->native;
  const std::uint64_t base = needs.key->range.address;
  for (auto block = blocks.begin(); block != blocks.end();) {
    // One Operation is reused until a block stays pending and so has to keep it.
    Operation& operation = worker.acquire();
    operation.outcome.status = Status::in_progress();
    param.user_data = &operation;
    void* request = nullptr;
    for (; request == nullptr && block != blocks.end(); ++block)
      request = call(native, block->local, block->length, base + block->offset, key, &param);
    const Status status = outcome_of(request, operation);
    status.pending() ? track(operation, needs, {}) : worker.recycle(operation);
    if (status.failed()) return status;
  }
  return {};
}

// These are in the order of AtomicOp.
constexpr std::array opcodes{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP,
                             UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,   UCP_ATOMIC_OP_XOR};

// A 32-bit atomic uses the first half of the 64-bit operand and result.
static_assert(std::endian::native == std::endian::little);

enum class Result { ignored, wanted };

AtomicSlot& acquire_slot(WorkerState& worker) {
  if (worker.free_atomic != nullptr) [[likely]] {
    return *std::exchange(worker.free_atomic, worker.free_atomic->next);
  }
  AtomicSlot& slot = worker.atomics.emplace_back();
  slot.worker = &worker;
  slot.request.resize(worker.context->request_size);
  return slot;
}

void recycle(AtomicSlot& slot) { slot.next = std::exchange(slot.worker->free_atomic, &slot); }

void on_atomic(void* /*request*/, ucs_status_t status, void* argument) {
  AtomicSlot& slot = *static_cast<AtomicSlot*>(argument);
  slot.status = status;
  if (slot.posting) return;
  Operation* const operation = std::exchange(slot.operation, nullptr);
  recycle(slot);
  if (operation == nullptr) return;
  operation->request = nullptr;
  operation->outcome.value = slot.reply;
  slot.worker->finish(*operation, to_status(status));
}

[[gnu::always_inline]] inline void* start_atomic(const EndpointState& endpoint,
                                                 const Atomic& atomic, std::uint64_t address,
                                                 const KeyState& key, Result result,
                                                 ucp_request_param_t& param, Operation& operation) {
  const bool compares = atomic.op == AtomicOp::compare_swap;
  // UCX has the two swaps only in their fetching form.
  const bool fetches = result == Result::wanted || compares || atomic.op == AtomicOp::swap;
  AtomicSlot& slot = acquire_slot(*endpoint.worker);
  const auto kind = fetches ? AtomicSlot::Kind::fetching : AtomicSlot::Kind::non_fetching;
  slot.prepare(param, kind);
  // For compare-swap, UCX takes the expected value as the operand and the new one as the reply.
  const std::uint64_t mask = atomic.size == 4 ? 0xffff'ffff : ~std::uint64_t{0};
  slot.operand = compares ? atomic.expected : atomic.operand;
  slot.reply = compares ? atomic.operand & mask : 0;
  slot.status = UCS_INPROGRESS;

  param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
  if (fetches) param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
  param.datatype = ucp_dt_make_contig(atomic.size);
  param.reply_buffer = &slot.reply;
  param.cb.send = on_atomic;
  param.user_data = &slot;
  slot.posting = true;
  void* const request =
      ucp_atomic_op_nbx(endpoint.native, opcodes[static_cast<std::size_t>(atomic.op)],
                        &slot.operand, 1, address, key.native, &param);
  slot.posting = false;

  if (UCS_PTR_IS_PTR(request) && slot.status == UCS_INPROGRESS) {
    slot.operation = &operation;
    return request;
  }
  operation.outcome.value = slot.reply;
  if (request == nullptr) slot.clean_for = kind;
  recycle(slot);
  return UCS_PTR_IS_PTR(request) ? UCS_STATUS_PTR(slot.status) : request;
}

[[gnu::always_inline]] inline Status post_atomic(EndpointState& endpoint, const Atomic& atomic,
                                                 std::uint64_t address, const RemoteKey& remote,
                                                 Result result, Waiter waiter) {
  const auto index = static_cast<std::size_t>(atomic.op);
  if ((atomic.size != 4 && atomic.size != 8) || index >= opcodes.size()) [[unlikely]]
    return waiter.end_now(errc::invalid_argument, "an atomic is an AtomicOp on 4 or 8 bytes");
  const Lock lock(*endpoint.worker);
  KeyState* const key = Access::state(remote).get();
  const auto feature = atomic.size == 4 ? &Features::atomic32 : &Features::atomic64;
  Status status = check_usable(endpoint, feature, MemoryType::host, waiter);
  if (!status.ok()) return status;
  status = check_target(endpoint, key, address, atomic.size, waiter);
  if (!status.ok()) return status;
  if ((address & (atomic.size - 1)) != 0) [[unlikely]]
    return waiter.end_now(errc::misaligned, "the address is not a multiple of the atomic's size");
  if (endpoint.handles_errors && !endpoint.worker->context->atomics_with_error_handling) {
    return waiter.end_now(
        errc::unsupported,
        "this UCX has no atomics on an endpoint that handles errors; use "
        "ErrorHandling::none, or set PROTO_ENABLE to n, which turns off put and get");
  }
  if (result == Result::wanted && atomic.op >= AtomicOp::bit_and) {
    if (const auto previous =
            compat::fetch_bitwise_on_cpu(endpoint, key->native, atomic, address)) {
      if (waiter.previous != nullptr) *waiter.previous = *previous;
      if (waiter.request != nullptr)
        Access::set_outcome(*waiter.request, {.status = {}, .value = *previous});
      return {};
    }
  }

  return post(*endpoint.worker, {.endpoint = &endpoint, .key = key}, waiter,
              [&](ucp_request_param_t& param, Operation& operation) {
                return start_atomic(endpoint, atomic, address, *key, result, param, operation);
              });
}

}  // namespace

Status detail::put_blocks(const Endpoint& endpoint, std::span<const Block> blocks,
                          const RemoteKey& key, Local local) {
  return post_blocks<ucp_put_nbx>(*Access::state(endpoint), blocks, key, local);
}

Status detail::get_blocks(const Endpoint& endpoint, std::span<const Block> blocks,
                          const RemoteKey& key, Local local) {
  return post_blocks<ucp_get_nbx>(*Access::state(endpoint), blocks, key, local);
}

[[gnu::flatten]] Request<> Endpoint::put(std::span<const std::byte> source, std::uint64_t address,
                                         const RemoteKey& key, Local local) const {
  return as_request<void>("a put", state_, [&](EndpointState& endpoint, Waiter waiter) {
    put_or_get<ucp_put_nbx>(endpoint, source, address, key, local, waiter);
  });
}

[[gnu::flatten]] Status Endpoint::put(std::span<const std::byte> source, std::uint64_t address,
                                      const RemoteKey& key, Local local,
                                      Completion& completion) const noexcept {
  if (!state_) return errc::closed;
  return put_or_get<ucp_put_nbx>(*state_, source, address, key, local, {.completion = &completion});
}

[[gnu::flatten]] Status Endpoint::put_implicit(std::span<const std::byte> source,
                                               std::uint64_t address, const RemoteKey& key,
                                               Local local) const noexcept {
  if (!state_) return errc::closed;
  return put_or_get<ucp_put_nbx>(*state_, source, address, key, local, {});
}

[[gnu::flatten]] Request<> Endpoint::get(std::span<std::byte> target, std::uint64_t address,
                                         const RemoteKey& key, Local local) const {
  return as_request<void>("a get", state_, [&](EndpointState& endpoint, Waiter waiter) {
    put_or_get<ucp_get_nbx>(endpoint, target, address, key, local, waiter);
  });
}

[[gnu::flatten]] Status Endpoint::get(std::span<std::byte> target, std::uint64_t address,
                                      const RemoteKey& key, Local local,
                                      Completion& completion) const noexcept {
  if (!state_) return errc::closed;
  return put_or_get<ucp_get_nbx>(*state_, target, address, key, local, {.completion = &completion});
}

[[gnu::flatten]] Status Endpoint::get_implicit(std::span<std::byte> target, std::uint64_t address,
                                               const RemoteKey& key, Local local) const noexcept {
  if (!state_) return errc::closed;
  return put_or_get<ucp_get_nbx>(*state_, target, address, key, local, {});
}

[[gnu::flatten]] Request<> Endpoint::apply(const Atomic& atomic, std::uint64_t address,
                                           const RemoteKey& key) const {
  return as_request<void>("an atomic", state_, [&](EndpointState& endpoint, Waiter waiter) {
    post_atomic(endpoint, atomic, address, key, Result::ignored, waiter);
  });
}

[[gnu::flatten]] Status Endpoint::apply(const Atomic& atomic, std::uint64_t address,
                                        const RemoteKey& key,
                                        Completion& completion) const noexcept {
  if (!state_) return errc::closed;
  return post_atomic(*state_, atomic, address, key, Result::ignored, {.completion = &completion});
}

[[gnu::flatten]] Request<std::uint64_t> Endpoint::fetch(const Atomic& atomic, std::uint64_t address,
                                                        const RemoteKey& key) const {
  return as_request<std::uint64_t>(
      "an atomic", state_, [&](EndpointState& endpoint, Waiter waiter) {
        post_atomic(endpoint, atomic, address, key, Result::wanted, waiter);
      });
}

[[gnu::flatten]] Status Endpoint::fetch(const Atomic& atomic, std::uint64_t address,
                                        const RemoteKey& key, std::uint64_t& previous,
                                        Completion& completion) const noexcept {
  if (!state_) return errc::closed;
  return post_atomic(*state_, atomic, address, key, Result::wanted,
                     {.completion = &completion, .previous = &previous});
}

}  // namespace farpoint::ucp
