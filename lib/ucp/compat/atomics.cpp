#include "ucp/compat/atomics.hpp"

#include <dlfcn.h>
#include <uct/api/uct.h>

#include <sstream>

#include "ucp/compat/version.hpp"
#include "ucp/printed.hpp"
#include "ucp/state.hpp"

namespace farpoint::ucp::compat {
namespace {

// The fault is in one build and not in a version, so this tries the function out.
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
  std::istringstream lines(detail::printed([&](FILE* out) { ucp_ep_print_info(endpoint, out); }));
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const char* text) { return line.find(text) != std::string::npos; };
    if (!has(" amo#0")) continue;  // That role marks the lane which UCX prefers for atomics.
    if (has(":self/")) return AtomicLane::self;
    if (has(":sysv/") || has(":posix/") || has(":xpmem/")) return AtomicLane::shared_memory;
  }
  return AtomicLane::other;
}

template <class Word>
Word fetch_bitwise(void* target, AtomicOp op, Word operand) {
  const std::atomic_ref word(*static_cast<Word*>(target));
  if (op == AtomicOp::bit_and) return word.fetch_and(operand);
  return op == AtomicOp::bit_or ? word.fetch_or(operand) : word.fetch_xor(operand);
}

}  // namespace

bool new_atomics_handle_errors() { return older_than(15) || !older_than(23); }

std::optional<std::uint64_t> fetch_bitwise_on_cpu(detail::EndpointState& endpoint, ucp_rkey_h key,
                                                  const Atomic& atomic, std::uint64_t address) {
  static const bool faulty = loses_operand();
  if (!faulty) return std::nullopt;
  if (!endpoint.atomic_lane) endpoint.atomic_lane = atomic_lane(endpoint.native);
  if (endpoint.atomic_lane == AtomicLane::other) return std::nullopt;
  auto* target = reinterpret_cast<void*>(address);
  // UCX reaches memory that is not mapped here with a message, whose handler has no such fault.
  if (endpoint.atomic_lane == AtomicLane::shared_memory &&
      ucp_rkey_ptr(key, address, &target) != UCS_OK)
    return std::nullopt;
  if (atomic.size == 8) return fetch_bitwise(target, atomic.op, atomic.operand);
  return fetch_bitwise(target, atomic.op, static_cast<std::uint32_t>(atomic.operand));
}

}  // namespace farpoint::ucp::compat
