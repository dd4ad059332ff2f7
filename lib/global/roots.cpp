// Named roots. Every member has a copy of the table, so a name survives the loss of any member.

#include "base/format.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"

namespace farpoint::global {

using namespace detail;

namespace {

enum class IfAbsent { claim, give_up };

/// Returns the offset of the word that holds the address for the hashed name `key`.
std::optional<std::uint64_t> root_slot(MemberAccess& access, const Layout& layout,
                                       std::uint64_t key, IfAbsent absent) {
  const bool claims = absent == IfAbsent::claim;
  for (std::uint64_t step = 0; step < limits::roots; ++step) {
    const std::uint64_t slot = layout.root((key + step) % limits::roots);
    const auto found =
        access.apply<std::uint64_t>(AtomicOp::compare_swap, slot, claims ? key : 0, 0);
    if (found == key || (found == 0 && claims)) return slot + 8;
    if (found == 0) break;
  }
  return std::nullopt;
}

}  // namespace

Address detail::claim_root(const SpaceCore& space, MemberAccess& access, std::string_view name,
                           Address root) {
  const auto slot = root_slot(access, space.layout, name_hash(name), IfAbsent::claim);
  if (!slot) {
    throw make_error(errc::too_large, "space {} has its limit of {} roots", quote(space.name),
                     limits::roots);
  }
  const auto earlier =
      access.apply(AtomicOp::compare_swap, *slot, std::bit_cast<std::uint64_t>(root));
  return earlier == 0 ? root : std::bit_cast<Address>(earlier);
}

void Handle::publish(std::string_view name, Address root) {
  HandleCore& core = core_of(core_);
  const SpaceCore& space = *core.space;
  check_name("root", name);
  core.access(root, 0);
  core.mfence();

  // If callers race, the first live member's table picks the winner, and each caller copies the
  // winner to the other members.
  Address winner = root;
  for (MemberAccess& access : core.accesses) {
    try {
      winner = claim_root(space, access, name, winner);
    } catch (const Error& error) {
      if (error.code() != errc::peer_lost) throw;
    }
  }
  if (winner != root) {
    throw make_error(errc::name_taken, "space {} already has a root {}", quote(space.name),
                     quote(name));
  }
}

Address Handle::find_root(std::string_view name, const WaitOptions& options) {
  HandleCore& core = core_of(core_);
  const SpaceCore& space = *core.space;
  check_name("root", name);
  MemberAccess& here = core.access(space.self);
  const Deadline deadline = deadline_after(options.timeout);
  return poll_until([&]() -> std::optional<Address> {
    const auto slot = root_slot(here, space.layout, name_hash(name), IfAbsent::give_up);
    const auto root = slot ? here.apply<std::uint64_t>(AtomicOp::bit_or, *slot, 0) : 0;
    if (root != 0) return std::bit_cast<Address>(root);
    if (Clock::now() < deadline) return std::nullopt;
    throw make_error(errc::not_found, "no member of space {} published a root {} within {}",
                     quote(space.name), quote(name), format_duration(options.timeout));
  });
}

}  // namespace farpoint::global
