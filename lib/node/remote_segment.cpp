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
        std::make_shared<RemoteHandle>(RemoteHandle{node_or_throw(core), link, import}));
  }

  std::weak_ptr<NodeCore> core;
  std::shared_ptr<Link> link;
  std::shared_ptr<Import> import;
};

void begin_open(NodeCore& core, const std::shared_ptr<OpenRequest>& request,
                const std::string& name, Duration timeout) {
  Link& link = *request->link;
  const std::uint64_t id = link.imports().begin(
      name, [request](std::shared_ptr<Import> import, std::optional<Error> error) {
        request->import = std::move(import);
        request->end(std::move(error));
      });
  request->on_end = [&link, id] { link.imports().forget(id); };
  request->begin(timeout, [&link, id, timeout] { return link.imports().expire(id, timeout); });
  if (!core.has_store()) {
    link.imports().ask(id, std::nullopt);
    return;
  }
  core.directory().find_segment(link.peer().name, name,
                                [&reactor = core.reactor(), request, id](
                                    std::optional<SegmentInfo> record, Directory::Failure failure) {
                                  const Reactor::Change change(reactor, Reactor::Then::leave);
                                  if (failure) {
                                    request->end(std::move(failure));
                                  } else {
                                    request->link->imports().ask(id, std::move(record));
                                  }
                                });
}

}  // namespace
}  // namespace detail

using detail::Handles;
using detail::Reactor;

Request<RemoteSegment> Endpoint::open(std::string_view name,
                                      const OperationOptions& options) const {
  const auto& [core, state] = Handles::of(*this);
  detail::Link& link = *state->link;
  const Reactor::Change change(core->reactor());
  const auto request = core->engine().make_request<detail::OpenRequest>(core, state->link);
  try {
    detail::check_name("segment", name);
    if (state->closed()) throw detail::closed_error(link.peer().name);
    if (!link.check_alive()) throw Error(*link.failure());
    begin_open(*core, request, std::string(name), core->timeout(options.timeout));
  } catch (const Error& error) {
    request->end(error);
  }
  return detail::make_request<RemoteSegment>(handle_, core->reactor(), request);
}

RemoteAddress RemoteSegment::at(std::uint64_t offset) const {
  Handles::of(*this);
  return Handles::address(*this, offset);
}

const std::string& RemoteSegment::name() const { return Handles::of(*this).import->segment.name; }

std::uint64_t RemoteSegment::size() const { return Handles::of(*this).import->segment.length; }

Access RemoteSegment::access() const { return Handles::of(*this).import->segment.access; }

Path RemoteSegment::path() const { return Handles::of(*this).import->path; }

Route RemoteSegment::route(std::string_view location) const {
  const auto& [core, link, import] = Handles::of(*this);
  const Reactor::Change change(core->reactor(), Reactor::Then::leave);
  return link->route(*import, std::string(location));
}

}  // namespace farpoint
