// An incoming link's lanes, opened segments, credit and shutdown. incoming_work.cpp has its data.

#include "transfer/target/incoming_link.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration short_linger = 200ms;
// The initiator may abandon a lane silently, so idle ones are capped. A link needs half this many.
constexpr std::size_t max_lanes = 128;

}  // namespace

IncomingLink::IncomingLink(Target& target, std::uint64_t epoch, Hello hello)
    : target_(target),
      loop_(target.node.loop),
      epoch_(epoch),
      hello_(std::move(hello)),
      usage_(target.inbox.usage(hello_.name)) {}

IncomingLink::Lane& IncomingLink::add_lane(std::uint16_t id, std::unique_ptr<Channel> channel,
                                           Medium medium) {
  channel->bind(*this, epoch_, id);
  loop_.schedule(*this);
  return lanes_.emplace_back(Lane{.id = id, .channel = std::move(channel), .medium = medium});
}

void IncomingLink::welcome(std::uint16_t lane, std::unique_ptr<Channel> channel, Medium medium,
                           const RailInfo& local, const RailInfo& remote) {
  if (lanes_.empty()) usage_->link = weak_from_this();
  if (lanes_.size() >= max_lanes) {
    const auto idle =
        std::ranges::find_if(lanes_, [](const Lane& each) { return !each.used && !each.leaving; });
    if (idle != lanes_.end()) idle->leaving = true;
  }
  Lane& added = add_lane(lane, std::move(channel), medium);
  const bool own = hello_.incarnation == target_.node.self.peer.incarnation;
  added.labels.peer = hello_.name;
  added.labels.direction = Traffic::Direction::incoming;
  added.labels.transport = medium == Medium::rail ? local.transport : own ? "self" : "shm";
  added.labels.local_device = local.device;
  added.labels.remote_device = remote.device;
  added.labels.reason = "the peer chose it";
  added.channel->control(FrameType::welcome, raise_credit());
}

void IncomingLink::refuse(std::uint16_t lane, std::unique_ptr<Channel> channel, const Error& why) {
  add_lane(lane, std::move(channel), Medium::rail)
      .channel->control(FrameType::refuse,
                        {.value = static_cast<std::uint64_t>(why.code().value())}, why.what());
  dismissed_ = true;
  end(why.what(), short_linger);
}

void IncomingLink::receive(const Frame& frame) {
  const auto lane = std::ranges::find(lanes_, frame.header.lane, &Lane::id);
  if (lane == lanes_.end()) return;
  const FrameType type = frame.header.type;
  if (type == FrameType::hang_up) {
    dismissed_ = true;
    end("it hung up", {});
  }
  if (ending_ || lane->leaving) return;
  if (type == FrameType::ping) {
    lane->channel->control(FrameType::pong);
    return;
  }
  lane->used = true;
  try {
    Bytes body = frame.body;
    if (type == FrameType::work) {
      work(*lane, frame);
    } else if (const auto fields = take<Control>(body)) {
      control_ = lane->channel.get();
      control(type, *fields, text_of(body));
    } else {
      throw Error(errc::incompatible_peer, "a frame is malformed");
    }
  } catch (const Error& error) {
    log::warn("ending the link from {}: {}", quote(hello_.name), error.what());
    end(error.what(), short_linger);
  }
}

void IncomingLink::control(FrameType type, Control control, std::string_view text) {
  if (type == FrameType::open) {
    open(control.id, control.value, text);
  } else if (type == FrameType::retract) {
    retract(control.id);
  } else if (type == FrameType::ask_stats) {
    tell_stats();
  } else if (type == FrameType::revoked) {
    recent_handle_ = 0;
    if (const auto held = segments_.extract(static_cast<std::uint32_t>(control.id)))
      target_.exports.remove_importer(*held.mapped(), *this);
  }
}

void IncomingLink::tell_stats() {
  const std::string text = to_json(target_.stats());
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view part = rest.substr(0, control_->limits().frame - sizeof(Control));
    rest.remove_prefix(part.size());
    control_->control(FrameType::stats, {.value = rest.size()}, part);
  }
}

std::uint32_t IncomingLink::new_handle() {
  do {
    ++last_handle_;
  } while (last_handle_ == 0 || segments_.contains(last_handle_) || pulls_.contains(last_handle_));
  return last_handle_;
}

void IncomingLink::open(std::uint64_t id, std::uint64_t generation, std::string_view name) {
  const std::shared_ptr<Export> segment = target_.exports.find(name, *this);
  if (!segment) {
    control_->control(FrameType::opened, {id, 0});
    return;
  }
  std::uint32_t& handle = segment->importers[this];
  if (handle == 0) {
    handle = new_handle();
    segments_[handle] = segment;
  }
  control_->control(FrameType::opened, {id, handle},
                    generation == segment->info.generation ? "" : encode(segment->info));
}

void IncomingLink::revoke(std::uint32_t handle) {
  if (!ending_) control_->control(FrameType::revoke, {.id = handle});
}

void IncomingLink::tell_published() {
  if (!ending_) control_->control(FrameType::published);
}

void IncomingLink::tell_rail(const RailInfo& rail) {
  if (ending_) return;
  const std::string text = encode(target_.node.hello(rail));
  for (const Lane& lane : lanes_) {
    if (!lane.leaving) lane.channel->control(FrameType::rail, {}, text);
  }
  for (const auto& [handle, segment] : segments_) {
    if (!segment->withdrawn)
      control_->control(FrameType::keys, {.id = handle}, encode(segment->info));
  }
}

bool IncomingLink::pull(std::shared_ptr<Receive> receive) {
  if (ending_) return false;
  const std::uint32_t handle = new_handle();
  control_->control(FrameType::pull, {receive->message_id(), handle});
  pulls_[handle] = {.receive = std::move(receive), .progressed = loop_.now()};
  loop_.set_timer(*this, deadline_after(target_.node.timeout, loop_.now()));
  return true;
}

void IncomingLink::forget_pull(const Receive& receive) {
  std::erase_if(pulls_, [&](const auto& entry) { return entry.second.receive.get() == &receive; });
}

void IncomingLink::retract(std::uint64_t id) {
  const auto pull = std::ranges::find_if(
      pulls_, [&](const auto& entry) { return entry.second.receive->message_id() == id; });
  if (pull == pulls_.end()) {
    target_.inbox.retract(*this, id);
  } else {
    pulls_.extract(pull).mapped().receive->retracted();
  }
}

std::int64_t IncomingLink::credit_limit(MessageClass kind) const {
  return credit_[kind].received + target_.budget - usage_->held[kind];
}

Control IncomingLink::raise_credit() {
  for (const MessageClass kind : {notifications, messages})
    credit_[kind].granted = std::max(credit_[kind].granted, credit_limit(kind));
  return {static_cast<std::uint64_t>(credit_[notifications].granted),
          static_cast<std::uint64_t>(credit_[messages].granted)};
}

void IncomingLink::acknowledge() {
  for (Lane& lane : lanes_) {
    if (std::exchange(lane.owes_reply, false))
      FrameWriter(*lane.channel).send(lane.channel->header(FrameType::reply, lane.sequence));
  }
}

void IncomingLink::check_lanes() {
  for (Lane& lane : lanes_) {
    const auto& failure = lane.channel->failure();
    if (!failure || lane.leaving) continue;
    const bool last = std::ranges::all_of(
        lanes_, [](const Lane& each) { return each.leaving || each.channel->failure(); });
    if (lane.used || last) {
      if (lane.meter) count_error(*lane.meter, *failure);
      end(failure->what(), short_linger);
      if (target_.on_broken) target_.on_broken(hello_);
      return;
    }
    lane.leaving = true;
  }
  std::erase_if(lanes_, [](const Lane& lane) {
    if (lane.leaving) lane.channel->close();
    return lane.leaving && lane.channel->closed();
  });
}

void IncomingLink::run() {
  acknowledge();
  if (!ending_) check_lanes();
  if (ending_) {
    tear_down();
    return;
  }
  for (const MessageClass kind : {notifications, messages}) {
    const Credit& credit = credit_[kind];
    const std::int64_t gain = credit_limit(kind) - credit.granted;
    // Credit is sent in large steps, unless the sender has run out.
    if (gain >= target_.budget / 4 || (gain > 0 && credit.received >= credit.granted)) {
      const Control limits = raise_credit();
      for (const Lane& lane : lanes_) {
        if (control_ == nullptr || lane.channel.get() == control_)
          lane.channel->control(FrameType::credit, limits);
      }
    }
  }
}

void IncomingLink::on_timer(Deadline now) {
  loop_.schedule(*this);
  const Duration timeout = target_.node.timeout;
  std::vector<std::shared_ptr<Receive>> stalled;
  for (const auto& [handle, pull] : pulls_) {
    const Deadline deadline = deadline_after(timeout, pull.progressed);
    if (deadline <= now) {
      stalled.push_back(pull.receive);
    } else {
      loop_.set_timer(*this, deadline);
    }
  }
  for (const auto& receive : stalled) {
    receive->give_up(make_error(
        errc::timed_out, "{} sent no more of its message for {}; it may be stopped or cut off",
        quote(hello_.name), format_duration(timeout)));
  }
}

void IncomingLink::end(std::string why, Duration linger) {
  if (!std::exchange(ending_, true)) {
    log::debug("the link from {} ends: {}", quote(hello_.name), why);
    why_ = std::move(why);
  }
  close_at_ = std::min(close_at_, loop_.now() + linger);
  loop_.schedule(*this);
}

void IncomingLink::end_now(std::string why) {
  end(std::move(why), {});
  run();
}

void IncomingLink::abandon() {
  abandoned_ = true;
  end("its node has ended", {});
}

void IncomingLink::tear_down() {
  const auto self = shared_from_this();
  if (!std::exchange(dismissed_, true)) {
    for (const Lane& lane : lanes_) lane.channel->control(FrameType::dismiss, {}, why_);
  }
  for (const auto& [handle, pull] : std::exchange(pulls_, {})) pull.receive->lost();
  const auto works = [](const Lane& lane) {
    return !lane.leaving && !lane.channel->failure() && !lane.channel->closed();
  };
  if (loop_.now() < close_at_ && std::ranges::any_of(lanes_, works)) {
    loop_.set_timer(*this, close_at_);
    return;
  }

  // The initiator may still use its mappings until it has closed its socket.
  const auto mappable = [](const auto& entry) { return entry.second->info.arena_offset != 0; };
  bool mapped = false;
  bool closed = true;
  for (const Lane& lane : lanes_) {
    if (lane.medium == Medium::rings && !abandoned_ && works(lane) &&
        std::ranges::any_of(segments_, mappable)) {
      mapped = true;
    } else {
      lane.channel->close();
      closed &= lane.channel->closed();
    }
  }
  if (!closed) return;
  for (auto& entry : std::exchange(segments_, {})) {
    if (mapped && mappable(entry)) {
      segments_.insert(std::move(entry));
    } else {
      target_.exports.remove_importer(*entry.second, *this);
    }
  }
  if (mapped) return;
  control_ = nullptr;
  lanes_.clear();
  target_.exports.forget(*this);
  for (const auto& call : std::exchange(when_gone_, {})) call();
}

}  // namespace farpoint::detail
