#include "transfer/initiator/link.hpp"

namespace farpoint::detail {

using namespace std::chrono_literals;

namespace {

bool precedes_link(FrameType type) {
  return type == FrameType::rail || type == FrameType::welcome || type == FrameType::refuse;
}

}  // namespace

void Link::connect(Lanes::Start start, std::function<void()> changed) {
  changed_ = std::move(changed);
  try {
    lanes_.connect(std::move(start));
  } catch (const Error& error) {
    fail(error);
  }
}

void Link::locate_payload(Lane& lane, const Frame& frame, Pieces& pieces) {
  if (failure() || frame.header.type != FrameType::reply) return;
  lane.silent_since = lane.answered = now();
  try {
    CarriedPath::locate_payload(lane, frame, pieces);
  } catch (const Error& error) {
    pieces.clear();
    fail(error);
  }
}

void Link::receive(Lane& lane, const Frame& frame) {
  if (failure() || lane.state == Lane::State::leaving) return;
  lane.silent_since = lane.answered = now();
  try {
    Bytes body = frame.body;
    if (!lanes_.connected() && !precedes_link(frame.header.type))
      throw Error(errc::incompatible_peer, "it sent a frame before its welcome");
    if (frame.header.type == FrameType::reply) {
      pipeline_.on_reply(lane, frame);
      // This saves a tenth of a notification's round trip.
      if (lanes_.local() && !pipeline_.has_frames_to_send() && !imports_.has_revocations() &&
          !dismissal_)
        return;
    } else if (const auto fields = take<Control>(body)) {
      if (frame.header.type == FrameType::text_part) {
        text_so_far_ += text_of(body);
      } else if (text_so_far_.empty() || &lane != &lanes_.control()) {
        control(lane, frame.header.type, *fields, text_of(body));
      } else {
        control(lane, frame.header.type, *fields, std::exchange(text_so_far_, {}) += text_of(body));
      }
    } else {
      throw Error(errc::incompatible_peer, "it sent a malformed frame");
    }
  } catch (const Error& error) {
    fail(error);
  }
  schedule();
}

void Link::control(Lane& lane, FrameType type, Control control, std::string_view text) {
  switch (type) {
    case FrameType::welcome:
      if (!lanes_.connected()) {
        if (Fd file = lane.channel->connection().take_shared_memory()) set_arena(std::move(file));
      }
      lanes_.welcomed(lane, text);
      [[fallthrough]];
    case FrameType::credit:
      pipeline_.on_credit(control);
      break;
    case FrameType::refuse:
      lane.channel->fail(make_error(errc::peer_lost, "it refused the link: {}", quote(text)));
      break;
    case FrameType::dismiss:
      lane.dismissed = true;
      dismissal_ = make_error(errc::peer_lost, "it ended the link: {}", quote(text));
      accept_dismissal();
      break;
    case FrameType::ping:
      lane.channel->control(FrameType::pong, control);
      break;
    case FrameType::pong:
      lanes_.on_pong(control.id);
      break;
    case FrameType::lane_ended:
      lanes_.ended_by_owner(control.id);
      break;
    case FrameType::opened:
      imports_.opened(control.id, static_cast<std::uint32_t>(control.value), text);
      break;
    case FrameType::published:
      imports_.ask_again(control.id);
      break;
    case FrameType::revoke:
      imports_.revoke(static_cast<std::uint32_t>(control.id));
      break;
    case FrameType::keys:
      imports_.rekey(static_cast<std::uint32_t>(control.id), decode_segment(text));
      break;
    case FrameType::pull:
      pipeline_.on_pull(control.id, static_cast<std::uint32_t>(control.value));
      break;
    case FrameType::claimed:
      pipeline_.claims().answered(control);
      break;
    case FrameType::revoke_grant:
      pipeline_.claims().revoke(control.id, static_cast<std::uint32_t>(control.value));
      break;
    case FrameType::answer_service:
      if (const auto found = node().services.find(control.id); found != node().services.end())
        found->second->answered(*this, control.value, bytes_of_text(text));
      break;
    case FrameType::stats:
      if (stats_askers_.empty()) break;
      stats_askers_.front()(text);
      stats_askers_.pop_front();
      break;
    case FrameType::rail:
      lanes_.set_remote_rail(decode_rail(text));
      break;
    default:  // A later version may know more types.
      break;
  }
}

// The owner dismisses each lane after its last reply there, which may be behind those of others.
void Link::accept_dismissal() {
  const auto awaited = [](const auto& lane) { return !lane->dismissed && !lane->frames.empty(); };
  if (dismissal_ && std::ranges::none_of(lanes_.all(), awaited)) fail(*dismissal_);
}

void Link::ask_stats(std::function<void(std::string_view)> answered) {
  stats_askers_.push_back(std::move(answered));
  lanes_.control().channel->control(FrameType::ask_stats);
}

void Link::ask_service(Control services, Bytes body) {
  if (failure()) return;
  (body.empty() ? lanes_.control() : lanes_.services())
      .channel->control(FrameType::ask_service, services, text_of(body));
}

void Link::update_meters() {
  imports_.collect();
  pipeline_.count_in_flight();
}

void Link::fail(const Error& why) {
  if (failure()) return;
  set_failure(lanes_.connected()
                  ? make_error(why.code(), "the link to {} has ended: {}", name(), why.what())
                  : make_error(why.code(), "cannot connect to {}: {}", name(), why.what()));
  log::info("{}", failure()->what());
  meters_.failed(*failure());
  imports_.close();
  lanes_.hang_up(why);
  pipeline_.fail_all();
  schedule();
}

void Link::run() {
  accept_dismissal();
  pipeline_.resume_backlog();
  if (connected() && !std::exchange(announced_, true)) {
    log::info("link to {} is up over {}", name(), lanes_.transport());
    wake_at(now());
    changed_();
  }
  if (!failure()) lanes_.run(dismissal_);
  if (connected()) {
    imports_.ask_waiting();
    pipeline_.send();
    imports_.confirm_revocations();
  }
  if (failure()) tear_down();
}

/// Runs again and again after a failure, until nothing can touch memory on either side.
void Link::tear_down() {
  if (changed_) {
    std::exchange(changed_, {})();
    for (const auto& [id, service] : node().services) service->link_failed(*this);
  }
  for (const auto& answered : std::exchange(stats_askers_, {})) answered({});
  const bool opens_ended = imports_.fail_opens();
  // The owner takes the end of the first lane as a promise that its memory is left alone.
  const bool drained = imports_.drained();
  if (!drained) wake_at(now() + 1ms);
  if (!lanes_.close(drained) || !pipeline_.end_all() || !opens_ended || !imports_.clear()) return;
  lanes_.clear();
  if (arena()) arena()->detach();
  // Otherwise a copy is still under way, and its end schedules the link again.
  if (pipeline_.empty()) closed_(*this);
}

void Link::on_timer(Deadline now) {
  if (!check_alive()) {
    schedule();
    return;
  }
  lanes_.on_timer(now, imports_.awaits_answer());
  pipeline_.expire(now);
  if (!arena()) return;
  // The end of the socket is the usual sign of a death, but a child that was made without the C
  // library's `fork` may hold it open.
  wake_at(now + (pipeline_.empty() ? 1s : Duration(20ms)));
  if (now >= collect_at_) {
    imports_.collect();
    collect_at_ = now + 10s;
  }
}

Route Link::route(Import& import, const std::string& local_location) {
  if (!check_alive()) throw Error(*failure());
  Route route{
      .path = import.path, .transport = lanes_.transport(), .rails = {}, .reason = import.reason};
  const bool from_gpu = local_location.starts_with("cuda:");
  const bool direct =
      import.path == Path::direct || (is_device_location(local_location) && !from_gpu);
  if (direct) route.path = Path::direct;
  if (import.gpu >= 0) route.transport = "cuda_ipc";
  if (from_gpu && import.path != Path::mapped && !(import.by_nic() && node().nics_reach_gpu)) {
    route.staged = true;
    route.reason += "; GPU memory here is staged through host memory";
  }
  if (import.segment.location.starts_with("cuda:") && import.path == Path::carried) {
    route.staged = true;
    route.reason += "; the owner stages the segment through host memory";
  }
  if (!direct && lanes_.local()) return route;
  for (const LanePair* pair :
       lanes_.planned(direct ? Lanes::Use::rma : Lanes::Use::frames, import, local_location)) {
    if (pair->local.transport == "shm") continue;
    route.transport = pair->local.transport;
    route.rails.push_back({pair->local.device, pair->remote.device});
  }
  if (!route.rails.empty()) {
    route.reason +=
        fmt::format("; of the rails that answer, these are nearest to {} here and to {} there",
                    local_location, import.segment.location);
  }
  return route;
}

}  // namespace farpoint::detail
