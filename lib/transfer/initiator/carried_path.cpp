#include "transfer/initiator/carried_path.hpp"

#include "transfer/initiator/claims.hpp"
#include "transfer/initiator/endpoint_order.hpp"

namespace farpoint::detail {
namespace {

// A frame waits here and not in the connection, where a later, short one could not overtake it. But
// one frame may always go, since replies to the peer can keep a shared connection full for ever.
bool window_open(const Lane& lane, const Operation& operation) {
  // Long transfers keep the window full, so a little more is there for short ones.
  const std::size_t window = lane.channel->limits().window;
  const std::size_t reserve = window / 64;
  const bool is_short = operation.bytes() + operation.payload().size() <= reserve;
  return lane.window_used < (is_short ? window + reserve : window) &&
         (lane.frames.empty() || lane.channel->connection().writable());
}

/// The initiator has checked the bounds itself, so these three concern an exposed file or a GPU.
std::string refusal_cause(errc code) {
  if (code == errc::out_of_bounds) return "its file has been shortened";
  if (code == errc::resource_limit) return "the disk that holds its file is full";
  if (code == errc::io_error)
    return "its file or its GPU has failed; see the owner's disk, quota and log";
  return make_error_code(code).message();
}

Error malformed_reply() { return {errc::incompatible_peer, "it sent a malformed reply"}; }

/// Returns the position in the lane's window of the frame that a reply answers.
std::uint32_t answered_by(const Lane& lane, const Frame& reply) {
  const std::uint32_t position =
      lane.frames.empty() ? 0 : reply.header.sequence - lane.frames.front()->sequence;
  if (position >= lane.frames.size()) throw malformed_reply();
  return position;
}

/// Calls `data(read, reader)` or `refusal(read or null, record)` for each record of a reply.
template <class Data, class Refusal>
void match_reply(const SentFrame& answered, const Frame& reply, Data data, Refusal refusal) {
  auto read = answered.reads.begin();
  FrameReader reader(reply);
  while (reader.next()) {
    const Record record = reader.record();
    const bool is_next_read = read != answered.reads.end() && read->record == record.offset;
    if (record.kind() == RecordKind::refusal) {
      refusal(is_next_read ? &*read : nullptr, record);
    } else if (record.kind() == RecordKind::data && is_next_read &&
               read->length == record.length()) {
      data(*read, reader);
    } else {
      throw malformed_reply();
    }
    if (is_next_read) ++read;
  }
  if (reader.damaged() || read != answered.reads.end()) throw malformed_reply();
}

}  // namespace

void CarriedPath::send() {
  while (!link_.failure() && has_work()) {
    Lane& messages = lanes_.messages();
    const Operation* const message = outbox_.next();
    Lane* const lane =
        message != nullptr && window_open(messages, *message)
            ? &messages
            : queue_.next_lane([&](const Lane& each) { return window_open(each, queue_.front()); });
    if (lane == nullptr) break;
    if (!budget_.spend(0)) break;
    budget_.spend(send_frame(*lane));
  }
  // The frame that was to follow has not, so an empty one asks for the reply.
  if (Lane* const lane = std::exchange(awaits_next_frame_, nullptr)) {
    auto sent = pool_.take();
    sent->serial = lanes_.next_serial();
    sent->meter = lane->frames.back()->meter;
    Packer packer(*lane->channel, *sent);
    send_packed(*lane, packer, std::move(sent), false);
  }
}

unsigned CarriedPath::send_frame(Lane& lane) {
  auto sent = pool_.take();
  sent->serial = lanes_.next_serial();
  sent->meter = &meters_.of(lane, Path::carried,
                            queue_.empty() ? nullptr : queue_.front().cursor().run().import.get());
  Packer packer(*lane.channel, *sent);
  const bool takes_messages = &lane == &lanes_.messages();
  if (takes_messages) packer.add_messages(outbox_, link_.now());
  const EndpointOrder* endpoint = nullptr;
  while (Operation* const operation = queue_.next_for(lane)) {
    // One Endpoint's short operations do not wait for another's long one to fill the frame.
    const EndpointOrder* const before = std::exchange(endpoint, operation->order().get());
    if (before != nullptr && before != endpoint &&
        operation->bytes() > lane.channel->limits().frame)
      break;
    if (!packer.empty() && !window_open(lane, *operation)) break;
    const Cursor& cursor = operation->cursor();
    const Run* const run = &cursor.run();
    // The owner can tie a notification only to blocks of the same frame.
    const bool may_notify = takes_messages && operation->notifies() && !operation->held() &&
                            operation->kind() == Operation::Kind::put && !operation->error() &&
                            !operation->notification_dropped() && endpoint->may_notify(*operation);
    const bool room_left = packer.add_run(*operation, may_notify ? &outbox_ : nullptr);
    queue_.end_turn();
    // A long transfer goes to the back of the queue, so that it does not hold up short ones.
    if (cursor.at_end() || &cursor.run() != run ||
        (operation->held() && operation->bytes() > lane.channel->limits().window))
      events_.dispatch(*operation);
    if (!room_left) break;
  }
  if (packer.empty()) return 0;
  // Packing and sending a KiB of short blocks takes about as long as a step of other work.
  const auto steps = static_cast<unsigned>(packer.body_size() / 1024);
  // A reply to each of a batch's first few frames would cost both sides a system call.
  const Connection::Limits& limits = lane.channel->limits();
  const bool more = !queue_.empty() && !lanes_.stripes() && takes_messages &&
                    lane.window_used + packer.size() <= limits.window / 8;
  send_packed(lane, packer, std::move(sent), more);
  return steps;
}

void CarriedPath::send_packed(Lane& lane, Packer& packer, std::unique_ptr<SentFrame> sent,
                              bool more_follows) {
  lane.start_waiting(link_.now());
  sent->sequence = ++lane.sequence;
  packer.send(more_follows ? FrameType::more_work : FrameType::work);
  if (more_follows || awaits_next_frame_ == &lane)
    awaits_next_frame_ = more_follows ? &lane : nullptr;
  lane.window_used += sent->cost;
  lane.frames.push_back(std::move(sent));
}

void CarriedPath::locate_payload(const Lane& lane, const Frame& frame, Pieces& pieces) {
  match_reply(
      *lane.frames[answered_by(lane, frame)], frame,
      [&](const InFlight::Read& read, const FrameReader& reader) {
        if (reader.record().detached()) add_piece(pieces, read.into, read.length);
      },
      [](const InFlight::Read* /*read*/, const Record& /*record*/) {});
}

void CarriedPath::receive(Lane& lane, const Frame& frame) {
  const std::uint32_t earlier = answered_by(lane, frame);
  SentFrame& answered = *lane.frames[earlier];
  match_reply(
      answered, frame,
      [](const InFlight::Read& read, const FrameReader& reader) {
        if (!reader.record().detached()) std::memcpy(read.into, reader.data().data(), read.length);
      },
      [&](const InFlight::Read* read, const Record& record) {
        const auto kind = refused(answered, record.offset, static_cast<errc>(record.handle)).kind();
        if (read != nullptr && kind == Operation::Kind::get) answered.received -= read->length;
      });
  for (std::uint32_t i = 0; i <= earlier; ++i) {
    // Only a frame that asked for no data can be acknowledged by the reply to a later one.
    if (i != earlier && !lane.frames.front()->reads.empty()) throw malformed_reply();
    auto sent = std::move(lane.frames.front());
    lane.frames.pop_front();
    lane.window_used -= sent->cost;
    events_.release(*sent);
    pool_.give_back(std::move(sent));
  }
}

const Operation& CarriedPath::refused(const SentFrame& frame, std::uint64_t record, errc code) {
  const auto part = std::ranges::upper_bound(frame.parts, record, {}, &InFlight::Part::end);
  if (part == frame.parts.end() || code == errc{}) throw malformed_reply();
  Operation& operation = *part->operation;
  // An owner refuses only accesses to memory, never what was sent against its credit.
  if (operation.stage() == Operation::Stage::sending) throw malformed_reply();
  if (operation.is_long_message()) {
    // Its receive was dropped, so the message waits for another.
    operation.leave_queue();
    if (operation.moves_blocks()) operation.enter(Operation::Stage::awaiting_receive);
  } else if (operation.grant() != 0 &&
             (code == errc::withdrawn || code == errc::invalid_argument)) {
    if (!operation.error()) events_.abort(operation, grant_error(link_, operation.grant(), code));
  } else if (!operation.error()) {
    events_.abort(operation, make_error(code, "{} refused an access to its segment: {}",
                                        link_.name(), refusal_cause(code)));
  }
  return operation;
}

}  // namespace farpoint::detail
