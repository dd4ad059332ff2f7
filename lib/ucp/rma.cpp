// Put, get and atomics.

#include <array>
#include <bit>

#include "ucp/blocks.hpp"
#include "ucp/post.hpp"

namespace farpoint::ucp {
using namespace detail;
namespace {

using compat::AtomicSlot;

/// Like `within`, but false for a `size` of 0, which makes it shorter.
[[gnu::always_inline]] inline bool has_bytes_within(std::uint64_t first, std::uint64_t size,
                                                    RemoteRange range) {
  std::uint64_t room = 0;
  if (__builtin_sub_overflow(range.size, first - range.address, &room)) [[unlikely]]
    return false;
  return size - 1 < room;
}

/// Whether an access is valid and not empty, and needs neither a lock nor a GPU. On shared memory a
/// call costs UCX about 100 instructions, so the common case is told apart in as few as possible.
/// Any other goes through the checks below, which say what is wrong.
[[gnu::always_inline]] inline bool is_plain(const EndpointState& endpoint, const KeyState* key,
                                            std::uint64_t address, std::size_t size) {
  return key != nullptr && key->plain_on == &endpoint && endpoint.is_plain() &&
         has_bytes_within(address, size, key->range);
}

[[gnu::always_inline]] inline Status check_target(const EndpointState& endpoint,
                                                  const KeyState* key, std::uint64_t address,
                                                  std::size_t size, Waiter waiter) {
  if (key == nullptr) [[unlikely]]
    return waiter.end_now(errc::closed, "the key is empty");
  if (key->endpoint != &endpoint) [[unlikely]]
    return waiter.end_now(errc::invalid_argument, key->inherited()
                                                      ? made_before_fork
                                                      : "the key was unpacked on another endpoint");
  if (!within(address, size, key->range)) [[unlikely]]
    return waiter.end_now(errc::out_of_bounds, "the access leaves the key's range");
  return {};
}

[[gnu::always_inline]] inline Status check_protocol(const EndpointState& endpoint, KeyState& key,
                                                    MemoryType local, Waiter waiter) {
  if (local != MemoryType::cuda && !key.on_gpu) [[likely]]
    return {};
  const char* const why = cannot_put_or_get(endpoint, key, local);
  return why == nullptr ? Status() : waiter.end_now(errc::unsupported, why);
}

void describe_local(ucp_request_param_t& param, MemoryType type, Dependencies needs) {
  describe(param, type);
  if (needs.memory == nullptr) return;
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  param.memh = (*needs.memory)->native;
}

template <auto call, class Byte>
[[gnu::noinline]] Status put_or_get_in_general(EndpointState& endpoint, std::span<Byte> bytes,
                                               std::uint64_t address, const RemoteKey& remote,
                                               const Local& given, RequestBase* request,
                                               Completion* completion) {
  const Waiter waiter{request, completion};
  Local local = given;
  const Lock lock(*endpoint.worker);
  Dependencies needs{.endpoint = &endpoint, .key = Access::state(remote).get()};
  Status status = check_usable(endpoint, &Features::rma, waiter);
  if (!status.ok()) return status;
  status = check_target(endpoint, needs.key, address, bytes.size(), waiter);
  if (!status.ok()) return status;
  if (bytes.empty()) return waiter.end_now({});
  ConstBuffer buffer =
      local.memory != nullptr ? ConstBuffer(bytes, *local.memory) : ConstBuffer(bytes, local.type);
  status = check_memory(*endpoint.worker, buffer, waiter);
  if (!status.ok()) return status;
  needs.memory = memory_of(buffer);
  local.type = Access::type(buffer);
  status = check_protocol(endpoint, *needs.key, local.type, waiter);
  if (!status.ok()) return status;
  return post(*endpoint.worker, needs, waiter, [&](ucp_request_param_t& param, Operation&) {
    describe_local(param, local.type, needs);
    return call(endpoint.native, bytes.data(), bytes.size(), address, needs.key->native, &param);
  });
}

/// The rest of a plain put or get that UCX has not completed at once with success.
[[gnu::noinline]] Status settle(void* request, KeyState& key, const Memory* memory,
                                RequestBase* handle, Completion* completion) {
  return adopt(request, {key.endpoint, &key, memory != nullptr ? &Access::state(*memory) : nullptr},
               handle, completion);
}

/// Returns the parameters for a plain put or get of these bytes, or null if it is not plain.
[[gnu::always_inline]] inline const ucp_request_param_t* plain_param(
    const WorkerState& worker, std::span<const std::byte> bytes, const Local& local) {
  if (local.memory == nullptr) return detail::plain_param(local.type);
  const MemoryState* const memory = Access::state(*local.memory).get();
  const bool plain = memory != nullptr && memory->plain_for == worker.context.get() &&
                     has_bytes_within(reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size(),
                                      {reinterpret_cast<std::uintptr_t>(memory->bytes.data()),
                                       memory->bytes.size()});
  return plain ? &memory->plain_param : nullptr;
}

/// `call` is ucp_put_nbx or ucp_get_nbx.
template <auto call, class Byte>
[[gnu::always_inline]] inline Status put_or_get(EndpointState& endpoint, std::span<Byte> bytes,
                                                std::uint64_t address, const RemoteKey& remote,
                                                const Local& local, Waiter waiter) {
  KeyState* const key = Access::state(remote).get();
  const WorkerState& worker = *endpoint.worker;
  const ucp_request_param_t* const param =
      is_plain(endpoint, key, address, bytes.size()) ? plain_param(worker, bytes, local) : nullptr;
  if (param == nullptr) [[unlikely]]
    return put_or_get_in_general<call>(endpoint, bytes, address, remote, local, waiter.request,
                                       waiter.completion);
  void* const request = worker.mark.around([&] {
    return call(endpoint.native, bytes.data(), bytes.size(), address, key->native, param);
  });
  if (request != nullptr) [[unlikely]]
    return settle(request, *key, local.memory, waiter.request, waiter.completion);
  return waiter.end_now({});
}

/// A block that completes immediately costs little more than `call`, ucp_put_nbx or ucp_get_nbx.
template <auto call>
Status post_blocks(EndpointState& endpoint, std::span<const Block> blocks, const RemoteKey& remote,
                   Local local) {
  WorkerState& worker = *endpoint.worker;
  const Lock lock(worker);
  Dependencies needs{.endpoint = &endpoint, .key = Access::state(remote).get()};
  if (local.memory != nullptr) needs.memory = &Access::state(*local.memory);
  Status usable = check_usable(endpoint, &Features::rma, {});
  if (!usable.ok() || blocks.empty()) return usable;
  ConstBuffer first(std::span(blocks[0].local, blocks[0].length),
                    needs.memory != nullptr ? (*needs.memory)->type : local.type);
  usable = check_memory(worker, first, {});
  if (usable.ok()) usable = check_protocol(endpoint, *needs.key, Access::type(first), {});
  if (!usable.ok()) return usable;
  ucp_request_param_t param;
  param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  param.cb.send = on_sent;
  describe_local(param, Access::type(first), needs);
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

[[gnu::noinline]] void add_slot(WorkerState& worker) {
  AtomicSlot& slot = worker.atomics.emplace_back();
  slot.worker = &worker;
  slot.request.resize(worker.context->request_size);
  worker.free_atomic = &slot;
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

[[gnu::always_inline]] inline Status end_atomic(Status status, std::uint64_t previous,
                                                Waiter waiter) {
  if (waiter.previous != nullptr && status.ok()) *waiter.previous = previous;
  if (waiter.request != nullptr)
    Access::set_outcome(*waiter.request, {.status = status, .value = previous});
  return status;
}

/// The rest of an atomic that UCX has not completed at once with success. Only one that is pending
/// needs an Operation.
[[gnu::noinline]] Status settle(void* request, AtomicSlot& slot, KeyState& key, RequestBase* handle,
                                Completion* completion, std::uint64_t* previous) {
  const Waiter waiter{handle, completion, previous};
  if (UCS_PTR_IS_ERR(request) || slot.status != UCS_INPROGRESS) {
    recycle(slot);
    return end_atomic(
        to_status(UCS_PTR_IS_ERR(request) ? UCS_PTR_RAW_STATUS(request) : slot.status), slot.reply,
        waiter);
  }
  Operation& operation = slot.worker->acquire();
  operation.outcome.status = Status::in_progress();
  operation.request = request;
  slot.operation = &operation;
  track(operation, {.endpoint = key.endpoint, .key = &key}, waiter);
  return Status::in_progress();
}

/// The caller holds the worker's lock, and has made sure of a free slot and a free Operation.
[[gnu::always_inline]] inline Status start_atomic(const Atomic& atomic, std::uint64_t address,
                                                  KeyState& key, Result result, Waiter waiter) {
  const bool compares = atomic.op == AtomicOp::compare_swap;
  // UCX has the two swaps only in their fetching form.
  const bool fetches = result == Result::wanted || compares || atomic.op == AtomicOp::swap;
  WorkerState& worker = *key.endpoint->worker;
  AtomicSlot& slot = *std::exchange(worker.free_atomic, worker.free_atomic->next);
  const auto kind = fetches ? AtomicSlot::Kind::fetching : AtomicSlot::Kind::non_fetching;
  ucp_request_param_t param;  // UCX reads only the fields in the mask.
  param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                       UCP_OP_ATTR_FIELD_DATATYPE | (fetches ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
  slot.prepare(param, kind);
  // For compare-swap, UCX takes the expected value as the operand and the new one as the reply.
  const std::uint64_t mask = atomic.size == 4 ? 0xffff'ffff : ~std::uint64_t{0};
  slot.operand = compares ? atomic.expected : atomic.operand;
  slot.reply = compares ? atomic.operand & mask : 0;
  slot.status = UCS_INPROGRESS;

  param.datatype = ucp_dt_make_contig(atomic.size);
  param.reply_buffer = &slot.reply;
  param.cb.send = on_atomic;
  param.user_data = &slot;
  slot.posting = true;
  void* const request =
      ucp_atomic_op_nbx(key.endpoint->native, opcodes[static_cast<std::size_t>(atomic.op)],
                        &slot.operand, 1, address, key.native, &param);
  slot.posting = false;
  if (request != nullptr) [[unlikely]]
    return settle(request, slot, key, waiter.request, waiter.completion, waiter.previous);
  slot.clean_for = kind;
  recycle(slot);
  return end_atomic({}, slot.reply, waiter);
}

[[gnu::noinline]] Status post_atomic_in_general(EndpointState& endpoint, const Atomic& atomic,
                                                std::uint64_t address, const RemoteKey& remote,
                                                Result result, RequestBase* request,
                                                Completion* completion, std::uint64_t* fetched) {
  const Waiter waiter{request, completion, fetched};
  const auto index = static_cast<std::size_t>(atomic.op);
  if ((atomic.size != 4 && atomic.size != 8) || index >= opcodes.size()) [[unlikely]]
    return waiter.end_now(errc::invalid_argument, "an atomic is an AtomicOp on 4 or 8 bytes");
  const Lock lock(*endpoint.worker);
  KeyState* const key = Access::state(remote).get();
  const auto feature = atomic.size == 4 ? &Features::atomic32 : &Features::atomic64;
  Status status = check_usable(endpoint, feature, waiter);
  if (!status.ok()) return status;
  status = check_target(endpoint, key, address, atomic.size, waiter);
  if (!status.ok()) return status;
  status = check_protocols(endpoint, waiter);
  if (!status.ok()) return status;
  if ((address & (atomic.size - 1)) != 0) [[unlikely]]
    return waiter.end_now(errc::misaligned, "the address is not a multiple of the atomic's size");
  if (key->on_gpu) [[unlikely]] {
    if (const char* const why = cannot_do_atomics(endpoint, *key))
      return waiter.end_now(errc::unsupported, why);
  }
  if (endpoint.handles_errors() && !endpoint.worker->context->atomics_with_error_handling) {
    return waiter.end_now(
        errc::unsupported,
        "this UCX has no atomics on an endpoint that handles errors; use "
        "ErrorHandling::none, or set PROTO_ENABLE to n, which on UCX 1.22 turns off put and get");
  }
  if (result == Result::wanted && atomic.op >= AtomicOp::bit_and) {
    if (const auto previous = compat::fetch_bitwise_on_cpu(endpoint, key->native, atomic, address))
      return end_atomic({}, *previous, waiter);
  }
  WorkerState& worker = *endpoint.worker;
  if (worker.free == nullptr) worker.grow();
  if (worker.free_atomic == nullptr) add_slot(worker);
  if (atomic.size == 8) key->plain_atomics = true;
  return start_atomic(atomic, address, *key, result, waiter);
}

[[gnu::always_inline]] inline Status post_atomic(EndpointState& endpoint, const Atomic& atomic,
                                                 std::uint64_t address, const RemoteKey& remote,
                                                 Result result, Waiter waiter) {
  KeyState* const key = Access::state(remote).get();
  const WorkerState& worker = *endpoint.worker;
  if (atomic.size != 8 ||
      static_cast<std::size_t>(atomic.op) >= static_cast<std::size_t>(AtomicOp::bit_and) ||
      address % 8 != 0 || !is_plain(endpoint, key, address, 8) || !key->plain_atomics ||
      worker.free_atomic == nullptr || worker.free == nullptr) [[unlikely]]
    return post_atomic_in_general(endpoint, atomic, address, remote, result, waiter.request,
                                  waiter.completion, waiter.previous);
  return worker.mark.around([&] {
    return start_atomic({atomic.op, atomic.operand, atomic.expected, 8}, address, *key, result,
                        waiter);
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
