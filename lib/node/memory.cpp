// Registered local memory.

#include "node/checks.hpp"
#include "node/segment_handle.hpp"

namespace farpoint {
namespace detail {
namespace {

/// Keeps a segment's memory for the batches and transfers that use it, if its handles go first.
struct SegmentMemory {
  SegmentMemory(std::shared_ptr<void> kept, std::shared_ptr<const RegionList> registered,
                Reactor& reactor)
      : backing(std::move(kept)),
        regions(std::move(registered)),
        mailbox(reactor.mailbox()),
        callbacks(reactor.callbacks()) {}
  ~SegmentMemory() {
    if (fork_generation() != generation) {
      std::ignore = new std::shared_ptr(backing);  // Freeing it would drop the parent's pages.
    } else if (reserve_users != 0 && backing) {
      // This thread may hold the node's lock, under which the program's code must not run.
      regions.reset();
      mailbox->post([&callbacks = callbacks, kept = std::move(backing)]() mutable {
        callbacks.post([last = std::move(kept)] {});
      });
    }
  }

  std::shared_ptr<void> backing;
  std::shared_ptr<const RegionList> regions;
  std::shared_ptr<Mailbox> mailbox;
  CallbackThread& callbacks;
  unsigned generation = fork_generation();
};

std::shared_ptr<const RegionList> local_regions(SegmentHandle& segment) {
  Reactor& reactor = segment.core->reactor();
  std::shared_ptr<void> backing;
  {
    const Reactor::Lock lock(reactor);
    if (segment.as_local) return segment.as_local;
    backing = segment.segment->backing;
  }
  if (backing) reactor.callbacks().start();
  std::shared_ptr<const RegionList> regions = segment.regions.lock();
  if (!regions) regions = segment.core->make_regions(segment.bytes, {}, segment.access);
  const auto memory = std::make_shared<SegmentMemory>(std::move(backing), regions, reactor);
  auto list = std::make_shared<RegionList>();
  for (const auto& region : regions->all) list->add({memory, region.get()});
  const Reactor::Lock lock(reactor);
  if (!segment.as_local) segment.as_local = list;
  return segment.as_local;
}

}  // namespace
}  // namespace detail

using detail::Handles;
using detail::MemoryHandle;

Memory Node::register_memory(std::span<std::byte> bytes, const MemoryOptions& options) const {
  return register_regions({&bytes, 1}, options);
}

Memory Node::register_regions(std::span<const std::span<std::byte>> regions,
                              const MemoryOptions& options) const {
  detail::NodeCore& core = Handles::of(*this);
  return within_memory([&] {
    detail::check_region_count(regions.size());
    return Handles::wrap<Memory>(std::make_shared<MemoryHandle>(
        MemoryHandle{handle_, core.make_regions(regions, options.location, Access::read_write)}));
  });
}

Memory::Memory(const Segment& segment) {
  detail::SegmentHandle& own = Handles::of(segment);
  handle_ = within_memory([&] {
    return std::make_shared<MemoryHandle>(MemoryHandle{own.core, detail::local_regions(own),
                                                       own.access, Handles::pointer_of(segment)});
  });
}

std::span<std::byte> Memory::bytes() const { return detail::only_region(regions(), "memory"); }

std::span<const std::span<std::byte>> Memory::regions() const {
  return Handles::of(*this).regions->bytes;
}

std::uint64_t Memory::size() const { return Handles::of(*this).regions->offsets.size(); }

const std::string& Memory::location() const {
  return Handles::of(*this).regions->all.front()->location();
}

}  // namespace farpoint
