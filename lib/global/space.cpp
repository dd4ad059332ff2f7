#include "global/space.hpp"

#include <algorithm>
#include <thread>

#include "base/log.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"

namespace farpoint::global {
namespace detail {
namespace {

constexpr Duration ping_interval = std::chrono::milliseconds(10);
constexpr Duration probe_interval = std::chrono::milliseconds(250);

Member number_of(const std::vector<Seat>& seats, const std::string& name) {
  return static_cast<Member>(std::ranges::find(seats, name, &Seat::name) - seats.begin() + 1);
}

const std::shared_ptr<SpaceCore>& joined(const std::shared_ptr<SpaceCore>& core) {
  if (!core) throw Error(errc::invalid_argument, "the space is empty or was moved from");
  return core;
}

}  // namespace

void Sharers::enter(Address word) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    const auto found = counts_.find(word);
    return found == counts_.end() || found->second != 0;
  });
  ++counts_[word];
}

bool Sharers::leave(Address word) {
  const std::lock_guard lock(mutex_);
  return --counts_.at(word) == 0;
}

void Sharers::cleared(Address word) {
  const std::lock_guard lock(mutex_);
  counts_.erase(word);
  changed_.notify_all();
}

SpaceCore::SpaceCore(Node node, std::string space_name, Layout space_layout, Segment segment,
                     std::vector<Seat> seats)
    : name(std::move(space_name)),
      layout(space_layout),
      self(number_of(seats, node.self().name)),
      node_(std::move(node)),
      segment_(std::move(segment)),
      seats_(std::move(seats)),
      pulses_(seats_.size()) {}

std::string SpaceCore::describe(Member member) const {
  return fmt::format("member {} ({}) of space {}", member, quote(seat(member).name), quote(name));
}

Endpoint SpaceCore::connect(Member member) const {
  const Seat& its = seat(member);
  if (its.ep.status()) return its.ep;
  // On a healthy link this ends in the call. Otherwise it would wait for a successor.
  Request<Endpoint> connecting = node_.connect(its.name);
  if (!connecting.status() && !its.ep.status()) return connecting.wait();
  connecting.cancel();
  return its.ep;
}

bool SpaceCore::gone(Member member) {
  if (member == self) return false;
  const Seat& its = seat(member);
  const Deadline now = Clock::now();
  std::unique_lock lock(mutex_);
  Pulse& pulse = pulses_[member - 1];
  if (pulse.gone) return true;

  // An idle link may never notice a death, and only an access finds a segment withdrawn.
  if (!pulse.ping.valid()) {
    if (now < pulse.next_ping && !its.ep.status()) return false;
    pulse.ping = its.ep.fetch_or(its.segment.at(layout.root(0)), std::uint64_t{0});
    pulse.next_ping = now + ping_interval;
    pulse.next_probe = now + probe_interval;
  }
  const std::error_code answer = pulse.ping.status();
  if (!answer) pulse.ping = {};
  pulse.gone = answer == errc::peer_lost || answer == errc::withdrawn;
  if (!answer || pulse.gone || now < pulse.next_probe) return pulse.gone;

  // Silence is no death, so the member's kernel is asked.
  pulse.next_probe = now + probe_interval;
  lock.unlock();
  if (listed(member)) return false;
  lock.lock();
  return pulse.gone = true;
}

bool SpaceCore::listed(Member member) const try {
  const std::vector<Peer> peers = node_.peers();
  return std::ranges::count(peers, seat(member).ep.peer().incarnation, &Peer::incarnation) != 0;
} catch (const Error& error) {
  log::debug("cannot tell whether {} lives: {}", describe(member), error.what());
  return true;
}

void Backoff::pause() {
  constexpr unsigned eager = 4;
  if (++pauses_ <= eager) return;
  std::this_thread::sleep_for(std::chrono::microseconds(10) * std::min(pauses_ - eager, 50U));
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
