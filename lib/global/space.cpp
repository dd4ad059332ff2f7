#include "global/space.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"

namespace farpoint::global {
namespace detail {
namespace {

constexpr Duration ping_interval = std::chrono::milliseconds(10);
constexpr Duration probe_interval = std::chrono::milliseconds(250);

const std::shared_ptr<SpaceCore>& joined(const std::shared_ptr<SpaceCore>& core) {
  if (!core) throw Error(errc::invalid_argument, "the space is empty or was moved from");
  return core;
}

}  // namespace

void SharedLockCounts::enter(Address word) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    const auto found = counts_.find(word);
    return found == counts_.end() || found->second != 0;
  });
  ++counts_[word];
}

bool SharedLockCounts::leave(Address word) {
  const std::lock_guard lock(mutex_);
  return --counts_.at(word) == 0;
}

void SharedLockCounts::cleared(Address word) {
  const std::lock_guard lock(mutex_);
  counts_.erase(word);
  changed_.notify_all();
}

SpaceCore::SpaceCore(Node node, std::string space_name, Layout space_layout, Segment segment,
                     std::vector<MemberInfo> infos)
    : name(std::move(space_name)),
      layout(space_layout),
      self(std::ranges::find(infos, node.self().name, &MemberInfo::name) - infos.begin() + 1),
      node_(std::move(node)),
      segment_(std::move(segment)),
      infos_(std::move(infos)),
      liveness_(infos_.size()) {}

std::string SpaceCore::describe(Member member) const {
  return fmt::format("member {} ({}) of space {}", member, quote(info(member).name), quote(name));
}

Endpoint SpaceCore::connect(Member member) const {
  const MemberInfo& peer_info = info(member);
  if (peer_info.ep.status()) return peer_info.ep;
  // On a healthy link this completes in the call. Otherwise it would wait for a restarted node.
  Request<Endpoint> connecting = node_.connect(peer_info.name);
  if (!connecting.status() && !peer_info.ep.status()) return connecting.wait();
  connecting.cancel();
  return peer_info.ep;
}

bool SpaceCore::gone(Member member) {
  if (member == self) return false;
  const MemberInfo& peer_info = info(member);
  const Deadline now = Clock::now();
  std::unique_lock lock(mutex_);
  Liveness& liveness = liveness_[member - 1];
  if (liveness.gone) return true;

  // An idle link may never notice a death, and only an access finds out that a segment is gone.
  if (!liveness.ping.valid()) {
    if (now < liveness.next_ping && !peer_info.ep.status()) return false;
    liveness.ping = peer_info.ep.fetch_or(peer_info.segment.at(layout.root(0)), std::uint64_t{0});
    liveness.next_ping = now + ping_interval;
    liveness.next_probe = now + probe_interval;
  }
  const std::error_code answer = liveness.ping.status();
  if (!answer) liveness.ping = {};
  liveness.gone = answer == errc::peer_lost || answer == errc::withdrawn;
  if (!answer || liveness.gone || now < liveness.next_probe) return liveness.gone;

  // A silent member may only be slow. `Node::peers` probes whether its process still exists.
  liveness.next_probe = now + probe_interval;
  lock.unlock();
  if (in_job(member)) return false;
  lock.lock();
  return liveness.gone = true;
}

bool SpaceCore::in_job(Member member) const try {
  const std::vector<Peer> peers = node_.peers();
  return std::ranges::count(peers, info(member).ep.peer().incarnation, &Peer::incarnation) != 0;
} catch (const Error& error) {
  log::debug("cannot tell whether {} lives: {}", describe(member), error.what());
  return true;
}

void check_name(std::string_view kind, std::string_view name) {
  if (name.empty()) throw make_error(errc::invalid_argument, "a {} name cannot be empty", kind);
  if (name.size() > limits::name_size) {
    throw make_error(errc::too_large, "a {} name of {} bytes is past the limit of {}", kind,
                     name.size(), limits::name_size);
  }
}

}  // namespace detail

Member Space::self() const { return detail::joined(core_)->self; }

Member Space::members() const { return detail::joined(core_)->members(); }

Handle Space::handle() const {
  Handle made;
  made.core_ = std::make_shared<detail::HandleCore>(detail::joined(core_));
  return made;
}

}  // namespace farpoint::global
