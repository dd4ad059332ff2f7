// An incoming link's part in its node's grants.

#include "transfer/target/incoming_link.hpp"

namespace farpoint::detail {

void IncomingLink::look_up_grant(std::uint64_t id, Staged& staged) {
  Grants& grants = target_.exports.grants();
  staged.grant = grants.find(id);
  if (!staged.grant) {
    staged.grant_refusal = grants.refusal_of_unknown(id);
  } else if (!staged.grant->revoked) {
    staged.grant->carriers.insert(this);
  }
}

void IncomingLink::stop_carrying(const GrantState& grant, const Export& segment) {
  for (const Lane& lane : lanes_) {
    if (lane.channel->closed()) continue;
    Connection& connection = lane.channel->connection();
    // All the blocks of a frame are under one grant, so this drops nothing else.
    if (lane.arriving.grant.get() == &grant) {
      for (const Bytes region : segment.regions->bytes) connection.stop_receiving_into(region);
    }
    if (!grant.sending.expired()) connection.copy_payloads();
  }
}

void IncomingLink::claim(std::uint64_t id, std::uint64_t value) {
  const auto handle = static_cast<std::uint32_t>(value);
  Grants& grants = target_.exports.grants();
  const std::shared_ptr<GrantState> grant = grants.find(id);
  const ExportedRegion* const region = region_of(handle);
  errc refusal{};
  if (!grant) {
    refusal = grants.refusal_of_unknown(id);
  } else if (grant->revoked) {
    refusal = errc::withdrawn;
  } else if (handle != 0 && (region == nullptr || region->segment != grant->segment)) {
    refusal = errc::invalid_argument;
  } else if ((value & claim_only_asks) == 0) {
    grant->claimants.emplace(this, handle);
    claims_[{id, handle}] = grant;
  }
  control_->control(FrameType::claimed,
                    {id, static_cast<std::uint64_t>(refusal) * claim_refusal + value});
}

void IncomingLink::revoke_grant(std::uint64_t id, std::uint32_t handle) {
  if (!ending_) control_->control(FrameType::revoke_grant, {id, handle});
}

void IncomingLink::release_grant(std::uint64_t id, std::uint32_t handle) {
  const auto claim = claims_.extract({id, handle});
  if (!claim) return;
  claim.mapped()->claimants.erase({this, handle});
  target_.exports.grants().check_released(*claim.mapped());
}

}  // namespace farpoint::detail
