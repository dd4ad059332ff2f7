#include "transfer/target/grants.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

Error revoked_early(const GrantState& grant, std::uint64_t transfers) {
  return make_error(errc::withdrawn, "grant {} was revoked when {} of {} transfers had landed",
                    grant.id, grant.landed, transfers);
}

}  // namespace

std::shared_ptr<GrantState> Grants::make(Export& segment) {
  auto grant = std::make_shared<GrantState>();
  grant->id = first_id_ + made_++;
  grant->segment = &segment;
  by_id_.emplace(grant->id, grant);
  segment.grants.push_back(*grant);
  return grant;
}

std::shared_ptr<GrantState> Grants::find(std::uint64_t id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

void Grants::count_landing(std::uint64_t id) {
  const std::shared_ptr<GrantState> grant = find(id);
  if (!grant || grant->revoked) return;
  ++grant->landed;
  grant->last_landing = loop_.now();
  while (!grant->waiters.empty() && grant->waiters.begin()->first <= grant->landed)
    std::shared_ptr(grant->waiters.begin()->second)->end();
}

void Grants::await(const std::shared_ptr<GrantState>& grant, std::uint64_t transfers,
                   Duration timeout, const std::shared_ptr<TimedRequest<void>>& request) {
  if (grant->landed >= transfers) return request->end();
  if (grant->revoked) return request->end(revoked_early(*grant, transfers));
  request->on_end = [grant, entry = grant->waiters.emplace(transfers, request)] {
    grant->waiters.erase(entry);
  };
  request->extended = [&grant = *grant, timeout] {
    return deadline_after(timeout, grant.last_landing);
  };
  request->begin(timeout, [&grant = *grant, transfers, timeout] {
    return make_error(
        errc::timed_out,
        "{} of {} transfers have landed under grant {}, and no more for {}; revoke it "
        "before its memory is reused",
        grant.landed, transfers, grant.id, format_duration(timeout));
  });
}

void Grants::revoke(GrantState& grant) {
  if (std::exchange(grant.revoked, true)) return;
  Export& segment = *std::exchange(grant.segment, nullptr);
  segment.grants.remove(grant);
  for (const Importer* const carrier : std::exchange(grant.carriers, {})) {
    if (const auto link = segment.importers.find(carrier); link != segment.importers.end())
      link->first->stop_carrying(grant, segment);
  }
  for (const auto& [link, handle] : grant.claimants) link->revoke_grant(grant.id, handle);
  while (!grant.waiters.empty()) {
    const auto [transfers, request] = *grant.waiters.begin();
    // The program knows of its own revocation, so a request that it has dropped logs nothing.
    request->observed = true;
    request->end(revoked_early(grant, transfers));
  }
  check_released(grant);
}

void Grants::check_released(GrantState& grant) {
  if (!grant.released()) return;
  const auto keep = by_id_.extract(grant.id);
  for (const auto& call : std::exchange(grant.when_released, {})) call();
}

}  // namespace farpoint::detail
