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
        frame.header.sequence ==
            static_cast<std::uint32_t>(lane.sequence + lane.deferred.size() + 1))
      locate_payload(lane, frame, pieces);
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
  if (ending_ || lane.leaving) {
    lane.arriving.grant.reset();
    return;
  }
  try {
    Bytes body = frame.body;
    if (is_work(type)) {
      if (const std::uint64_t grant = grant_of(frame); grant != 0 && frame.payload == 0)
        look_up_grant(grant, lane.arriving);
      if (!defer(lane, frame)) work(lane, frame, lane.arriving);
    } else if (const auto fields = take<Control>(body)) {
      control(lane, type, *fields, text_of(body));
    } else {
      throw Error(errc::incompatible_peer, "a frame is malformed");
    }
  } catch (const Error& error) {
    end_for(error);
  }
  lane.arriving.file_blocks.clear();
  lane.arriving.grant.reset();
  lane.arriving.grant_refusal = {};
}

void IncomingLink::end_for(const Error& error) {
  log::warn("ending the link from {}: {}", quote(peer_.name), error.what());
  end(error.what(), short_linger);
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
  } else if (type == FrameType::forget_open) {
    target_.exports.forget(text, *this, control.id);
  } else if (type == FrameType::retract) {
    retract(control.id);
  } else if (type == FrameType::ask_stats) {
    tell(FrameType::stats, {}, to_json(target_.stats()));
  } else if (type == FrameType::revoked) {
    release_segment(static_cast<std::uint32_t>(control.id), control.value);
  } else if (type == FrameType::ask_service) {
    if (!text.empty()) service_lane_ = lane.channel->id();
    if (const auto found = target_.node.services.find(control.id);
        found != target_.node.services.end()) {
      found->second->requested(*this, control.value, bytes_of_text(text));
    } else {
      lane.channel->control(FrameType::answer_service, {control.value, control.id});
    }
  } else if (type == FrameType::claim) {
    claim(control.id, control.value);
  } else if (type == FrameType::release_grant) {
    release_grant(control.id, static_cast<std::uint32_t>(control.value));
  } else if (type == FrameType::landed) {
    target_.exports.grants().count_landing(control.id);
  }
}

void IncomingLink::answer_service(Control services, Bytes body) {
  for (const Lane& lane : lanes_) {
    if (lane.channel->id() == service_lane_ && !ending_)
      lane.channel->control(FrameType::answer_service, services, text_of(body));
  }
}

void IncomingLink::release_segment(std::uint32_t handle, std::uint64_t opens) {
  const auto found = segments_.find(handle);
  if (found == segments_.end()) return;
  if (opens != 0 && opens < found->second.opens) {
    found->second.opens -= opens;
    return;
  }
  recent_handle_ = 0;
  const auto held = segments_.extract(found);
  target_.exports.remove_importer(*held.mapped().segment, *this);
}

void IncomingLink::tell(FrameType type, Control control, std::string_view text) {
  const std::size_t most = control_->limits().frame - sizeof(Control);
  for (; text.size() > most; text.remove_prefix(most))
    control_->control(FrameType::text_part, {}, text.substr(0, most));
  control_->control(type, control, text);
}

std::uint32_t IncomingLink::new_handles(std::uint32_t count) {
  for (std::uint32_t free = 0; free < count;) {
    ++last_handle_;
    const bool taken =
        last_handle_ == 0 || region_of(last_handle_) != nullptr || pulls_.contains(last_handle_);
    free = taken ? 0 : free + 1;
  }
  return last_handle_ - (count - 1);
}

void IncomingLink::open(std::uint64_t id, std::uint64_t generation, std::string_view name) {
  const std::shared_ptr<Export> segment = target_.exports.find(name, *this, id);
  if (!segment) {
    control_->control(FrameType::opened, {id, 0});
    return;
  }
  std::uint32_t& handle = segment->importers[this];
  if (handle == 0) {
    handle = new_handles(segment->regions->all.size());
    segments_[handle].segment = segment;
    for (const auto& region : segment->regions->all) has_gpu_segments_ |= region->gpu() >= 0;
  }
  ++segments_[handle].opens;
  tell(FrameType::opened, {id, handle},
       generation == segment->info.generation ? "" : encode(segment->info));
}

void IncomingLink::revoke(std::uint32_t handle) {
  if (!ending_) control_->control(FrameType::revoke, {.id = handle});
}

void IncomingLink::tell_published(std::uint64_t id) {
  if (!ending_) control_->control(FrameType::published, {.id = id});
}

void IncomingLink::tell_rail(const RailInfo& rail) {
  if (ending_) return;
  control_->control(FrameType::rail, {}, encode(rail));
  for (const auto& [handle, opened] : segments_) {
    if (!opened.segment->withdrawn)
      tell(FrameType::keys, {.id = handle}, encode(opened.segment->info));
  }
}

bool IncomingLink::pull(std::shared_ptr<Receive> receive) {
  if (ending_) return false;
  if (pull_handles_.contains(receive->message_id())) {
    end("it has announced a message twice", {});
    return false;
  }
  const std::uint32_t handle = new_handles(1);
  const std::uint64_t id = receive->message_id();
  control_->control(FrameType::pull, {id, handle});
  const std::span<std::byte> room = receive->room();
  pulls_[handle] = {
      .receive = std::move(receive), .room = room, .message_id = id, .began = loop_.now()};
  pull_handles_[id] = handle;
  loop_.set_timer(*this, deadline_after(target_.node.timeout, loop_.now()));
  return true;
}

/// Ends a pull, after which nothing more is written to its buffer.
std::shared_ptr<Receive> IncomingLink::take_pull(std::uint32_t handle) {
  const Pull pull = std::move(pulls_.extract(handle).mapped());
  pull_handles_.erase(pull.message_id);
  for (const Lane& lane : lanes_) lane.channel->connection().stop_receiving_into(pull.room);
  return pull.receive;
}

void IncomingLink::forget_pull(std::uint64_t message_id) {
  if (const auto pull = pull_handles_.find(message_id); pull != pull_handles_.end())
    take_pull(pull->second);
}

void IncomingLink::retract(std::uint64_t id) {
  if (const auto pull = pull_handles_.find(id); pull != pull_handles_.end()) {
    take_pull(pull->second)->retracted();
  } else {
    target_.inbox.retract(id_, id);
  }
}

void IncomingLink::expire_pulls() {
  const Duration timeout = target_.node.timeout;
  while (!pulls_.empty()) {
    const Pull& oldest = pulls_.begin()->second;
    const Deadline deadline = deadline_after(timeout, std::max(oldest.began, pulled_));
    if (deadline > loop_.now()) return loop_.set_timer(*this, deadline);
    if (!budget_.spend()) return;
    oldest.receive->give_up(make_error(
        errc::timed_out, "{} sent no more of its message for {}; it may be stopped or cut off",
        quote(peer_.name), format_duration(timeout)));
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
  for (Lane& lane : lanes_) apply_deferred(lane);
  acknowledge();
  if (!ending_) check_lanes();
  if (ending_) {
    tear_down();
    return;
  }
  expire_pulls();
  for (const MessageClass kind : {notifications, messages}) {
    const Credit& credit = credit_[kind];
    const std::int64_t gain = credit_limit(kind) - credit.granted;
    // Credit is sent in large steps, unless the sender has run out.
    if (gain >= target_.budget / 4 || (gain > 0 && credit.received >= credit.granted))
      control_->control(FrameType::credit, raise_credit());
  }
}

void IncomingLink::on_timer(Deadline /*now*/) { loop_.schedule(*this); }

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

bool IncomingLink::may_have_mapped() const {
  return control_ != nullptr && control_->connection().local() &&
         std::ranges::any_of(segments_,
                             [](const auto& entry) { return entry.second.segment->mappable(); });
}

void IncomingLink::tear_down() {
  const auto self = shared_from_this();
  if (!std::exchange(dismissed_, true)) {
    for (const Lane& lane : lanes_) lane.channel->control(FrameType::dismiss, {}, why_);
  }
  while (!pulls_.empty() && budget_.spend()) take_pull(pulls_.begin()->first)->lost();
  const auto works = [](const Lane& lane) {
    return !lane.leaving && !lane.channel->failure() && !lane.channel->closed();
  };
  if (loop_.now() < close_at_ && !lanes_.empty() && works(lanes_.front())) {
    loop_.set_timer(*this, close_at_);
    return;
  }

  // The initiator may still use its mappings and its grants until it has closed the first lane.
  bool mapped = false;
  bool closed = true;
  for (const Lane& lane : lanes_) {
    if (lane.channel.get() == control_ && !abandoned_ && works(lane) &&
        (may_have_mapped() ||
         (!claims_.empty() && (control_->connection().local() || has_one_sided_lane_)))) {
      mapped = true;
    } else {
      lane.channel->close();
      closed &= lane.channel->closed();
    }
  }
  if (!closed || !pulls_.empty() || copying()) return;
  for (auto& entry : std::exchange(segments_, {})) {
    if (mapped && entry.second.segment->mappable()) {
      segments_.insert(std::move(entry));
    } else {
      target_.exports.remove_importer(*entry.second.segment, *this);
    }
  }
  recent_handle_ = 0;
  if (mapped) return;
  while (!claims_.empty())
    release_grant(claims_.begin()->first.first, claims_.begin()->first.second);
  control_ = nullptr;
  lanes_.clear();
  target_.exports.forget(*this);
  for (const auto& call : std::exchange(when_gone_, {})) call();
}

}  // namespace farpoint::detail
