// A link's life: connecting, what the owner sends, failing, retiring.

#include "transfer/initiator/link.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "transfer/engine.hpp"
#include "transfer/initiator/endpoint_order.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::detail {

using namespace std::chrono_literals;

Link::Link(Engine& engine, NodeInfo peer, std::uint64_t serial)
    : engine_(engine),
      reactor_(engine.reactor()),
      peer_(std::move(peer)),
      epoch_(random_id()),
      serial_(serial) {}

void Link::connect(std::function<void()> changed) {
  changed_ = std::move(changed);
  try {
    lanes_.connect();
  } catch (const Error& error) {
    fail(error);
  }
}

void Link::established() {
  log::info("link to {} is up over {}", quote(peer().name), lanes_.transport());
  reactor_.set_timer(*this, reactor_.now());
  changed_();
}

void Link::receive(const Frame& frame) {
  Lane* const lane = lanes_.find(frame.header.lane);
  if (failure_ || lane == nullptr || frame.header.epoch != epoch_) return;
  lane->heard = lane->answered = reactor_.now();
  reactor_.schedule(*this);
  try {
    Bytes body = frame.body;
    if (frame.header.type == FrameType::reply) {
      carried_.receive(*lane, frame);
    } else if (const auto fields = take<Control>(body)) {
      control(*lane, frame.header.type, *fields, text_of(body));
    } else {
      throw Error(errc::incompatible_peer, "it sent a malformed frame");
    }
  } catch (const Error& error) {
    fail(error);
  }
}

void Link::control(Lane& lane, FrameType type, Control control, std::string_view text) {
  switch (type) {
    case FrameType::welcome:
      if (lane.pair == nullptr && !arena_)
        arena_ =
            std::make_shared<PeerArena>(static_cast<LocalChannel&>(*lane.channel).take_arena());
      lanes_.welcomed(lane);
      [[fallthrough]];
    case FrameType::grant:
      outbox_.grant(
          {static_cast<std::int64_t>(control.id), static_cast<std::int64_t>(control.value)});
      break;
    case FrameType::refuse:
      throw make_error(control.value == static_cast<std::uint64_t>(errc::incompatible_peer)
                           ? errc::incompatible_peer
                           : errc::peer_lost,
                       "it refused the link: {}", quote(text));
    case FrameType::dismiss:
      throw make_error(errc::peer_lost, "it ended the link: {}", quote(text));
    case FrameType::opened:
      imports_.opened(control.id, static_cast<std::uint32_t>(control.value), text);
      break;
    case FrameType::news:
      imports_.ask_again();
      break;
    case FrameType::revoke:
      imports_.revoke(static_cast<std::uint32_t>(control.id));
      break;
    case FrameType::keys:
      imports_.rekey(static_cast<std::uint32_t>(control.id), decode_segment(text).keys);
      break;
    case FrameType::pull:
      outbox_.pull(control.id, static_cast<std::uint32_t>(control.value));
      break;
    case FrameType::stats:
      if (stats_askers_.empty()) break;
      stats_so_far_ += text;
      if (control.value != 0) break;
      stats_askers_.front()(std::exchange(stats_so_far_, {}));
      stats_askers_.pop_front();
      break;
    case FrameType::rail:
      lanes_.replace_remote(decode_hello(text).rail);
      break;
    default:  // A pong has done its work by arriving, and a later version may know more types.
      break;
  }
}

void Link::ask_stats(std::function<void(std::string_view)> answered) {
  stats_askers_.push_back(std::move(answered));
  lanes_.control().channel->control(FrameType::ask_stats);
}

bool Link::check_pulse() {
  if (!failure_ && !alive()) fail(Error(errc::peer_lost, "its process has ended"));
  return !failure_;
}

void Link::fail(const Error& why) {
  if (failure_) return;
  failure_ =
      lanes_.connected()
          ? make_error(why.code(), "the link to {} has ended: {}", quote(peer().name), why.what())
          : make_error(why.code(), "cannot connect to {}: {}", quote(peer().name), why.what());
  failed_ = true;
  log::info("{}", failure_->what());
  meters_.failed(*failure_);
  imports_.fail(*failure_);
  for (const auto& lane : lanes_.all()) {
    if (lane->state == Lane::State::ready) lane->channel->control(FrameType::hang_up);
  }
  // Nothing ends in this call, which may come from the middle of a walk over the operations.
  for (Operation* operation = operations_.front(); operation != nullptr;
       operation = Operations::next(*operation)) {
    if (!operation->state.error) operation->state.error = failure_;
    Queue::leave(*operation);
  }
  reactor_.schedule(*this);
}

void Link::settle() {
  if (!failure_) lanes_.settle();
  if (connected()) {
    direct_.settle();
    carried_.pump();
    imports_.settle();
  }
  if (failure_) wind_down();
}

void Link::wind_down() {
  if (!std::exchange(failure_told_, true)) std::exchange(changed_, {})();
  for (const auto& answered : std::exchange(stats_askers_, {})) answered({});
  // The owner takes the end of the socket as a promise that its memory is left alone.
  const bool drained = imports_.drained();
  if (!drained) reactor_.set_timer(*this, reactor_.now() + 1ms);
  if (!lanes_.close(drained) || !direct_.quiet()) return;
  for (const auto& lane : lanes_.all()) {
    for (auto& flight : lane->frames) land(std::move(flight));
    for (auto& flight : lane->flights) land(direct_.write_off(std::move(flight)));
  }
  lanes_.clear();
  std::vector<std::pair<std::shared_ptr<State>, Operation*>> rest;
  for (Operation* operation = operations_.front(); operation != nullptr;
       operation = Operations::next(*operation)) {
    rest.emplace_back(operation->self, operation);
  }
  for (const auto& [state, operation] : rest) {
    if (!state->done() && !operation->is_barrier()) review(*operation);
  }
  imports_.clear();
  if (arena_) arena_->detach();
  // A slice that is still being copied schedules the link again.
  if (operations_.empty()) engine_.retire(*this);
}

void Link::tick(Deadline now) {
  if (!check_pulse()) {
    reactor_.schedule(*this);
    return;
  }
  lanes_.tick(now, imports_.awaits_answer());
  if (now >= next_expiry_) expire(now);
  reactor_.set_timer(*this, next_expiry_);
  // The socket's end is the usual sign of a death, but a forked child may hold the socket open.
  if (arena_) reactor_.set_timer(*this, now + (idle() ? 1s : Duration(20ms)));
  if (arena_ && now >= collect_at_) {
    imports_.collect();
    collect_at_ = now + 10s;
  }
}

Route Link::route(Import& import, const std::string& local_location) {
  if (!check_pulse()) throw Error(*failure_);
  Route route{
      .path = import.path, .transport = lanes_.transport(), .rails = {}, .reason = import.reason};
  const bool direct = import.path == Path::direct || is_device_location(local_location);
  if (direct) route.path = Path::direct;
  if (!direct && lanes_.control().pair == nullptr) return route;
  for (const Lane* lane :
       lanes_.choose(direct ? Lanes::Use::rma : Lanes::Use::frames, import, local_location)) {
    if (lane->pair->local.transport == "shm") continue;
    route.transport = lane->pair->local.transport;
    route.rails.push_back({lane->pair->local.device, lane->pair->remote.device});
  }
  if (!route.rails.empty()) {
    route.reason +=
        fmt::format("; of the rails that answer, these are nearest to {} here and to {} there",
                    local_location, import.segment.location);
  }
  return route;
}

}  // namespace farpoint::detail
