// An incoming link's lanes, opened segments, credit and shutdown. incoming_work.cpp has its data.

#include "transfer/target/incoming_link.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration short_linger = 200ms;
// A lane may join after the initiator has given it up, so unused ones are capped. A link needs at
// most half this many.
constexpr std::size_t max_lanes = 128;

}  // namespace

IncomingLink::IncomingLink(Target& target, const Channel& channel, Control hello)
    : target_(target),
      loop_(target.node.loop),
      id_(channel.id()),
      peer_(channel.connection().peer.peer),
      hello_(hello),
      usage_(target.inbox.usage(peer_.name)) {}

IncomingLink::Lane& IncomingLink::add_lane(std::unique_ptr<Channel> channel,
                                           const std::string& remote_device) {
  const Connection::Labels& labels = channel->connection().labels();
  Lane& lane = lanes_.emplace_back(Lane{.channel = std::move(channel)});
  lane.labels.peer = peer_.name;
  lane.labels.direction = Traffic::Direction::incoming;
  lane.labels.transport = labels.transport;
  lane.labels.local_device = labels.local_device;
  lane.labels.remote_device = remote_device;
  lane.labels.reason = "the peer chose it";
  lane.channel->set_owner(*this);
  lane.channel->on_frame = [this, &lane](const Frame& frame) { receive(lane, frame); };
  lane.channel->on_payload = [this, &lane](const Frame& frame, Pieces& pieces) {
    if (!ending_ && !lane.leaving && is_work(frame.header.type) &&
        frame.header.sequence == lane.sequence + 1)
      locate_payload(frame, pieces);
  };
  loop_.schedule(*this);
  return lane;
}

void IncomingLink::welcome(std::unique_ptr<Channel> channel, std::string_view rail) {
  Connection& connection = channel->connection();
  usage_->link = weak_from_this();
  control_ = add_lane(std::move(channel), connection.labels().remote_device).channel.get();
  std::string missing;
  try {
    if (!rail.empty()) target_.node.open_software_rail(rail, connection);
  } catch (const Error& error) {
    missing = error.what();
  }
  for (const RailInfo& each : target_.node.self.rails)
    control_->control(FrameType::rail, {}, encode(each));
  try {
    connection.share_memory();
  } catch (const Error& error) {
    control_->fail(error);
    return;
  }
  control_->control(FrameType::welcome, raise_credit(), missing);
}

void IncomingLink::join(std::unique_ptr<Channel> channel, const std::string& remote_device) {
  if (lanes_.size() >= max_lanes) {
    const auto unused = std::find_if(std::next(lanes_.begin()), lanes_.end(),
                                     [](const Lane& each) { return !each.used && !each.leaving; });
    if (unused != lanes_.end()) unused->channel->fail(Error(errc::too_large, "too many lanes"));
  }
  add_lane(std::move(channel), remote_device).channel->control(FrameType::welcome, raise_credit());
}

void IncomingLink::call_roll(std::function<void()> answered) {
  if (roll_calls_.empty()) control_->control(FrameType::ping);
  roll_calls_.push_back(std::move(answered));
}

void IncomingLink::receive(Lane& lane, const Frame& frame) {
  const FrameType type = frame.header.type;
  if (type == FrameType::hang_up) {
    dismissed_ = true;
    end("it hung up", {});
  }
  if (ending_ || lane.leaving) return;
  try {
    Bytes body = frame.body;
    if (is_work(type)) {
      work(lane, frame);
    } else if (const auto fields = take<Control>(body)) {
      control(lane, type, *fields, text_of(body));
    } else {
      throw Error(errc::incompatible_peer, "a frame is malformed");
    }
  } catch (const Error& error) {
    log::warn("ending the link from {}: {}", quote(peer_.name), error.what());
    end(error.what(), short_linger);
  }
}

void IncomingLink::control(Lane& lane, FrameType type, Control control, std::string_view text) {
  if (type == FrameType::ping) {
    lane.channel->control(FrameType::pong, control);
  } else if (type == FrameType::pong) {
    for (const auto& answered : std::exchange(roll_calls_, {})) answered();
  } else if (type == FrameType::lane_ended) {
    for (Lane& each : lanes_) each.leaving |= each.channel->id() == control.id && control.id != id_;
    loop_.schedule(*this);
  } else if (type == FrameType::open) {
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
  control_->control(FrameType::rail, {}, encode(rail));
  for (const auto& [handle, segment] : segments_) {
    if (!segment->withdrawn)
      control_->control(FrameType::keys, {.id = handle}, encode(segment->info));
  }
}

bool IncomingLink::pull(std::shared_ptr<Receive> receive) {
  if (ending_) return false;
  const std::uint32_t handle = new_handle();
  control_->control(FrameType::pull, {receive->message_id(), handle});
  const std::span<std::byte> room = receive->room();
  pulls_[handle] = {.receive = std::move(receive), .room = room, .progressed = loop_.now()};
  loop_.set_timer(*this, deadline_after(target_.node.timeout, loop_.now()));
  return true;
}

/// Ends a pull, after which nothing more is written to its buffer.
std::shared_ptr<Receive> IncomingLink::take_pull(std::uint32_t handle) {
  const Pull pull = std::move(pulls_.extract(handle).mapped());
  for (const Lane& lane : lanes_) lane.channel->connection().stop_receiving_into(pull.room);
  return pull.receive;
}

void IncomingLink::forget_pull(const Receive& receive) {
  const auto pull = std::ranges::find_if(
      pulls_, [&](const auto& entry) { return entry.second.receive.get() == &receive; });
  if (pull != pulls_.end()) take_pull(pull->first);
}

void IncomingLink::retract(std::uint64_t id) {
  const auto pull = std::ranges::find_if(
      pulls_, [&](const auto& entry) { return entry.second.receive->message_id() == id; });
  if (pull == pulls_.end()) {
    target_.inbox.retract(*this, id);
  } else {
    take_pull(pull->first)->retracted();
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
      FrameWriter(*lane.channel).send(FrameType::reply, lane.sequence);
  }
}

void IncomingLink::check_lanes() {
  for (Lane& lane : lanes_) {
    const auto& failure = lane.channel->failure();
    if (!failure || lane.leaving) continue;
    if (lane.channel.get() == control_) {
      if (lane.meter) count_error(*lane.meter, *failure);
      end(failure->what(), {});
      return;
    }
    // Only the initiator knows whether the lane was busy, and so whether the link must end too.
    control_->control(FrameType::lane_ended, {.id = other_end(lane.channel->id())});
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
    if (gain >= target_.budget / 4 || (gain > 0 && credit.received >= credit.granted))
      control_->control(FrameType::credit, raise_credit());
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
        quote(peer_.name), format_duration(timeout)));
  }
}

void IncomingLink::end(std::string why, Duration linger) {
  if (!std::exchange(ending_, true)) {
    log::debug("the link from {} ends: {}", quote(peer_.name), why);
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
  while (!pulls_.empty()) take_pull(pulls_.begin()->first)->lost();
  const auto works = [](const Lane& lane) {
    return !lane.leaving && !lane.channel->failure() && !lane.channel->closed();
  };
  if (loop_.now() < close_at_ && !lanes_.empty() && works(lanes_.front())) {
    loop_.set_timer(*this, close_at_);
    return;
  }

  // The initiator may still use its mappings until it has closed the first lane.
  const auto mappable = [](const auto& entry) { return entry.second->info.arena_offset != 0; };
  bool mapped = false;
  bool closed = true;
  for (const Lane& lane : lanes_) {
    if (lane.channel.get() == control_ && control_->connection().local() && !abandoned_ &&
        works(lane) && std::ranges::any_of(segments_, mappable)) {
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
