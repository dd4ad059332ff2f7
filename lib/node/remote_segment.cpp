// Endpoint::open and RemoteSegment.

#include "base/format.hpp"
#include "base/text.hpp"
#include "membership/names.hpp"
#include "node/core.hpp"

namespace farpoint {
namespace detail {
namespace {

struct OpenRequest final : TimedRequest<RemoteSegment> {
  OpenRequest(EventLoop& loop, const std::shared_ptr<NodeCore>& node, std::shared_ptr<Link> on)
      : TimedRequest(loop), core(node), link(std::move(on)) {}
  Slot<RemoteSegment> get() const override {
    return Handles::wrap<RemoteSegment>(
        std::make_shared<RemoteHandle>(RemoteHandle{node_or_throw(core), link, segment}));
  }

  std::weak_ptr<NodeCore> core;
  std::shared_ptr<Link> link;
  std::shared_ptr<ImportedSegment> segment;
};

void begin_open(NodeCore& core, const std::shared_ptr<OpenRequest>& request,
                const std::string& name, NameWait wait) {
  Link& link = *request->link;
  const Duration timeout = wait.timeout;
  const std::uint64_t id = link.imports().begin(
      name,
      [request](std::shared_ptr<ImportedSegment> segment, std::optional<Error> error) {
        request->segment = std::move(segment);
        request->end(std::move(error));
      },
      wait.if_absent);
  request->on_end = [&link, id] { link.imports().forget(id); };
  request->begin(timeout, [&link, id, timeout] { return link.imports().expire(id, timeout); });
  if (!core.has_store()) {
    link.imports().ask(id, std::nullopt);
    return;
  }
  core.directory().find_segment(link.peer().name, name,
                                [&reactor = core.reactor(), weak = std::weak_ptr(request), id](
                                    std::optional<SegmentInfo> record, Directory::Failure failure) {
                                  const Reactor::Change change(reactor, Reactor::Then::leave);
                                  // Holding the request would keep its segment open.
                                  const auto waiting = weak.lock();
                                  if (!waiting) return;
                                  if (failure) {
                                    waiting->end(std::move(failure));
                                  } else {
                                    waiting->link->imports().ask(id, std::move(record));
                                  }
                                });
}

Import& slowest_region(const RemoteSegment& segment) {
  return *std::ranges::max_element(Handles::of(segment).segment->regions, {}, &Import::path);
}

}  // namespace
}  // namespace detail

using detail::Handles;
using detail::Reactor;

Request<RemoteSegment> Endpoint::open(std::string_view name,
                                      const OperationOptions& options) const {
  const detail::EndpointHandle& self = Handles::of(*this);
  detail::NodeCore& core = *self.core;
  detail::Link& link = *self.state->link;
  return within_memory([&] {
    const Reactor::Change change(core.reactor());
    const auto request =
        core.engine().make_request<detail::OpenRequest>(self.core, self.state->link);
    try {
      core.require_open();
      detail::check_name("segment", name);
      if (self.state->closed()) throw detail::closed_error(link.peer().name);
      if (!link.check_alive()) throw Error(*link.failure());
      begin_open(core, request, std::string(name), core.name_wait(options.timeout));
    } catch (const Error& error) {
      request->end(error);
    }
    return detail::make_request<RemoteSegment>(handle_, core.reactor(), request);
  });
}

RemoteAddress RemoteSegment::at(std::uint64_t offset) const {
  Handles::of(*this);
  return Handles::address(*this, offset);
}

const std::string& RemoteSegment::name() const {
  return Handles::of(*this).segment->regions.front().segment.name;
}

const std::string& RemoteSegment::metadata() const { return Handles::of(*this).segment->metadata; }

std::uint64_t RemoteSegment::size() const { return Handles::of(*this).segment->offsets.size(); }

std::span<const std::uint64_t> RemoteSegment::region_sizes() const {
  return Handles::of(*this).segment->sizes;
}

Access RemoteSegment::access() const {
  return Handles::of(*this).segment->regions.front().segment.access;
}

Path RemoteSegment::path() const { return detail::slowest_region(*this).path; }

Route RemoteSegment::route(std::string_view location) const {
  const detail::RemoteHandle& self = Handles::of(*this);
  const Reactor::Change change(self.core->reactor(), Reactor::Then::leave);
  self.core->require_open();
  return self.link->route(detail::slowest_region(*this), std::string(location));
}

}  // namespace farpoint
