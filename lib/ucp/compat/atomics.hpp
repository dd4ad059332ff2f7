#pragma once

#include <ucp/api/ucp.h>

#include <cstring>
#include <optional>
#include <vector>

#include "farpoint/ucp/types.hpp"

namespace farpoint::ucp::compat {

/// All the memory that UCX touches during an atomic. UCX 1.13 never completes an atomic that was
/// still queued when its endpoint closed or failed, so `WorkerState::end_atomics` completes the
/// Operation, and the slot stays behind for UCX.
struct AtomicSlot {
  enum class Kind { none, fetching, non_fetching };

  /// Gives UCX the slot's memory for its request.
  void prepare(ucp_request_param_t& param, Kind kind) {
    // UCX 1.13 reads request fields that it has not set, so they must be zero. An atomic that
    // completed immediately has set only the fields that the next one of its kind sets again.
    if (std::exchange(clean_for, Kind::none) != kind)
      std::memset(request.data(), 0, request.size());
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
    param.request = request.data() + request.size();  // UCX uses the bytes before this address.
    // Without the flag, UCX 1.13 reports a queued atomic as complete while it still needs the key.
    if (kind == Kind::non_fetching) param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
  }

  detail::WorkerState* worker = nullptr;
  AtomicSlot* next = nullptr;              // Links the free list.
  detail::Operation* operation = nullptr;  // Set while an Operation waits for this atomic.
  bool posting = false;                    // True during ucp_atomic_op_nbx.
  Kind clean_for = Kind::none;             // Which kind may reuse `request` without zeroing it.
  ucs_status_t status = UCS_OK;
  std::uint64_t operand = 0;
  std::uint64_t reply = 0;
  std::vector<std::byte> request;
};

/// Whether UCX's new protocols can do atomics on an endpoint with ErrorHandling::peer. From 1.15 to
/// 1.22 they cannot, and posting one fails the endpoint. PROTO_ENABLE=n selects the old protocols,
/// which in 1.22 have atomics but no put or get.
bool new_atomics_handle_errors();

enum class AtomicLane { self, shared_memory, other };

/// Debian 12's UCX 1.13.1 loses the operand of a fetching and, or or xor over `self` and shared
/// memory, and reports success. In that case this does the atomic with the CPU and returns the
/// previous value. Otherwise it returns nothing. The caller holds the worker's lock.
std::optional<std::uint64_t> fetch_bitwise_on_cpu(detail::EndpointState& endpoint, ucp_rkey_h key,
                                                  const Atomic& atomic, std::uint64_t address);

}  // namespace farpoint::ucp::compat
