// Named roots. Every member has a copy of the table, so a name outlives any of them.

#include "base/format.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"

namespace farpoint::global {
namespace detail {
namespace {

enum class IfAbsent { claim, give_up };

/// The offset of the word that holds the name's address.
std::optional<std::uint64_t> root_slot(Port& port, const Layout& layout, std::uint64_t key,
                                       IfAbsent absent) {
  const bool claims = absent == IfAbsent::claim;
  for (std::uint64_t step = 0; step < limits::roots; ++step) {
    const std::uint64_t slot = layout.root((key + step) % limits::roots);
    const auto found = port.apply<std::uint64_t>(AtomicOp::compare_swap, slot, claims ? key : 0, 0);
    if (found == key || (found == 0 && claims)) return slot + 8;
    if (found == 0) break;
  }
  return std::nullopt;
}

}  // namespace
}  // namespace detail

void Handle::publish(std::string_view name, Address root) {
  detail::HandleCore& core = detail::core_of(core_);
  const detail::SpaceCore& space = *core.space;
  detail::check_name("root", name);
  core.port(root, 0);
  core.mfence();

  // The first live member decides between rivals, and each of them spreads what it decided.
  auto winner = std::bit_cast<std::uint64_t>(root);
  for (const auto& port : core.ports) {
    try {
      const auto slot =
          root_slot(*port, space.layout, detail::digest(name), detail::IfAbsent::claim);
      if (!slot) {
        throw make_error(errc::too_large, "space {} has its limit of {} roots", quote(space.name),
                         limits::roots);
      }
      const std::uint64_t earlier = port->apply(detail::AtomicOp::compare_swap, *slot, winner);
      if (earlier != 0) winner = earlier;
    } catch (const Error& error) {
      if (error.code() != errc::peer_lost) throw;
    }
  }
  if (std::bit_cast<Address>(winner) != root) {
    throw make_error(errc::name_taken, "space {} already has a root {}", quote(space.name),
                     quote(name));
  }
}

Address Handle::find_root(std::string_view name, const WaitOptions& options) {
  detail::HandleCore& core = detail::core_of(core_);
  const detail::SpaceCore& space = *core.space;
  detail::check_name("root", name);
  detail::Port& here = core.port(space.self);
  const Deadline deadline = deadline_after(options.timeout);
  for (detail::Backoff backoff;; backoff.pause()) {
    const auto slot =
        root_slot(here, space.layout, detail::digest(name), detail::IfAbsent::give_up);
    const auto root = slot ? here.apply<std::uint64_t>(detail::AtomicOp::bit_or, *slot, 0) : 0;
    if (root != 0) return std::bit_cast<Address>(root);
    if (Clock::now() >= deadline) {
      throw make_error(errc::not_found, "no member of space {} published a root {} within {}",
                       quote(space.name), quote(name), format_duration(options.timeout));
    }
  }
}

}  // namespace farpoint::global
