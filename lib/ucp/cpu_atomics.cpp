// Debian 12's libuct loses the operand of a fetching and, or and xor on memory that it reaches with
// the CPU, and reports success. Where the loaded UCX shows that fault, these are done here.

#include "ucp/cpu_atomics.hpp"

#include <dlfcn.h>
#include <uct/api/uct.h>

#include "ucp/lanes.hpp"

namespace farpoint::ucp::detail {
namespace {

bool loses_operand() {
  const auto fetch = reinterpret_cast<uct_ep_atomic64_fetch_func_t>(
      dlsym(RTLD_DEFAULT, "uct_sm_ep_atomic64_fetch"));
  if (fetch == nullptr) return false;
  std::uint64_t word = 0b01;
  std::uint64_t previous = 0;
  fetch(nullptr, UCT_ATOMIC_OP_OR, 0b10, &previous, reinterpret_cast<std::uintptr_t>(&word), 0,
        nullptr);
  return word != 0b11;
}

AtomicLane atomic_lane(ucp_ep_h endpoint) {
  const std::string transport = atomic_transport(endpoint);
  if (transport == "self") return AtomicLane::self;
  const bool shared = transport == "sysv" || transport == "posix" || transport == "xpmem";
  return shared ? AtomicLane::shared_memory : AtomicLane::other;
}

template <class Word>
Word fetch_bitwise(void* target, AtomicOp op, Word operand) {
  const std::atomic_ref word(*static_cast<Word*>(target));
  if (op == AtomicOp::bit_and) return word.fetch_and(operand);
  return op == AtomicOp::bit_or ? word.fetch_or(operand) : word.fetch_xor(operand);
}

}  // namespace

std::optional<std::uint64_t> fetch_bitwise_for_ucx(EndpointState& endpoint, const KeyState& key,
                                                   const Atomic& atomic, std::uint64_t address) {
  static const bool faulty = loses_operand();
  if (!faulty) return std::nullopt;
  if (!endpoint.atomic_lane) endpoint.atomic_lane = atomic_lane(endpoint.native);
  if (endpoint.atomic_lane == AtomicLane::other) return std::nullopt;
  auto* target = reinterpret_cast<void*>(address);
  // Memory that is not mapped here is reached by a message, whose handler is sound.
  if (endpoint.atomic_lane == AtomicLane::shared_memory &&
      ucp_rkey_ptr(key.native, address, &target) != UCS_OK) {
    return std::nullopt;
  }
  if (atomic.size == 8) return fetch_bitwise(target, atomic.op, atomic.operand);
  return fetch_bitwise(target, atomic.op, static_cast<std::uint32_t>(atomic.operand));
}

}  // namespace farpoint::ucp::detail
