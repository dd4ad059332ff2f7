#include "transfer/initiator/direct_path.hpp"

#include "ucp/compat/rails.hpp"

namespace farpoint::detail {
namespace {

using Kind = Operation::Kind;

// A batch bounds the work of one call, and its completion is the progress that timeouts look for.
constexpr std::uint64_t batch_bytes = std::uint64_t{1} << 20U;
constexpr unsigned batch_blocks = 1024;
constexpr std::size_t batches_per_lane = 4;

ucp::Atomic to_ucp(const Operands& operands) {
  // In the order of AtomicOp.
  static constexpr std::array ops{ucp::AtomicOp::add,    ucp::AtomicOp::bit_and,
                                  ucp::AtomicOp::bit_or, ucp::AtomicOp::bit_xor,
                                  ucp::AtomicOp::swap,   ucp::AtomicOp::compare_swap};
  return {ops[static_cast<std::size_t>(operands.op)], operands.value, operands.expected,
          operands.width};
}

Error refusal_of(ucp::Status status) {
  return {status.error(),
          fmt::format("UCX {} answered {}", ucp::version(), status.error().message())};
}

void on_done(ucp::Completion& completion, ucp::Status status) {
  auto& batch = static_cast<RmaBatch&>(completion);
  if (batch.link == nullptr) {
    if (--batch.unfinished == 0) delete &batch;  // `release_all` has left it to this call.
    return;
  }
  if (status.failed()) batch.channel->connection().fail(batch.connection->ended(status.error()));
  if (--batch.unfinished == 0) batch.link->schedule();
}

}  // namespace

struct DirectPath::Load {
  bool full() const { return bytes + 1024 > batch_bytes || blocks == batch_blocks; }

  std::uint64_t bytes = 0;
  unsigned blocks = 0;
  std::uint64_t bounced = 0;
  // The last byte that was put, if it has to be read back.
  const ucp::RemoteKey* written_key = nullptr;
  std::uint64_t written = 0;
};

void DirectPath::send() {
  // Ending an operation can add a lane, so this cannot use iterators.
  const auto& lanes = lanes_.all();
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    Lane& lane = *lanes[i];
    // After a failure UCX may still call a flush a success.
    while (!lane.batches.empty() && lane.batches.front()->unfinished == 0 &&
           !lane.channel->failure() && link_.check_alive()) {
      auto batch = std::move(lane.batches.front());
      lane.batches.pop_front();
      lane.silent_since = lane.answered = link_.now();
      const std::byte* from = batch->bounce.data();
      for (const InFlight::Read& read : batch->reads) {
        std::memcpy(read.into, from, read.length);
        from += read.length;
      }
      events_.release(*batch);
      pool_.give_back(std::move(batch));
    }
  }
  while (!link_.failure()) {
    Lane* const lane =
        queue_.next_lane([](const Lane& each) { return each.batches.size() < batches_per_lane; });
    if (lane == nullptr) return;
    send_batch(*lane);
  }
}

bool DirectPath::release_all() {
  closed_at_ = std::min(closed_at_, link_.now());
  for (const auto& lane : lanes_.all()) {
    if (std::ranges::all_of(lane->batches,
                            [](const auto& batch) { return batch->unfinished == 0; }))
      continue;
    const Deadline given_up =
        closed_at_ + ucp::compat::forced_close_timeout(lane->ucx->rail().domain().does_rma);
    if (link_.now() < given_up) {
      link_.wake_at(given_up);
      return false;
    }
  }
  for (const auto& lane : lanes_.all()) {
    for (auto& batch : std::exchange(lane->batches, {})) {
      events_.release(*batch);
      if (batch->unfinished != 0) batch.release()->link = nullptr;
    }
  }
  return true;
}

void DirectPath::send_batch(Lane& lane) {
  lane.start_waiting(link_.now());
  RmaBatch& batch = *lane.batches.emplace_back(pool_.take());
  batch.serial = lanes_.next_serial();
  batch.on_done = on_done;
  batch.link = &link_;
  batch.connection = lane.ucx;
  batch.channel = lane.channel.get();
  batch.meter = &meters_.of(lane, Path::direct, queue_.front().cursor().run().import.get());
  Load load;
  while (!load.full() && queue_.next_for(lane) != nullptr) {
    Operation& operation = queue_.front();
    queue_.end_turn();
    batch.hold(operation);
    const Import& import = *operation.cursor().run().import;
    try {
      const ucp::Status status = issue(operation, lane, batch, load);
      if (status.failed()) throw refusal_of(status);
      events_.dispatch(operation);
    } catch (const Error& error) {
      abort(operation, import, lane, error);
    }
  }
  ++batch.unfinished;
  if (ProgressThread* const thread = lane.ucx->rail().thread()) {
    list_.post(*thread, batch, load.written_key, load.written,
               [this, &lane](Operation& operation, const Import& import, ucp::Status status) {
                 abort(operation, import, lane, refusal_of(status));
               });
    return;
  }
  const ucp::Status status = flush_batch(*lane.ucx, batch, load.written_key, load.written, batch);
  if (!status.pending()) on_done(batch, status);
}

void DirectPath::abort(Operation& operation, const Import& import, const Lane& lane,
                       const Error& error) {
  events_.abort(operation,
                make_error(error.code(), "{} segment {} of {} over {} failed: {}",
                           operation.kind() == Kind::atomic ? "an atomic on" : "direct access to",
                           quote(import.segment.name), quote(import.peer),
                           lane.pair->local.transport, error.what()));
}

ucp::Status DirectPath::issue(Operation& operation, Lane& lane, RmaBatch& batch, Load& load) {
  Cursor& cursor = operation.cursor();
  const Run& run = cursor.run();
  const ucp::Endpoint& endpoint = lane.ucx->endpoint();
  const ucp::RemoteKey& key = key_for(lane, *run.import);
  const bool listed = lane.ucx->rail().thread() != nullptr;
  const std::uint64_t base = run.import->segment.address;
  if (operation.kind() == Kind::atomic) {
    const ucp::Atomic atomic = to_ucp(operation.operands());
    const std::uint64_t address = base + cursor.rest().offset;
    if (listed) list_.add_atomic(operation, atomic, address, key);
    const ucp::Status status =
        listed ? ucp::Status::in_progress()
               : endpoint.fetch(atomic, address, key, operation.fetched(), batch);
    if (status.pending()) ++batch.unfinished;
    ++load.blocks;
    cursor.advance(operation.operands().width);
    return status;
  }

  const Domain& domain = lane.ucx->rail().domain();
  ucp::Local local{.type = run.region ? run.region->type() : ucp::MemoryType::host};
  if (run.region && (domain.does_rma || run.region->on_device())) {
    if (const ucp::Memory& memory = run.region->registration(domain);
        memory || run.region->on_device())
      local.memory = &memory;
  }
  const bool put = operation.kind() == Kind::put;
  // A NIC acknowledges a write before it is in memory. Later traffic on the same rail into host
  // memory cannot overtake the write, but anything else could, so a read must follow it.
  const bool read_back =
      put && domain.does_rma &&
      (lanes_.stripes() || &lane != &lanes_.messages() || operation.grant() != 0 ||
       is_device_location(run.import->segment.location));
  // A get that could complete after it has failed must not point at the user's buffer.
  const bool bounce = !put && ucp::compat::get_may_outlive_close(lane.pair->local.transport) &&
                      local.type == ucp::MemoryType::host;
  if (bounce) batch.bounce.resize(batch_bytes);
  for (bool more = true; more && !load.full();) {
    // Issue as many whole blocks as fit, or else a piece of one.
    std::span<const Block> blocks = cursor.whole_blocks(bounce ? 0 : batch_blocks - load.blocks);
    std::size_t count = 0;
    std::uint64_t size = 0;
    for (; count < blocks.size() && size + blocks[count].length <= batch_bytes - load.bytes;
         ++count)
      size += blocks[count].length;
    Block piece = cursor.rest();
    if (count == 0)
      size = piece.length = piece_size(base + piece.offset, piece.length, batch_bytes - load.bytes);
    if (bounce) {
      batch.reads.push_back({piece.local, static_cast<std::uint32_t>(size), 0});
      piece.local = &batch.bounce[std::exchange(load.bounced, load.bounced + size)];
    }
    blocks = count == 0 ? std::span(&piece, 1) : blocks.first(count);
    if (listed) {
      list_.add_blocks(operation, blocks, key, local);
    } else if (const ucp::Status status = (put ? ucp::detail::put_blocks : ucp::detail::get_blocks)(
                   endpoint, blocks, key, local);
               status.failed()) {
      return status;
    }
    if (read_back) {
      load.written_key = &key;
      load.written = base + blocks.back().offset + blocks.back().length - 1;
    }
    load.bytes += size;
    (put ? batch.sent : batch.received) += size;
    load.blocks += blocks.size();
    more = count == 0 ? cursor.advance(size) : cursor.skip(count);
  }
  return {};
}

const ucp::RemoteKey& DirectPath::key_for(Lane& lane, const Import& import) {
  ucp::RemoteKey& key = lane.keys[import.handle];
  if (key) return key;
  // Lanes::choose has picked only lanes that the segment has a key for.
  const auto packed = std::ranges::find(import.keys, lane.pair->remote.id, &RailKey::rail);
  try {
    const ProgressThread::Lock lock(lane.ucx->rail().thread());
    key = lane.ucx->endpoint().unpack(bytes_of_text(packed->packed),
                                      {import.segment.address, import.segment.length});
  } catch (const Error& error) {
    const std::string& theirs = link_.peer_info().ucx_version;
    if (error.code() != errc::unsupported ||
        ucp::compat::same_internal_formats(theirs, ucp::version()))
      throw;
    throw make_error(errc::incompatible_peer,
                     "it has UCX {} and this node has {}: {}; use one version, or the path carried",
                     quote(theirs), quote(ucp::version()), error.what());
  }
  return key;
}

}  // namespace farpoint::detail
