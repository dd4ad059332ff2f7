// A node's own segments.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "farpoint/topology/topology.hpp"
#include "farpoint/transfer/limits.hpp"
#include "membership/names.hpp"
#include "node/checks.hpp"
#include "node/segment_handle.hpp"

namespace farpoint {
namespace detail {

namespace {

using namespace std::chrono_literals;

// Calls wait at most this long for the store. Peers can open a segment without its record.
constexpr Duration max_store_wait = 1s;

struct Storage {
  std::vector<std::span<std::byte>> regions;
  std::shared_ptr<void> backing;
  std::uint64_t arena_offset = 0;  // That of the first region.
  Fd file{};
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
    // Peers map no borrowed host memory, so ending their links stops their access. Only a peer that
    // is stopped within a copy through CUDA IPC is beyond reach.
    const Reactor::Change change(reactor);
    segment->given_up = true;
    if (!segment->released())
      log::warn("ending links: {}", withdrawal_timeout_error(*segment, core.timeout({})).what());
    for (const auto& [link, handle] : segment->importers)
      link->end("this node did not let go of a withdrawn segment", {});
  }
  reactor.wait(*released, Deadline::max());
}

void check_segment(std::string_view name, std::size_t regions, const SegmentOptions& options) {
  check_name("segment", name);
  check_region_count(regions);
  if (options.metadata.size() > limits::metadata_size) {
    throw make_error(errc::too_large, "the metadata of segment {} is past the limit of {}",
                     quote(name), format_size(limits::metadata_size));
  }
}

/// Allocates one block, and cuts it into page-aligned regions.
Storage allocate_regions(NodeCore& core, std::string_view name, std::span<const std::size_t> sizes,
                         const std::string& location) {
  const std::string what = "cannot allocate segment " + quote(name);
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<std::size_t> starts;
  std::size_t total = 0;
  for (const std::size_t size : sizes) {
    if (__builtin_add_overflow(total, (page - total % page) % page, &starts.emplace_back()) ||
        __builtin_add_overflow(starts.back(), size, &total))
      throw make_error(errc::resource_limit, "{}: its regions are larger than any memory", what);
  }
  Storage storage;
  std::byte* first = nullptr;
  if (memory_type_at(location, core.domains()) != ucp::MemoryType::host) {
    const std::shared_ptr<std::byte> memory = allocate_on_device(total, location);
    first = memory.get();
    storage.backing = memory;
  } else {
    Arena::Allocation allocation = core.engine().arena().allocate(total, what);
    first = allocation.bytes.data();
    if (location.starts_with("cpu:")) bind_memory(first, total, location);
    storage.backing = std::move(allocation.memory);
    storage.arena_offset = allocation.offset;
  }
  for (std::size_t i = 0; i < sizes.size(); ++i)
    storage.regions.emplace_back(first + starts[i], sizes[i]);
  return storage;
}

std::shared_ptr<Export> make_export(NodeCore& core, std::string_view name, Storage memory,
                                    const SegmentOptions& options) {
  auto segment = std::make_shared<Export>();
  segment->backing = std::move(memory.backing);
  segment->file = std::move(memory.file);
  if (segment->file) {
    // A file is not registered: a NIC would go on using its pages after they have been cut off.
    auto list = std::make_shared<RegionList>();
    list->add(std::make_shared<Region>(memory.regions.front(), options.location, options.access,
                                       std::span<Domain>()));
    segment->regions = std::move(list);
  } else {
    segment->regions = core.make_regions(memory.regions, options.location, options.access);
  }
  segment->hidden = options.hidden;
  segment->unlisted = options.unlisted || !core.has_store();

  SegmentInfo& info = segment->info;
  info.name = name;
  info.length = segment->regions->offsets.size();
  info.location = segment->regions->all.front()->location();
  info.access = options.access;
  info.atomics = options.atomics;
  info.file = bool(segment->file);
  info.metadata = options.metadata;
  if (memory.regions.size() > 1) info.several.resize(memory.regions.size());
  for (std::size_t i = 0; RegionInfo & each : info.regions()) {
    const Region& region = *segment->regions->all[i++];
    const std::span<std::byte> bytes = region.bytes();
    each.address = reinterpret_cast<std::uintptr_t>(bytes.data());
    each.length = bytes.size();
    each.location = region.location();
    if (memory.arena_offset != 0)
      each.arena_offset = memory.arena_offset + (bytes.data() - memory.regions.front().data());
    if (region.gpu() >= 0 && core.engine().cuda_ipc()) each.cuda_ipc = device::share(bytes);
  }
  return segment;
}

Segment make_segment(const std::shared_ptr<NodeCore>& core, std::string_view name, Storage memory,
                     const SegmentOptions& options) {
  const std::shared_ptr<Export> segment = make_export(*core, name, std::move(memory), options);
  Reactor& reactor = core->reactor();
  std::shared_ptr<SegmentHandle> handle;
  const auto stored = std::make_shared<TimedRequest<void>>(reactor);
  stored->observed = true;
  {
    const Reactor::Change change(reactor);
    core->require_open();
    core->engine().exports().add(segment);
    handle = std::make_shared<SegmentHandle>(core, segment);
    if (!segment->listed()) return Handles::wrap<Segment>(std::move(handle));
    core->directory().publish(segment->info, completion_callback(reactor, stored));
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
  Fd file =
      checked_fd(open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK), what);
  struct stat status {};
  if (fstat(file.get(), &status) != 0) throw system_error(what);
  if (!S_ISREG(status.st_mode))
    throw make_error(errc::invalid_argument, "{}: it is not a regular file", what);
  const auto mapping = std::make_shared<Mapping>(
      file, 0, status.st_size, writable ? PROT_READ | PROT_WRITE : PROT_READ, what);
  return {{mapping->bytes()}, mapping, 0, std::move(file)};
}

}  // namespace

SegmentHandle::SegmentHandle(std::shared_ptr<NodeCore> node, std::shared_ptr<Export> own)
    : core(std::move(node)),
      segment(std::move(own)),
      name(segment->info.name),
      metadata(segment->info.metadata),
      access(segment->info.access),
      size(segment->info.length),
      bytes(segment->regions->bytes),
      regions(segment->regions),
      device(std::ranges::any_of(segment->regions->all, &Region::on_device) ? segment->regions
                                                                            : nullptr) {}

SegmentHandle::~SegmentHandle() {
  if (core->reactor().forked()) {
    std::ignore = new std::shared_ptr(segment);  // Leak it: freeing would drop the parent's pages.
    return;
  }
  std::shared_ptr<void> backing;
  const UseReserve reserve;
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
  return allocate(name, std::span<const std::size_t>(&size, 1), options);
}

Segment Node::allocate(std::string_view name, std::span<const std::size_t> sizes,
                       const SegmentOptions& options) const {
  detail::NodeCore& core = Handles::of(*this);
  return within_memory([&] {
    detail::check_segment(name, sizes.size(), options);
    return detail::make_segment(
        handle_, name, detail::allocate_regions(core, name, sizes, options.location), options);
  });
}

Segment Node::expose(std::string_view name, std::span<std::byte> bytes,
                     const SegmentOptions& options) const {
  return expose_regions(name, {&bytes, 1}, options);
}

Segment Node::expose_regions(std::string_view name, std::span<const std::span<std::byte>> regions,
                             const SegmentOptions& options) const {
  Handles::of(*this);
  return within_memory([&] {
    detail::check_segment(name, regions.size(), options);
    return detail::make_segment(handle_, name,
                                {{regions.begin(), regions.end()}, options.keep_alive}, options);
  });
}

Segment Node::expose_file(std::string_view name, const std::filesystem::path& file,
                          const SegmentOptions& options) const {
  Handles::of(*this).require_open();
  return within_memory([&] {
    detail::check_segment(name, 1, options);
    return detail::make_segment(handle_, name, detail::map_file(file, options.access), options);
  });
}

const std::string& Segment::name() const { return Handles::of(*this).name; }

const std::string& Segment::metadata() const { return Handles::of(*this).metadata; }

std::span<std::byte> Segment::bytes() const { return detail::only_region(regions(), "segment"); }

std::span<const std::span<std::byte>> Segment::regions() const { return Handles::of(*this).bytes; }

std::uint64_t Segment::size() const { return Handles::of(*this).size; }

Request<> Segment::publish(const OperationOptions& options) const {
  detail::NodeCore& core = *Handles::of(*this).core;
  detail::Export& segment = *handle_->segment;
  const Duration timeout = core.timeout(options.timeout);
  const Reactor::Change change(core.reactor());
  if (core.reactor().closed()) return detail::refused<void>(handle_->core);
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
  std::shared_ptr<const detail::RegionList> as_local;  // It would keep the remote keys valid.
  const Reactor::Change change(core.reactor());
  as_local = std::move(handle_->as_local);
  if (core.reactor().closed()) return detail::refused<void>(handle_->core);
  return detail::make_request<void>(
      handle_->core, core.reactor(),
      detail::begin_withdrawal(core, handle_->segment, core.timeout(options.timeout)));
}

}  // namespace farpoint
