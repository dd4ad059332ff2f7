// A node's own segments and registered memory.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "farpoint/topology/topology.hpp"
#include "membership/names.hpp"
#include "node/core.hpp"

namespace farpoint {
namespace detail {

struct SegmentHandle {
  SegmentHandle(std::shared_ptr<NodeCore> node, std::shared_ptr<Export> own)
      : core(std::move(node)),
        segment(std::move(own)),
        name(segment->info.name),
        bytes(segment->bytes, segment->info.length),
        device(segment->on_device ? segment->region : nullptr) {}
  SegmentHandle(const SegmentHandle&) = delete;
  SegmentHandle& operator=(const SegmentHandle&) = delete;
  ~SegmentHandle();

  const std::shared_ptr<NodeCore> core;
  const std::shared_ptr<Export> segment;
  const std::string name;
  const std::span<std::byte> bytes;
  const std::shared_ptr<Region> device;  // Keeps it in DeviceRanges after a withdrawal.
};

namespace {

using namespace std::chrono_literals;

// Calls wait at most this long for the store. Peers can open a segment without its record.
constexpr Duration max_store_wait = 1s;

struct Storage {
  std::span<std::byte> bytes;
  std::shared_ptr<void> backing;
  std::uint64_t arena_offset = 0;
};

void when_released(Export& segment, std::function<void()> call) {
  if (segment.released()) {
    call();
  } else {
    segment.when_released.push_back(std::move(call));
  }
}

Error withdrawal_timeout_error(const Export& segment, Duration timeout) {
  std::vector<std::string> names;
  for (const auto& [link, handle] : segment.importers) names.push_back(quote(link->peer().name));
  return make_error(
      errc::timed_out,
      "{} did not let go of segment {} within {}; its memory is held until they answer or die",
      join(names), quote(segment.info.name), format_duration(timeout));
}

/// Call it with the node's lock held. The request ends once every importer has released the
/// segment, and its record has been erased from the store or `max_store_wait` has passed.
std::shared_ptr<TimedRequest<void>> begin_withdrawal(NodeCore& core,
                                                     const std::shared_ptr<Export>& segment,
                                                     Duration timeout) {
  auto request = core.engine().make_request<TimedRequest<void>>();
  const auto retracted = core.engine().make_request<TimedRequest<void>>();
  request->begin(timeout, [segment, timeout] {
    return segment->released() ? std::nullopt
                               : std::optional(withdrawal_timeout_error(*segment, timeout));
  });
  retracted->observed = true;  // The directory retries, and logs its own warning.
  retracted->begin(max_store_wait, [] { return std::nullopt; });
  retracted->on_end = [segment, weak = std::weak_ptr(request)] {
    when_released(*segment, [weak] {
      if (const auto waiting = weak.lock()) waiting->end();
    });
  };
  const bool listed = segment->listed();
  core.engine().exports().withdraw(*segment);
  if (listed) {
    core.directory().retract(segment->info.name, completion_callback(core.reactor(), retracted));
  } else {
    retracted->end();
  }
  return request;
}

/// Blocks until no peer can access borrowed memory, which the program may free next.
void wait_for_importers(NodeCore& core, const std::shared_ptr<Export>& segment) {
  Reactor& reactor = core.reactor();
  const auto released = std::make_shared<State>();
  {
    const Reactor::Change change(reactor);
    when_released(*segment, [&reactor, released] { reactor.finish(*released); });
  }
  if (reactor.wait(*released, deadline_after(core.timeout({})))) return;
  {
    // Peers never map borrowed memory, so ending their links is enough to stop their access.
    const Reactor::Change change(reactor);
    if (!segment->released())
      log::warn("ending links: {}", withdrawal_timeout_error(*segment, core.timeout({})).what());
    for (const auto& [link, handle] : segment->importers)
      link->end("this node did not let go of a withdrawn segment", {});
  }
  reactor.wait(*released, Deadline::max());
}

Segment make_segment(const std::shared_ptr<NodeCore>& core, std::string_view name, Storage memory,
                     const SegmentOptions& options) {
  const auto segment = std::make_shared<Export>();
  segment->backing = std::move(memory.backing);
  segment->region = core->make_region(memory.bytes, options.location, options.access);
  segment->bytes = memory.bytes.data();
  segment->on_device = segment->region->on_device();
  segment->hidden = options.hidden;
  segment->unlisted = options.unlisted || !core->has_store();
  SegmentInfo& info = segment->info;
  info.name = name;
  info.address = reinterpret_cast<std::uintptr_t>(memory.bytes.data());
  info.length = memory.bytes.size();
  info.location = segment->region->location();
  info.access = options.access;
  info.atomics = options.atomics;
  info.arena_offset = memory.arena_offset;

  Reactor& reactor = core->reactor();
  std::shared_ptr<SegmentHandle> handle;
  const auto stored = std::make_shared<TimedRequest<void>>(reactor);
  stored->observed = true;
  {
    const Reactor::Change change(reactor);
    core->engine().exports().add(segment);
    handle = std::make_shared<SegmentHandle>(core, segment);
    if (!segment->listed()) return Handles::wrap<Segment>(std::move(handle));
    core->directory().publish(info, completion_callback(reactor, stored));
  }
  if (reactor.wait(*stored, deadline_after(max_store_wait)) && stored->error) {
    log::info("segment {} is not in the store yet: {}", quote(name), stored->error->what());
  }
  return Handles::wrap<Segment>(std::move(handle));
}

Storage map_file(const std::filesystem::path& path, Access access) {
  const std::string what = "cannot expose the file " + quote(path.native());
  const bool writable = access == Access::read_write;
  // Without O_NONBLOCK, opening a FIFO would wait for its other end.
  const Fd file =
      checked_fd(open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK), what);
  struct stat status {};
  if (fstat(file.get(), &status) != 0) throw system_error(what);
  if (!S_ISREG(status.st_mode))
    throw make_error(errc::invalid_argument, "{}: it is not a regular file", what);
  const auto mapping = std::make_shared<Mapping>(
      file, 0, status.st_size, writable ? PROT_READ | PROT_WRITE : PROT_READ, what);
  return {mapping->bytes(), mapping};
}

}  // namespace

SegmentHandle::~SegmentHandle() {
  if (core->reactor().forked()) {
    std::ignore = new std::shared_ptr(segment);  // Leak it: freeing would drop the parent's pages.
    return;
  }
  std::shared_ptr<void> backing;
  bool borrowed = false;
  {
    const Reactor::Change change(core->reactor(), Reactor::Then::leave);
    if (segment->listed()) core->directory().retract(name, nullptr);
    core->engine().exports().withdraw(*segment);
    if (segment->released()) {
      backing = std::move(segment->backing);
      return;
    }
    borrowed = !segment->backing.use_count();
    segment->orphaned = !borrowed;
  }
  try {
    if (borrowed) {
      wait_for_importers(*core, segment);
    } else {
      core->reactor().callbacks().start();
    }
  } catch (const Error& error) {
    log::warn("the memory of segment {} is held until the node ends: {}", quote(name),
              error.what());
  }
}

}  // namespace detail

using detail::Handles;
using detail::Reactor;

Segment Node::allocate(std::string_view name, std::size_t size,
                       const SegmentOptions& options) const {
  detail::NodeCore& core = Handles::of(*this);
  detail::check_name("segment", name);
  const ucp::MemoryType type = detail::memory_type_at(options.location, core.domains());
  if (type != ucp::MemoryType::host) {
    const auto memory = std::make_shared<ucp::Memory>(detail::allocate_on_device(size, type));
    return detail::make_segment(handle_, name, {memory->bytes(), memory}, options);
  }
  auto [memory, bytes, offset] =
      core.engine().arena().allocate(size, "cannot allocate segment " + quote(name));
  if (options.location.starts_with("cpu:")) bind_memory(bytes.data(), size, options.location);
  return detail::make_segment(handle_, name, {bytes, std::move(memory), offset}, options);
}

Segment Node::expose(std::string_view name, std::span<std::byte> bytes,
                     const SegmentOptions& options) const {
  Handles::of(*this);
  detail::check_name("segment", name);
  return detail::make_segment(handle_, name, {bytes, options.keep_alive}, options);
}

Segment Node::expose_file(std::string_view name, const std::filesystem::path& file,
                          const SegmentOptions& options) const {
  Handles::of(*this);
  detail::check_name("segment", name);
  return detail::make_segment(handle_, name, detail::map_file(file, options.access), options);
}

Memory Node::register_memory(std::span<std::byte> bytes, const MemoryOptions& options) const {
  auto region = Handles::of(*this).make_region(bytes, options.location, Access::read_write);
  return Handles::wrap<Memory>(
      std::make_shared<detail::MemoryHandle>(detail::MemoryHandle{handle_, std::move(region)}));
}

const std::string& Segment::name() const { return Handles::of(*this).name; }

std::span<std::byte> Segment::bytes() const { return Handles::of(*this).bytes; }

Request<> Segment::publish(const OperationOptions& options) const {
  detail::NodeCore& core = *Handles::of(*this).core;
  detail::Export& segment = *handle_->segment;
  const Duration timeout = core.timeout(options.timeout);
  const Reactor::Change change(core.reactor());
  const auto request = core.engine().make_request<detail::TimedRequest<void>>();
  if (segment.withdrawn) {
    request->end(make_error(
        errc::withdrawn, "segment {} was withdrawn, and cannot be published again", quote(name())));
  } else if (core.engine().exports().reveal(segment); segment.unlisted) {
    request->end();
  } else {
    request->begin(timeout, [what = quote(name()), url = core.directory().url(), timeout] {
      return make_error(errc::timed_out, "the store at {} did not list segment {} within {}", url,
                        what, format_duration(timeout));
    });
    core.directory().publish(segment.info, completion_callback(core.reactor(), request));
  }
  return detail::make_request<void>(handle_->core, core.reactor(), request);
}

Request<> Segment::withdraw(const OperationOptions& options) const {
  detail::NodeCore& core = *Handles::of(*this).core;
  const Reactor::Change change(core.reactor());
  return detail::make_request<void>(
      handle_->core, core.reactor(),
      detail::begin_withdrawal(core, handle_->segment, core.timeout(options.timeout)));
}

std::span<std::byte> Memory::bytes() const { return Handles::of(*this).region->bytes(); }

const std::string& Memory::location() const { return Handles::of(*this).region->location(); }

}  // namespace farpoint
