#include "transfer/initiator/carried_path.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "transfer/initiator/link.hpp"

namespace farpoint::detail {
namespace {

using Kind = Operation::Kind;

bool has_room(const Lane& lane) { return lane.frame_load < lane.channel->limits().window; }

Error malformed() { return {errc::incompatible_peer, "it sent a malformed reply"}; }

}  // namespace

void CarriedPath::pump() {
  while (!link_.failure()) {
    Lane* const lane = next_lane();
    if (lane == nullptr) return;
    send_frame(*lane);
  }
}

Lane* CarriedPath::next_lane() {
  Lane& control = link_.lanes().control();
  if (has_room(control) && outbox_.next() != nullptr) return &control;
  while (!queue.empty()) {
    const auto* const lanes = link_.lanes_for(queue.front(), Lanes::Use::frames);
    if (lanes == nullptr) continue;
    for (std::size_t i = 0; i < lanes->size(); ++i) {
      Lane* const lane = (*lanes)[++turn_ % lanes->size()];
      if (has_room(*lane)) return lane;
    }
    break;
  }
  return nullptr;
}

void CarriedPath::send_frame(Lane& lane) {
  auto flight = link_.new_flight();
  const bool transfers = !queue.empty();
  flight->meter = &link_.meters().of(lane, Path::carried,
                                     transfers ? queue.front().cursor.run().import.get() : nullptr);
  Packer packer(*lane.channel, *flight);
  if (&lane == &link_.lanes().control()) {
    Operation* mail = outbox_.next();
    while (mail != nullptr && packer.add_mail(outbox_, *mail)) mail = outbox_.next();
  }
  pack_transfers(packer, lane);
  if (packer.empty()) return;
  if (!lane.busy()) lane.heard = link_.reactor().now();
  flight->sequence = ++lane.sequence;
  packer.send();
  lane.frame_load += flight->cost;
  lane.frames.push_back(std::move(flight));
}

void CarriedPath::pack_transfers(Packer& packer, const Lane& lane) {
  for (bool room_left = true; room_left && !queue.empty();) {
    Operation& operation = queue.front();
    const auto* const lanes = link_.lanes_for(operation, Lanes::Use::frames);
    if (lanes == nullptr) continue;
    if (std::ranges::find(*lanes, &lane) == lanes->end()) return;
    const Run* const run = &operation.cursor.run();
    room_left = packer.add_run(operation);
    const bool run_over = operation.cursor.at_end() || &operation.cursor.run() != run;
    // A long transfer goes to the back, so that it does not hold up short ones.
    if (run_over || (operation.holds != 0 && operation.bytes > lane.channel->limits().window))
      link_.dispatch(operation);
  }
}

void CarriedPath::receive(Lane& lane, const Frame& frame) {
  const std::uint32_t earlier =
      lane.frames.empty() ? 0 : frame.header.sequence - lane.frames.front()->sequence;
  if (earlier >= lane.frames.size()) throw malformed();
  Flight& answered = *lane.frames[earlier];
  auto read = answered.reads.begin();
  FrameReader reader(frame);
  while (reader.next()) {
    const Record record = reader.record();
    const bool is_next_read = read != answered.reads.end() && read->record == record.offset;
    if (record.kind() == RecordKind::refusal) {
      const Operation& refused = refuse(answered, record.offset, static_cast<errc>(record.handle));
      if (is_next_read && refused.kind == Kind::get) answered.received -= read->length;
    } else if (record.kind() == RecordKind::data && is_next_read &&
               read->length == reader.data().size()) {
      std::memcpy(read->into, reader.data().data(), read->length);
    } else {
      throw malformed();
    }
    if (is_next_read) ++read;
  }
  if (reader.damaged() || read != answered.reads.end()) throw malformed();
  for (std::uint32_t i = 0; i <= earlier; ++i) {
    // Only a frame that asked for nothing can be acknowledged by a later one's reply.
    if (i != earlier && !lane.frames.front()->reads.empty()) throw malformed();
    auto flight = std::move(lane.frames.front());
    lane.frames.pop_front();
    lane.frame_load -= flight->cost;
    link_.land(std::move(flight));
  }
}

const Operation& CarriedPath::refuse(const Flight& flight, std::uint64_t record, errc code) {
  const auto share = std::ranges::upper_bound(flight.shares, record, {}, &Flight::Share::end);
  if (share == flight.shares.end() || code == errc{}) throw malformed();
  Operation& operation = *share->operation;
  if (operation.kind == Kind::send) {
    // The receive was dropped; the message waits for another.
    operation.refused = true;
    Queue::leave(operation);
  } else if (!operation.state.error) {
    link_.abort(operation, make_error(code, "{} refused an access to its segment: {}",
                                      quote(link_.peer().name), make_error_code(code).message()));
  }
  return operation;
}

}  // namespace farpoint::detail
