#include "transfer/initiator/imports.hpp"

#include <sys/mman.h>

namespace farpoint::detail {

using namespace std::chrono_literals;

Error withdrawn_error(const Import& import) {
  return make_error(errc::withdrawn, "{} has withdrawn its segment {}", quote(import.peer),
                    quote(import.segment.name));
}

std::uint64_t Imports::begin(std::string name, Opened opened) {
  opens_[++last_id_] = {.name = std::move(name), .opened = std::move(opened), .stored = {}};
  return last_id_;
}

void Imports::ask(std::uint64_t id, std::optional<SegmentInfo> stored) {
  const auto open = opens_.find(id);
  if (open == opens_.end()) return;
  if (stored && stored->incarnation == link_.peer().incarnation)
    open->second.stored = std::move(stored);
  if (lanes_.choose_transport()) {
    send(id, open->second);
  } else {
    open->second.stage = Open::Stage::awaiting_transport;
    awaiting_transport_ = true;
  }
}

void Imports::ask_waiting() {
  if (!awaiting_transport_ || !lanes_.choose_transport()) return;
  awaiting_transport_ = false;
  for (auto& [id, open] : opens_) {
    if (open.stage == Open::Stage::awaiting_transport) send(id, open);
  }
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
  const auto found = opens_.find(id);
  if (found == opens_.end()) return;
  if (handle == 0) {
    found->second.stage = Open::Stage::absent;
    found->second.was_absent = true;
    return;
  }
  Open open = std::move(opens_.extract(found).mapped());
  std::shared_ptr<Import> import;
  try {
    import = add_import(
        handle, record.empty() && open.stored ? std::move(*open.stored) : decode_segment(record));
  } catch (const Error& error) {
    open.opened(nullptr, make_error(error.code(), "cannot open segment {} of {}: {}",
                                    quote(open.name), link_.name(), error.what()));
    return;
  }
  open.opened(std::move(import), std::nullopt);
}

std::shared_ptr<Import> Imports::add_import(std::uint32_t handle, SegmentInfo segment) {
  if (const auto known = imports_.find(handle); known != imports_.end()) {
    rekey(handle, std::move(segment.keys));
    return known->second;
  }
  const Path forced = link_.node().forced_path;
  const auto [path, reason] = choose_path(forced, lanes_.peer_info(), segment, lanes_.transport());
  auto import = std::make_shared<Import>();
  import->epoch = link_.epoch();
  import->handle = handle;
  import->path = path;
  import->reason = reason;
  import->peer = link_.peer().name;
  import->keys = std::exchange(segment.keys, {});
  import->segment = std::move(segment);
  if (path == Path::mapped) {
    try {
      const int protection =
          import->segment.access == Access::read_only ? PROT_READ : PROT_READ | PROT_WRITE;
      import->mapping =
          link_.arena()->map(import->segment.arena_offset, import->segment.length, protection);
      import->mapped = import->mapping.bytes().data();
      import->arena = link_.arena();
    } catch (const Error& error) {
      if (forced == Path::mapped || error.code() == errc::bad_record) throw;
      import->path = Path::carried;
      import->reason = error.what();
      link_.node().log_once(LogLevel::warn, "falling back to the carried path", error.what());
    }
  }
  log::info("segment {} of {} takes the {} path: {}", quote(import->segment.name),
            quote(import->peer), to_string(import->path), import->reason);
  meters_.opened(*import);
  return imports_[handle] = import;
}

void Imports::ask_again() {
  for (auto& [id, open] : opens_) {
    if (open.stage == Open::Stage::absent) send(id, open);
  }
}

void Imports::rekey(std::uint32_t handle, std::vector<RailKey> keys) {
  const auto known = imports_.find(handle);
  if (known == imports_.end()) return;
  known->second->keys = std::move(keys);
  lanes_.clear_choices();
}

void Imports::revoke(std::uint32_t handle) {
  auto known = imports_.extract(handle);
  if (!known) {
    // The open was abandoned or failed on this side, so nothing uses the segment.
    lanes_.control().channel->control(FrameType::revoked, {.id = handle});
    return;
  }
  known.mapped()->withdrawn = true;
  known.mapped()->gate.close();
  revocations_.push_back({std::move(known.mapped()), lanes_.next_serial()});
}

void Imports::collect() {
  for (const auto& [handle, import] : imports_) meters_.collect(*import);
  for (const Revocation& revocation : revocations_) meters_.collect(*revocation.import);
}

void Imports::confirm_revocations() {
  if (revocations_.empty() || link_.failure()) return;
  std::erase_if(revocations_, [&](const Revocation& revocation) {
    Import& import = *revocation.import;
    if (!lanes_.acknowledged_before(revocation.serial)) return false;
    if (!import.gate.drained()) {
      link_.wake_at(link_.now() + 100us);
      return false;
    }
    import.mapping = {};
    meters_.collect(import);
    lanes_.forget(import);
    lanes_.control().channel->control(FrameType::revoked, {.id = import.handle});
    return true;
  });
}

void Imports::fail(const Error& error) {
  for (auto& [handle, import] : std::exchange(imports_, {})) {
    import->gate.close();
    revocations_.push_back({std::move(import), 0});
  }
  for (const auto& [id, open] : std::exchange(opens_, {})) open.opened(nullptr, error);
}

bool Imports::drained() const {
  return std::ranges::all_of(
      revocations_, [](const Revocation& revocation) { return revocation.import->gate.drained(); });
}

void Imports::clear() {
  collect();
  for (const Revocation& revocation : std::exchange(revocations_, {}))
    revocation.import->mapping = {};
}

}  // namespace farpoint::detail
