#include "transfer/initiator/direct_path.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "transfer/initiator/link.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;
using Kind = Operation::Kind;

// A flight bounds the work of one call, and its end is the progress that deadlines count.
constexpr std::uint64_t flight_bytes = std::uint64_t{1} << 20U;
constexpr unsigned flight_blocks = 1024;
constexpr std::size_t flights_per_lane = 4;

Lanes::Use use_of(const Operation& operation) {
  return operation.kind == Kind::atomic ? Lanes::Use::nic_atomic : Lanes::Use::rma;
}

ucp::Atomic to_ucp(const Operands& operands) {
  // In the order of AtomicOp.
  static constexpr std::array ops{ucp::AtomicOp::add,    ucp::AtomicOp::bit_and,
                                  ucp::AtomicOp::bit_or, ucp::AtomicOp::bit_xor,
                                  ucp::AtomicOp::swap,   ucp::AtomicOp::compare_swap};
  return {ops[static_cast<std::size_t>(operands.op)], operands.value, operands.expected,
          operands.width};
}

void on_done(ucp::Completion& completion, ucp::Status status) {
  auto& flight = static_cast<Flight&>(completion);
  if (flight.link == nullptr) {
    if (--flight.unfinished == 0) delete &flight;  // It was written off.
    return;
  }
  if (status.failed()) flight.channel->report(status.error());
  if (--flight.unfinished == 0) flight.link->reactor().schedule(*flight.link);
}

}  // namespace

struct DirectPath::Load {
  bool full() const { return bytes + 1024 > flight_bytes || blocks == flight_blocks; }

  std::uint64_t bytes = 0;
  unsigned blocks = 0;
  std::uint64_t bounced = 0;
  // The last byte put, if it has to be read back.
  const ucp::RemoteKey* written_key = nullptr;
  std::uint64_t written = 0;
};

void DirectPath::settle() {
  const auto& lanes = link_.lanes().all();
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    Lane& lane = *lanes[i];
    // After a failure UCX may still call a flush a success.
    while (!lane.flights.empty() && lane.flights.front()->unfinished == 0 &&
           !lane.channel->failure() && link_.check_pulse()) {
      auto flight = std::move(lane.flights.front());
      lane.flights.pop_front();
      lane.heard = lane.answered = link_.reactor().now();
      const std::byte* from = flight->bounce.data();
      for (const Flight::Read& read : flight->reads) {
        std::memcpy(read.into, from, read.length);
        from += read.length;
      }
      link_.land(std::move(flight));
    }
  }
  while (!link_.failure()) {
    Lane* const lane = next_lane();
    if (lane == nullptr) return;
    send_flight(*lane);
  }
}

bool DirectPath::quiet() {
  closed_at_ = std::min(closed_at_, link_.reactor().now());
  for (const auto& lane : link_.lanes().all()) {
    if (std::ranges::all_of(lane->flights,
                            [](const auto& flight) { return flight->unfinished == 0; }))
      continue;
    // UCX 1.13 never completes a flush that was still queued at a forced close. A closed endpoint
    // moves no bytes, but for a NIC's last packets.
    const Deadline given_up = closed_at_ + (lane->ucx->rail().domain().does_rma ? 500ms : 10ms);
    if (link_.reactor().now() < given_up) {
      link_.reactor().set_timer(link_, given_up);
      return false;
    }
  }
  return true;
}

std::unique_ptr<Flight> DirectPath::write_off(std::unique_ptr<Flight> flight) {
  if (flight->unfinished == 0) return flight;
  auto heir = link_.new_flight();
  heir->shares = std::move(flight->shares);
  flight.release()->link = nullptr;
  return heir;
}

Lane* DirectPath::next_lane() {
  while (!queue.empty()) {
    const auto* const lanes = link_.lanes_for(queue.front(), use_of(queue.front()));
    if (lanes == nullptr) continue;
    for (std::size_t i = 0; i < lanes->size(); ++i) {
      Lane* const lane = (*lanes)[++turn_ % lanes->size()];
      if (lane->flights.size() < flights_per_lane) return lane;
    }
    break;
  }
  return nullptr;
}

void DirectPath::send_flight(Lane& lane) {
  if (!lane.busy()) lane.heard = link_.reactor().now();
  Flight& flight = *lane.flights.emplace_back(link_.new_flight());
  flight.on_done = on_done;
  flight.link = &link_;
  flight.channel = lane.ucx;
  flight.meter = &link_.meters().of(lane, Path::direct, queue.front().cursor.run().import.get());
  Load load;
  while (!queue.empty() && !load.full()) {
    Operation& operation = queue.front();
    const auto* const lanes = link_.lanes_for(operation, use_of(operation));
    if (lanes == nullptr) continue;
    if (std::ranges::find(*lanes, &lane) == lanes->end()) break;
    ++operation.holds;
    operation.meter = flight.meter;
    flight.shares.push_back({&operation, 0});
    const Import& import = *operation.cursor.run().import;
    try {
      const ucp::Status status = issue(operation, lane, flight, load);
      if (status.failed())
        throw Error(status.error(),
                    fmt::format("UCX {} answered {}", ucp::version(), status.error().message()));
      link_.dispatch(operation);
    } catch (const Error& error) {
      link_.abort(operation,
                  make_error(error.code(), "{} segment {} of {} over {} failed: {}",
                             operation.kind == Kind::atomic ? "an atomic on" : "direct access to",
                             quote(import.segment.name), quote(import.peer),
                             lane.pair->local.transport, error.what()));
    }
  }
  const ucp::Endpoint& endpoint = lane.ucx->endpoint();
  if (load.written_key != nullptr) {
    const ucp::Status status = endpoint.get_implicit(
        {&flight.read_back, 1}, load.written, *load.written_key, {.type = ucp::MemoryType::host});
    if (status.failed()) lane.ucx->report(status.error());
  }
  ++flight.unfinished;
  if (const ucp::Status status = endpoint.flush(flight); !status.pending()) on_done(flight, status);
}

ucp::Status DirectPath::issue(Operation& operation, Lane& lane, Flight& flight, Load& load) {
  Cursor& cursor = operation.cursor;
  const Run& run = cursor.run();
  const ucp::Endpoint& endpoint = lane.ucx->endpoint();
  const ucp::RemoteKey& key = key_for(lane, *run.import);
  const std::uint64_t base = run.import->segment.address;
  if (operation.kind == Kind::atomic) {
    const ucp::Status status = endpoint.fetch(
        to_ucp(operation.operands), base + cursor.rest().offset, key, operation.previous, flight);
    if (status.pending()) ++flight.unfinished;
    ++load.blocks;
    cursor.advance(operation.operands.width);
    return status;
  }

  const Domain& domain = lane.ucx->rail().domain();
  ucp::Local local{.type = run.region ? run.region->type() : ucp::MemoryType::host};
  if (run.region && (domain.does_rma || run.region->on_device()))
    local.memory = &run.region->registration(domain);
  const bool put = operation.kind == Kind::put;
  // A NIC acknowledges a write before it is in memory. What follows on the same rail into host
  // memory cannot overtake it; anything else could.
  const bool read_back =
      put && domain.does_rma &&
      (link_.lanes().several() || is_device_location(run.import->segment.location));
  // UCX 1.13 cannot close an endpoint in shared memory while a stopped peer's queue is full, and
  // would fill the buffer of a get that has long failed.
  const bool bounce =
      !put && lane.pair->local.transport == "shm" && local.type == ucp::MemoryType::host;
  if (bounce) flight.bounce.resize(flight_bytes);
  for (bool more = true; more && !load.full();) {
    // As many whole blocks as fit, or else a piece of one.
    std::span<const Block> blocks = bounce ? std::span<const Block>() : cursor.whole_blocks();
    blocks = blocks.first(std::min<std::size_t>(blocks.size(), flight_blocks - load.blocks));
    std::size_t count = 0;
    std::uint64_t size = 0;
    for (; count < blocks.size() && size + blocks[count].length <= flight_bytes - load.bytes;
         ++count)
      size += blocks[count].length;
    Block piece = cursor.rest();
    if (count == 0)
      size = piece.length =
          piece_size(base + piece.offset, piece.length, flight_bytes - load.bytes);
    if (bounce) {
      flight.reads.push_back({piece.local, static_cast<std::uint32_t>(size), 0});
      piece.local = &flight.bounce[std::exchange(load.bounced, load.bounced + size)];
    }
    blocks = count == 0 ? std::span(&piece, 1) : blocks.first(count);
    const ucp::Status status =
        (put ? ucp::detail::put_blocks : ucp::detail::get_blocks)(endpoint, blocks, key, local);
    if (status.failed()) return status;
    if (read_back) {
      load.written_key = &key;
      load.written = base + blocks.back().offset + blocks.back().length - 1;
    }
    load.bytes += size;
    (put ? flight.sent : flight.received) += size;
    load.blocks += blocks.size();
    more = count == 0 ? cursor.advance(size) : cursor.skip(count);
  }
  return {};
}

const ucp::RemoteKey& DirectPath::key_for(Lane& lane, const Import& import) {
  ucp::RemoteKey& key = lane.keys[import.handle];
  if (key) return key;
  // The lane was chosen for having one.
  const auto packed = std::ranges::find(import.keys, lane.pair->remote.id, &RailKey::rail);
  try {
    key = lane.ucx->endpoint().unpack(bytes_of_text(packed->packed),
                                      {import.segment.address, import.segment.length});
  } catch (const Error& error) {
    const std::string& theirs = link_.peer_info().ucx_version;
    if (error.code() != errc::unsupported || theirs == ucp::version()) throw;
    throw make_error(errc::incompatible_peer,
                     "it has UCX {} and this node has {}: {}; use one version, or the path carried",
                     quote(theirs), quote(ucp::version()), error.what());
  }
  return key;
}

}  // namespace farpoint::detail
