#include "ucp/gpu_copies.hpp"

#include <algorithm>

#include "ucp/post.hpp"

namespace farpoint::ucp::detail {

void GpuCopies::started(Operation& copy) {
  copy.gpu_copy = ++last_copy_;
  ++copy.endpoint->gpu_copies;
  ++running_;
}

void GpuCopies::ended(Operation& copy) {
  const std::uint64_t number = std::exchange(copy.gpu_copy, 0);
  --copy.endpoint->gpu_copies;
  --running_;
  for (Held& held : held_) {
    const EndpointState* const endpoint = held.operation->endpoint;
    if (number <= held.last_copy && (endpoint == nullptr || endpoint == copy.endpoint))
      --held.remaining;
  }
}

// A close must not overtake a flush that is still held.
bool GpuCopies::must_hold(const EndpointState& endpoint) const {
  const auto is_its = [&](const Held& held) { return held.operation->endpoint == &endpoint; };
  return endpoint.gpu_copies != 0 || std::ranges::any_of(held_, is_its);
}

void GpuCopies::hold(Operation& operation, Call call) {
  const EndpointState* const endpoint = operation.endpoint;
  held_.push_back(
      {&operation, call, last_copy_, endpoint == nullptr ? running_ : endpoint->gpu_copies});
}

std::vector<GpuCopies::Held>::const_iterator GpuCopies::first_ready() const {
  return std::ranges::find(held_, 0U, &Held::remaining);
}

unsigned GpuCopies::release(WorkerState& worker) {
  for (unsigned released = 0;; ++released) {
    const auto ready = first_ready();
    if (ready == held_.end()) return released;
    const Held held = *ready;
    held_.erase(ready);
    Operation& operation = *held.operation;
    EndpointState* const endpoint = operation.endpoint;
    Status status = errc::cancelled;
    if (endpoint != nullptr && endpoint->status.failed() && endpoint->status != errc::closed) {
      status = endpoint->status;
    } else if (worker.native != nullptr && (endpoint == nullptr || endpoint->native != nullptr)) {
      status = submit(operation, [&](ucp_request_param_t& param, Operation&) {
        return held.call(worker, endpoint, param);
      });
    }
    if (!status.pending()) worker.finish(operation, status);
  }
}

}  // namespace farpoint::ucp::detail
