#include "transfer/initiator/claims.hpp"

namespace farpoint::detail {
namespace {

/// The owner checks the grant of each frame itself, but an empty transfer has no frame.
bool needs_claim(const Operation& operation) {
  const auto is_carried = [](const Run& run) {
    return run.import->path == Path::carried && (run.needs_driver() || run.path() == Path::carried);
  };
  return !operation.is_part() &&
         (operation.bytes() == 0 || !std::ranges::all_of(operation.runs(), is_carried));
}

}  // namespace

Error grant_error(const LinkBase& link, std::uint64_t grant, errc code) {
  if (code == errc::withdrawn)
    return make_error(code, "{} has revoked grant {}, or withdrawn its segment", link.name(),
                      grant);
  return make_error(code, "{} has made no grant {} for this segment since it started", link.name(),
                    grant);
}

Claims::Key Claims::key_of(const Operation& operation) {
  const auto runs = operation.runs();
  return {operation.grant(), (runs.empty() ? 0 : runs.front().import->segment_handle) |
                                 (operation.bytes() == 0 ? claim_only_asks : 0)};
}

Claims::Claim& Claims::claim(Key key) {
  const auto [entry, is_new] = claims_.try_emplace(key);
  if (is_new) lanes_.control().channel->control(FrameType::claim, {key.first, key.second});
  return entry->second;
}

void Claims::prepare(const Operation& operation) {
  if (needs_claim(operation)) claim(key_of(operation));
}

bool Claims::admit(Operation& operation) {
  if (needs_claim(operation)) {
    const Key key = key_of(operation);
    Claim& its = claim(key);
    if (!its.answered || its.refusal != errc{}) {
      its.waiting.push(operation);
      if (its.answered) note_change(key);
      return false;
    }
    its.running.insert(&operation);
  }
  operation.set_admitted();
  return true;
}

void Claims::leave(Operation& operation) {
  const auto found = claims_.find(key_of(operation));
  if (found == claims_.end()) return;
  Claim& its = found->second;
  its.running.erase(&operation);
  its.stopping.erase(&operation);
  if (its.revoked) note_change(found->first);
}

void Claims::note_change(Key key) {
  changed_.insert(key);
  link_.schedule();
}

void Claims::answered(Control claimed) {
  const auto found = claims_.find({claimed.id, claimed.value % claim_refusal});
  if (found == claims_.end() || found->second.answered) return;
  found->second.answered = true;
  found->second.refusal = static_cast<errc>(claimed.value / claim_refusal);
  changed_.insert(found->first);
}

void Claims::revoke(std::uint64_t grant, std::uint32_t handle) {
  const auto found = claims_.find({grant, handle});
  if (found == claims_.end() || !found->second.answered) return;
  found->second.revoked = true;
  found->second.refusal = errc::withdrawn;
  changed_.insert(found->first);
}

void Claims::settle_changed() {
  while (!changed_.empty() && !link_.failure() && budget_.spend()) {
    const Key key = changed_.extract(changed_.begin()).value();
    if (!settle(key)) changed_.insert(key);
  }
}

/// Returns false if it has left some work for a later turn.
bool Claims::settle(Key key) {
  const auto found = claims_.find(key);
  if (found == claims_.end()) return true;
  Claim& its = found->second;
  if (its.refusal == errc{}) {
    while (!its.waiting.empty() && budget_.spend()) events_.dispatch(its.waiting.front());
    if (!its.waiting.empty()) return false;
    if ((key.second & claim_only_asks) != 0) claims_.erase(found);
    return true;
  }
  const Error error = grant_error(link_, key.first, its.refusal);
  while (!its.waiting.empty() || !its.running.empty()) {
    if (!budget_.spend()) return false;
    Operation& operation =
        its.waiting.empty()
            ? **its.stopping.insert(its.running.extract(its.running.begin())).position
            : its.waiting.front();
    events_.abort(operation, error);
  }
  if (!its.stopping.empty()) return true;
  if (its.revoked && !link_.failure())
    lanes_.control().channel->control(FrameType::release_grant, {key.first, key.second});
  claims_.erase(found);
  return true;
}

}  // namespace farpoint::detail
