#include "base/format.hpp"
#include "base/text.hpp"
#include "node/segment_handle.hpp"

namespace farpoint {
namespace detail {

struct GrantHandle {
  explicit GrantHandle(std::shared_ptr<SegmentHandle> of)
      : core(of->core), segment(std::move(of)) {}
  GrantHandle(const GrantHandle&) = delete;
  GrantHandle& operator=(const GrantHandle&) = delete;
  ~GrantHandle() {
    if (!state || core->reactor().forked() || revoke_if_unused()) return;
    const Reactor::Change change(core->reactor(), Reactor::Then::leave);
    grants().revoke(*state);
  }

  Grants& grants() const { return core->engine().exports().grants(); }

  /// Returns whether the grant is released. A Lock, unlike a Change, wakes no thread.
  bool revoke_if_unused() {
    if (released.load(std::memory_order_acquire)) return true;
    const Reactor::Lock lock(core->reactor());
    if (core->reactor().closed()) return false;
    if (state->unused()) grants().revoke(*state);
    released.store(state->released(), std::memory_order_release);
    return state->released();
  }

  const std::shared_ptr<NodeCore> core;
  const std::shared_ptr<SegmentHandle> segment;
  std::shared_ptr<GrantState> state;
  std::atomic<bool> released = false;
};

namespace {

Error revocation_timeout_error(const GrantState& grant, Duration timeout) {
  std::vector<std::string> names;
  names.reserve(grant.claimants.size());
  for (const auto& [link, handle] : grant.claimants) names.push_back(quote(link->peer().name));
  return make_error(errc::timed_out,
                    "{} did not let go of grant {} within {}; leave its memory alone until another "
                    "`revoke` succeeds",
                    names.empty() ? "a GPU" : join(names), grant.id, format_duration(timeout));
}

}  // namespace
}  // namespace detail

using detail::Handles;
using detail::Reactor;

Grant Segment::grant() const {
  detail::SegmentHandle& self = Handles::of(*this);
  return within_memory([&] {
    auto grant = std::make_shared<detail::GrantHandle>(handle_);
    const Reactor::Lock lock(self.core->reactor());
    self.core->require_open();
    if (self.segment->withdrawn)
      throw make_error(errc::withdrawn, "segment {} was withdrawn, and has no grants",
                       quote(name()));
    grant->state = grant->grants().make(*self.segment);
    return Handles::wrap<Grant>(std::move(grant));
  });
}

std::uint64_t Grant::id() const { return Handles::of(*this).state->id; }

std::uint64_t Grant::count() const {
  const detail::GrantHandle& self = Handles::of(*this);
  const Reactor::Lock lock(self.core->reactor());
  return self.state->landed;
}

Request<> Grant::landed(std::uint64_t transfers, const OperationOptions& options) const {
  const detail::GrantHandle& self = Handles::of(*this);
  detail::NodeCore& core = *self.core;
  return within_memory([&] {
    const Reactor::Change change(core.reactor());
    if (core.reactor().closed()) return detail::refused<void>(self.core);
    const auto request = core.engine().make_request<detail::TimedRequest<void>>();
    self.grants().await(self.state, transfers, core.timeout(options.timeout), request);
    return detail::make_request<void>(self.core, core.reactor(), request);
  });
}

Request<> Grant::revoke(const OperationOptions& options) const {
  detail::GrantHandle& self = Handles::of(*this);
  detail::NodeCore& core = *self.core;
  if (self.revoke_if_unused()) {
    return {std::shared_ptr<detail::Driver>(self.core, &core.reactor()), std::in_place,
            std::monostate()};
  }
  const Duration timeout = core.timeout(options.timeout);
  const Reactor::Change change(core.reactor());
  if (core.reactor().closed()) return detail::refused<void>(self.core);
  const auto request = core.engine().make_request<detail::TimedRequest<void>>();
  self.grants().revoke(*self.state);
  if (self.state->released()) {
    request->end();
  } else {
    request->begin(timeout, [grant = self.state, timeout] {
      return detail::revocation_timeout_error(*grant, timeout);
    });
    self.state->when_released.emplace_back([weak = std::weak_ptr(request)] {
      if (const auto waiting = weak.lock()) waiting->end();
    });
  }
  return detail::make_request<void>(self.core, core.reactor(), request);
}

}  // namespace farpoint
