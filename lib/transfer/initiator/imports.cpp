#include "transfer/initiator/imports.hpp"

#include <sys/mman.h>

namespace farpoint::detail {

using namespace std::chrono_literals;

namespace {

// In steps of a TurnBudget.
constexpr unsigned unmapping_cost = 8;

}  // namespace

Error withdrawn_error(const Import& import) {
  return make_error(errc::withdrawn, "{} has withdrawn its segment {}", quote(import.peer),
                    quote(import.segment.name));
}

std::uint64_t Imports::begin(std::string name, Opened opened, IfAbsent if_absent) {
  opens_[++last_id_] = {
      .name = std::move(name), .opened = std::move(opened), .if_absent = if_absent, .stored = {}};
  return last_id_;
}

void Imports::ask(std::uint64_t id, std::optional<SegmentInfo> stored) {
  const auto open = opens_.find(id);
  if (open == opens_.end() || link_.failure()) return;
  if (stored && stored->incarnation == link_.peer().incarnation)
    open->second.stored = std::move(stored);
  if (lanes_.choose_transport()) {
    send(id, open->second);
  } else {
    open->second.stage = Open::Stage::awaiting_transport;
    awaiting_transport_.push_back(id);
  }
}

void Imports::ask_waiting() {
  if (awaiting_transport_.empty() || !lanes_.choose_transport()) return;
  for (; !awaiting_transport_.empty() && budget_.spend(); awaiting_transport_.pop_front()) {
    if (const auto open = opens_.find(awaiting_transport_.front()); open != opens_.end())
      send(open->first, open->second);
  }
}

void Imports::forget(std::uint64_t id) {
  const auto open = opens_.extract(id);
  if (!open || link_.failure()) return;
  if (open.mapped().stage == Open::Stage::asked || open.mapped().stage == Open::Stage::absent)
    lanes_.control().channel->control(FrameType::forget_open, {.id = id}, open.mapped().name);
}

void Imports::send(std::uint64_t id, Open& open) {
  Lane& lane = lanes_.control();
  if (unanswered_++ == 0) lane.start_waiting(link_.now());
  open.stage = Open::Stage::asked;
  lane.channel->control(FrameType::open, {id, open.stored ? open.stored->generation : 0},
                        open.name);
  link_.wake_at(link_.now() + 50ms);
}

Error Imports::expire(std::uint64_t id, Duration timeout) {
  if (link_.failure()) return *link_.failure();
  const Open& open = opens_.at(id);
  const std::string time = format_duration(timeout);
  if (open.was_absent) {
    return make_error(
        errc::not_found,
        "{} has published no segment {} within {}; `farpoint ls` shows those that it has",
        link_.name(), quote(open.name), time);
  }
  if (open.stage == Open::Stage::reading) {
    return make_error(errc::timed_out, "the store did not answer about segment {} of {} within {}",
                      quote(open.name), link_.name(), time);
  }
  if (open.stage == Open::Stage::awaiting_transport) {
    return make_error(errc::timed_out, "cannot open segment {} of {}: no answer on {} within {}",
                      quote(open.name), link_.name(), lanes_.describe_joining(), time);
  }
  link_.fail(make_error(errc::timed_out,
                        "no answer about segment {} within {}; it may be stopped or cut off",
                        quote(open.name), time));
  return *link_.failure();
}

void Imports::opened(std::uint64_t id, std::uint32_t handle, std::string_view record) {
  if (unanswered_ != 0) --unanswered_;
  const auto give_back = [&] { revocations_.push_back({handle, nullptr, 0, 1}); };
  const auto found = opens_.find(id);
  if (found == opens_.end()) {
    if (handle != 0) give_back();
    return;
  }
  if (handle == 0) {
    found->second.stage = Open::Stage::absent;
    found->second.was_absent = true;
    if (found->second.if_absent == IfAbsent::wait) return;
    const Open failed = found->second;
    forget(id);
    failed.opened(nullptr, make_error(errc::not_found,
                                      "{} has no segment {}; `farpoint ls` shows those that it has",
                                      link_.name(), quote(failed.name)));
    return;
  }
  Open open = std::move(opens_.extract(found).mapped());
  std::shared_ptr<ImportedSegment> segment;
  try {
    segment = add_segment(
        handle, record.empty() && open.stored ? std::move(*open.stored) : decode_segment(record));
  } catch (const Error& error) {
    give_back();
    open.opened(nullptr, make_error(error.code(), "cannot open segment {} of {}: {}",
                                    quote(open.name), link_.name(), error.what()));
    return;
  }
  ++segment->opens;
  open.opened(use(segment), std::nullopt);
}

std::shared_ptr<ImportedSegment> Imports::use(const std::shared_ptr<ImportedSegment>& segment) {
  std::shared_ptr<ImportedSegment> used = segment->in_use.lock();
  if (used) return used;
  // The last user may be on any thread, with or without the node's lock, and may outlive the node.
  const auto unused = [this, kept = segment, link = link_.weak_from_this(),
                       mailbox = link_.node().loop.mailbox()](ImportedSegment* /*same*/) mutable {
    mailbox->post([this, link, handle = std::exchange(kept, {})->regions.front().handle] {
      if (const auto alive = link.lock()) release_unused(handle);
    });
  };
  segment->in_use = used = {segment.get(), unused};
  return used;
}

void Imports::release_unused(std::uint32_t handle) {
  const auto known = imports_.find(handle);
  if (known == imports_.end() || !known->second->in_use.expired()) return;
  const std::shared_ptr<ImportedSegment> segment = std::move(imports_.extract(known).mapped());
  for (const Import& import : segment->regions) lanes_.forget(import);
  // The count keeps the segment open at the owner if another `opened` is on its way.
  revocations_.push_back({handle, segment, 0, segment->opens});
  link_.schedule();
}

std::shared_ptr<ImportedSegment> Imports::add_segment(std::uint32_t handle, SegmentInfo info) {
  if (const auto known = imports_.find(handle); known != imports_.end()) {
    rekey(handle, std::move(info));
    return known->second;
  }
  std::vector<RegionInfo> regions(info.regions().begin(), info.regions().end());
  auto segment = std::make_shared<ImportedSegment>(regions.size());
  segment->metadata = std::exchange(info.metadata, {});
  info.several = {};
  for (std::size_t i = 0; i < regions.size(); ++i) {
    Import& import = segment->regions[i];
    import.handle = handle + i;
    import.segment_handle = handle;
    if (regions.size() > 1) import.index = i;
    import.segment = info;
    static_cast<RegionInfo&>(import.segment) = std::move(regions[i]);
    open_region(import);
    segment->offsets.add(import.segment.length);
    segment->sizes.push_back(import.segment.length);
  }
  for (Import& import : segment->regions) meters_.opened(import);
  const Import& first = segment->regions.front();
  log::info("segment {} of {} takes the {} path: {}", quote(info.name), quote(first.peer),
            to_string(first.path), first.reason);
  return imports_[handle] = segment;
}

/// Chooses the region's path, and maps it if that is `mapped`.
void Imports::open_region(Import& import) const {
  const Path forced = link_.node().forced_path;
  if (!link_.node().cuda_ipc) import.segment.cuda_ipc.reset();
  const auto [path, reason] =
      choose_path(forced, lanes_.peer_info(), import.segment, lanes_.transport());
  import.epoch = link_.epoch();
  import.path = path;
  import.reason = reason;
  import.peer = link_.peer().name;
  import.transport = lanes_.transport();
  import.keys = std::exchange(import.segment.keys, {});
  if (path == Path::mapped) {
    try {
      map(import);
      import.arena = link_.arena();
    } catch (const Error& error) {
      if (forced == Path::mapped || error.code() == errc::bad_record) throw;
      import.path = Path::carried;
      import.reason = error.what();
      // A process that uses no GPU has no better way, and nothing to cure.
      link_.node().log_once(error.code() == errc::unsupported ? LogLevel::info : LogLevel::warn,
                            "falling back to the carried path", error.what());
    }
  } else if (import.segment.location.starts_with("cuda:") && path == Path::carried &&
             forced != Path::carried && (does_rma(import.transport) || forced == Path::direct)) {
    link_.node().log_once(LogLevel::warn, "a peer stages its GPU memory through host memory",
                          reason);
  }
}

void Imports::map(Import& import) const {
  const SegmentInfo& segment = import.segment;
  if (!segment.cuda_ipc) {
    const int protection = segment.access == Access::read_only ? PROT_READ : PROT_READ | PROT_WRITE;
    import.mapping = link_.arena()->map(segment.arena_offset, segment.length, protection);
    import.mapped = import.mapping.bytes().data();
    return;
  }
  const NodeInfo& self = link_.node().self;
  if (link_.peer_info().place == self.place && link_.peer().pid == self.peer.pid) {
    // CUDA cannot map a process's own memory, and need not.
    auto* const own = reinterpret_cast<std::byte*>(segment.address);  // NOLINT(*-no-int-to-ptr)
    const std::optional<device::Allocation> allocation = device::find(own);
    if (!allocation) throw Error(errc::unsupported, "the segment's memory has been freed");
    import.mapped = own;
    import.gpu = allocation->ordinal;
    return;
  }
  device::SharedMemory shared = device::map(*segment.cuda_ipc, segment.length);
  import.mapped = shared.bytes.get();
  import.gpu = shared.ordinal;
  import.gpu_mapping = std::move(shared.bytes);
}

void Imports::unmap(const Revocation& revocation) {
  for (Import& import : revocation.regions()) {
    import.mapping = {};
    meters_.collect(import);
  }
}

/// Returns whether nothing here can touch the segment any more, or has it open through CUDA IPC.
/// Its owner may free it next, which CUDA allows only after that.
bool Imports::has_let_go(const Revocation& revocation) {
  bool all = true;
  for (Import& import : revocation.regions()) {
    if (!import.gate.drained()) return false;
    if (import.gpu_mapping)
      import.gpu_unmapping = link_.node().copier.dispose(std::move(import.gpu_mapping));
    all &= import.gpu_unmapping.expired() || !import.arena->owner_lives();
  }
  return all;
}

void Imports::ask_again(std::uint64_t id) {
  const auto open = opens_.find(id);
  if (open != opens_.end() && open->second.stage == Open::Stage::absent) send(id, open->second);
}

void Imports::rekey(std::uint32_t handle, SegmentInfo segment) {
  const auto known = imports_.find(handle);
  if (known == imports_.end()) return;
  std::vector<Import>& regions = known->second->regions;
  if (regions.size() != segment.regions().size())
    throw Error(errc::incompatible_peer, "it has changed the regions of an open segment");
  for (std::size_t i = 0; i < regions.size(); ++i)
    regions[i].keys = std::move(segment.regions()[i].keys);
  lanes_.clear_choices();
}

void Imports::revoke(std::uint32_t handle) {
  auto known = imports_.extract(handle);
  // Without it, the answer still waits behind the release of a segment that was dropped.
  revocations_.push_back(
      {handle, known ? std::move(known.mapped()) : nullptr, known ? lanes_.next_serial() : 0});
  for (Import& import : revocations_.back().regions()) {
    import.withdrawn = true;
    import.gate.close();
  }
}

void Imports::collect() {
  for (const auto& [handle, segment] : imports_) {
    for (Import& import : segment->regions) meters_.collect(import);
  }
  for (const Revocation& revocation : revocations_) {
    for (Import& import : revocation.regions()) meters_.collect(import);
  }
}

void Imports::confirm_revocations() {
  for (; !revocations_.empty() && !link_.failure(); revocations_.pop_front()) {
    const Revocation& oldest = revocations_.front();
    if (!lanes_.acknowledged_before(oldest.serial) ||
        !budget_.spend(1 + unmapping_cost * oldest.regions().size()))
      return;
    if (!has_let_go(oldest)) return link_.wake_at(link_.now() + 100us);
    unmap(oldest);
    for (const Import& import : oldest.regions()) {
      if (import.withdrawn) lanes_.forget(import);
    }
    lanes_.control().channel->control(FrameType::revoked, {oldest.handle, oldest.opens});
  }
}

void Imports::close() {
  for (auto& [handle, segment] : std::exchange(imports_, {})) {
    for (Import& import : segment->regions) import.gate.close();
    revocations_.push_back({handle, std::move(segment)});
  }
}

bool Imports::fail_opens() {
  while (!opens_.empty() && budget_.spend())
    opens_.extract(opens_.begin()).mapped().opened(nullptr, link_.failure());
  return opens_.empty();
}

bool Imports::drained() {
  while (drained_ < revocations_.size() && has_let_go(revocations_[drained_])) ++drained_;
  return drained_ >= revocations_.size();
}

bool Imports::clear() {
  for (; !revocations_.empty() &&
         budget_.spend(1 + unmapping_cost * revocations_.front().regions().size());
       revocations_.pop_front()) {
    unmap(revocations_.front());
  }
  return revocations_.empty();
}

}  // namespace farpoint::detail
