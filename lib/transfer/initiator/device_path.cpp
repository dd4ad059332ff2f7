#include "transfer/initiator/device_path.hpp"

namespace farpoint::detail {
namespace {

constexpr std::uint64_t staged_chunk = std::uint64_t{1} << 20U;
// The driver copies the program's own host memory during the call, unless that is pinned.
constexpr std::uint64_t host_chunk = std::uint64_t{4} << 20U;
constexpr std::uint64_t device_chunk = std::uint64_t{64} << 20U;
constexpr std::size_t chunk_blocks = 4096;
// Some chunks are copied while the wire has a full window of others.
constexpr std::size_t device_window = 8 * staged_chunk;
constexpr std::size_t least_chunk_cost = device_window / 128;

}  // namespace

struct DevicePath::Chunk : InFlight {
  Operation& operation() const { return *parts.front().operation; }

  Direction direction = Direction::put;
  std::size_t cost = 0;
  std::optional<Gate::Pass> pass;    // Set for a mapped segment.
  std::shared_ptr<Blocks> transfer;  // Set until a staging buffer's transfer starts.
  std::shared_ptr<StagingBuffer> staging;
  std::optional<DeviceCopier::Job> job;  // Set until it starts.
  std::optional<Error> error;
};

/// The transfer of a chunk's staging buffer.
class DevicePath::Part final : public Result<void>, public Operation {
 public:
  // The operation that it is a part of keeps the deadline.
  Part(DevicePath& path, std::shared_ptr<Chunk> chunk)
      : Operation(*this, chunk->direction == Direction::put ? Kind::put : Kind::get,
                  Duration::max()),
        path_(path),
        chunk_(std::move(chunk)) {
    observed = true;
    set_part();
    set_grant(chunk_->operation().grant());
    set_blocks(std::exchange(chunk_->transfer, nullptr));
  }

 private:
  void copied(bool /*succeeded*/) override {}  // A mapped segment needs no staging.
  void on_finish() override { path_.step_ended(std::move(chunk_), Operation::error()); }

  DevicePath& path_;
  std::shared_ptr<Chunk> chunk_;
};

void DevicePath::send() {
  while (!queue_.empty() && window_used_ < device_window && link_.check_alive()) {
    Operation& operation = queue_.front();
    const Run* const run = &operation.cursor().run();
    if (run->import->withdrawn) {
      if (!events_.may_abort()) return;
      events_.abort(operation, withdrawn_error(*run->import));
      continue;
    }
    start_chunk(operation);
    // A long transfer goes to the back of the queue, so that it does not hold up short ones.
    if (operation.cursor().at_end() || &operation.cursor().run() != run ||
        operation.bytes() > device_window)
      events_.dispatch(operation);
  }
}

void DevicePath::start_chunk(Operation& operation) {
  Cursor& cursor = operation.cursor();
  const Run& run = cursor.run();
  Import& import = *run.import;
  const int local_gpu = run.region ? run.region->gpu() : -1;
  const bool mapped = import.path == Path::mapped;
  const std::uint64_t most = !mapped                             ? staged_chunk
                             : local_gpu >= 0 && import.gpu >= 0 ? device_chunk
                                                                 : host_chunk;
  std::vector<Block> blocks;
  std::uint64_t size = 0;
  for (bool more = true; more && blocks.size() < chunk_blocks;) {
    Block piece = cursor.rest();
    piece.length = piece_size(import.segment.address + piece.offset, piece.length, most - size);
    if (piece.length == 0) break;
    blocks.push_back(piece);
    size += piece.length;
    more = cursor.advance(piece.length);
  }

  const auto chunk = std::make_shared<Chunk>();
  chunk->hold(operation);
  chunk->direction = operation.direction();
  chunk->cost = std::clamp<std::size_t>(size, least_chunk_cost, staged_chunk);
  window_used_ += chunk->cost;
  if (mapped) {
    // The gate is open: it closes only under the node's lock, at a withdrawal or a failure.
    chunk->pass.emplace(import.gate, chunk->direction, 0).bytes = size;
  } else {
    chunk->staging = link_.node().copier.take_buffer(size);
    if (import.by_nic()) {
      link_.node().log_once(
          LogLevel::warn, "staging GPU memory through host memory",
          "the NIC cannot reach it; give it to `register_memory`, and check that "
          "UCX is 1.16 or later with CUDA support, and that nvidia-peermem or dma-buf is there");
    }
  }
  DeviceCopier::Job& job = chunk->job.emplace(
      DeviceCopier::Job{.gpu = local_gpu >= 0 ? local_gpu : import.gpu, .staging = chunk->staging});
  job.copies.reserve(blocks.size());
  std::size_t staged = 0;
  for (Block& block : blocks) {
    std::byte* const other =
        mapped ? import.mapped + block.offset
               : chunk->staging->data() + std::exchange(staged, staged + block.length);
    job.copies.push_back(chunk->direction == Direction::put
                             ? device::Copy{other, block.local, block.length}
                             : device::Copy{block.local, other, block.length});
    block.local = other;
  }
  if (!mapped) {
    chunk->transfer = std::make_shared<Blocks>();
    chunk->transfer->runs = {{run.import, nullptr, blocks.size()}};
    chunk->transfer->blocks = std::move(blocks);
    chunk->transfer->bytes = size;
  }
  mapped || chunk->direction == Direction::put ? start_copy(chunk) : start_transfer(chunk);
}

void DevicePath::start_copy(const std::shared_ptr<Chunk>& chunk) {
  DeviceCopier::Job job = std::move(chunk->job).value();
  chunk->job.reset();
  job.done = [this, chunk](const std::optional<Error>& error) { step_ended(chunk, error); };
  link_.node().copier.add(std::move(job));
}

void DevicePath::start_transfer(const std::shared_ptr<Chunk>& chunk) {
  if (!order_) order_ = std::make_shared<EndpointOrder>();
  const auto part = std::make_shared<Part>(*this, chunk);
  events_.post(*part, part, order_);
}

void DevicePath::step_ended(std::shared_ptr<Chunk> chunk, const std::optional<Error>& error) {
  chunk->error = error;
  stepped_.push_back(std::move(chunk));
  link_.schedule();
}

void DevicePath::collect_stepped() {
  for (const auto& chunk : std::exchange(stepped_, {})) {
    Operation& operation = chunk->operation();
    // The owner may have died during a copy into its memory.
    link_.check_alive();
    if (chunk->error) events_.abort(operation, *chunk->error);
    if (!operation.error() && (chunk->job || chunk->transfer)) {
      operation.note_progress(link_.now());
      chunk->transfer ? start_transfer(chunk) : start_copy(chunk);
      continue;
    }
    chunk->pass.reset();
    window_used_ -= chunk->cost;
    events_.release(*chunk);
  }
}

void EventWaits::push(Operation& operation) {
  queue_.push(operation);
  queue_.progressed = next_poll_ = link_.now();
  link_.schedule();
}

bool EventWaits::ask(Operation& operation) {
  try {
    if (!operation.event_has_come()) return false;
    operation.note_progress(link_.now());
    events_.dispatch(operation);
  } catch (const Error& error) {
    events_.abort(operation, error);
  }
  queue_.progressed = link_.now();
  return true;
}

// Events mostly come in the order of their transfers. So this asks for the oldest until one has not
// come, and then for a few of the others, which take turns.
void EventWaits::poll_queue() {
  using namespace std::chrono_literals;
  constexpr std::size_t most_hits = 64;
  const Deadline now = link_.now();
  if (now < next_poll_) return link_.wake_at(next_poll_);
  // The longer nothing comes, the less a little delay matters.
  const auto interval = [&] {
    return std::clamp<Duration>((now - queue_.progressed) / 64, 20us, 1ms);
  };
  // A question takes about a microsecond, so this spends a fifth of the time on them at most.
  const auto most_misses = static_cast<std::size_t>(interval() / 5us);
  std::size_t misses = 0;
  std::size_t hits = 0;
  const Operation* first_turn = nullptr;
  while (misses < most_misses && hits < most_hits && !queue_.empty() && !link_.failure()) {
    if (misses != 0 && !queue_.has_several()) break;
    Operation* const asked = misses == 0 ? &queue_.front() : &queue_.take_turn();
    if (asked == first_turn) break;
    if (ask(*asked)) {
      ++hits;
    } else if (++misses == 2) {
      first_turn = asked;
    }
  }
  next_poll_ = now + interval();
  if (!queue_.empty()) link_.wake_at(next_poll_);
}

}  // namespace farpoint::detail
