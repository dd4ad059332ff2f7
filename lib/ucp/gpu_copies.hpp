#pragma once

#include <ucp/api/ucp.h>

#include <cstdint>
#include <vector>

#include "farpoint/ucp/types.hpp"

namespace farpoint::ucp::detail {

/// Holds back a worker's flushes and closes until the puts and gets on a peer's GPU that came
/// before them have completed, where compat::flush_misses_copies. The caller holds the worker's
/// lock.
class GpuCopies {
 public:
  /// Makes the UCP call that was held back. The endpoint is null for a worker's flush.
  using Call = void* (*)(WorkerState&, EndpointState*, ucp_request_param_t&);

  void started(Operation& copy);
  void ended(Operation& copy);
  bool any_running() const { return running_ != 0; }

  /// Whether a graceful close of that endpoint has to be held.
  bool must_hold(const EndpointState& endpoint) const;
  /// `operation` is pending already, and depends on the endpoint if there is one.
  void hold(Operation& operation, Call call);
  bool any_held() const { return !held_.empty(); }
  bool any_ready() const { return any_held() && first_ready() != held_.end(); }
  /// Makes the calls that wait for nothing more, and returns their number. It can run Completions.
  unsigned release(WorkerState& worker);

 private:
  struct Held {
    Operation* operation;
    Call call;
    std::uint64_t last_copy;
    std::size_t remaining;
  };

  std::vector<Held>::const_iterator first_ready() const;

  std::uint64_t last_copy_ = 0;
  std::size_t running_ = 0;
  std::vector<Held> held_;
};

}  // namespace farpoint::ucp::detail
