// The owner's half of staging. A work frame with blocks of a CUDA segment waits while the GPU
// copies them from or to a staging buffer, and is applied after that. Its lane's later frames wait
// behind it.

#include "base/log.hpp"
#include "transfer/target/incoming_link.hpp"

namespace farpoint::detail {

void IncomingLink::stage_device_blocks(const Frame& frame, Staged& staged) {
  std::size_t& size = staged.size;
  std::uint32_t index = 0;
  for (FrameReader reader(frame); reader.next(); ++index) {
    const Record record = reader.record();
    if (record.kind() != RecordKind::put && record.kind() != RecordKind::get) continue;
    const ExportedRegion* const region = region_of(record.handle);
    if (region == nullptr || region->gpu < 0 ||
        !within(record.offset, record.length(), region->length))
      continue;
    // What is left out here is refused. Only a malformed frame has so much.
    if (record.length() > StagingBuffer::largest - size) break;
    staged.device_blocks.push_back({index, std::exchange(size, size + record.length())});
  }
  if (!staged.device_blocks.empty()) staged.buffer = target_.node.copier.take_buffer(size);
}

bool IncomingLink::defer(Lane& lane, const Frame& frame) {
  if (has_gpu_segments_ && frame.payload == 0) stage_device_blocks(frame, lane.arriving);
  if (!lane.arriving.buffer && lane.deferred.empty()) return false;

  const auto deferred = std::make_shared<Deferred>();
  deferred->header = frame.header;
  deferred->body.assign(frame.body.begin(), frame.body.end());
  deferred->payload = frame.payload;
  Staged& staged = deferred->staged = std::exchange(lane.arriving, {});
  deferred->cost = std::max<std::size_t>(1024, frame.body.size() + staged.size);
  lane.deferred_cost += deferred->cost;
  if (lane.deferred_cost > 8 * lane.channel->limits().window)
    throw Error(errc::incompatible_peer, "it has sent more than its window");
  lane.deferred.push_back(deferred);

  std::map<int, std::vector<device::Copy>> copies;
  std::uint32_t index = 0;
  for (FrameReader reader(frame); staged.buffer && reader.next(); ++index) {
    const Record record = reader.record();
    std::byte* const place = staged.device_block(index);
    const ExportedRegion* const region = place == nullptr ? nullptr : region_of(record.handle);
    const bool put = record.kind() == RecordKind::put;
    // `work` refuses these too.
    if (record.length() == 0 ||
        staged.check(region, record.offset, record.length(),
                     put ? Access::read_write : Access::read_only) != errc{})
      continue;
    std::ranges::copy(reader.data(), place);
    std::byte* const there = region->bytes + record.offset;
    copies[region->gpu].push_back(put ? device::Copy{there, place, record.length()}
                                      : device::Copy{place, there, record.length()});
  }
  for (auto& [gpu, list] : copies) {
    ++deferred->jobs;
    ++device_jobs_;
    if (staged.grant) ++staged.grant->device_jobs;
    const auto done = [this, self = shared_from_this(),
                       deferred](const std::optional<Error>& error) {
      if (error) target_.node.log_once(LogLevel::warn, "refusing a peer's access", error->what());
      deferred->staged.failed |= error.has_value();
      --deferred->jobs;
      --device_jobs_;
      if (const auto& grant = deferred->staged.grant) {
        --grant->device_jobs;
        target_.exports.grants().check_released(*grant);
      }
      loop_.schedule(*this);
    };
    target_.node.copier.add({gpu, std::move(list), staged.buffer, done});
  }
  loop_.schedule(*this);
  return true;
}

void IncomingLink::apply_deferred(Lane& lane) {
  while (!lane.deferred.empty() && lane.deferred.front()->jobs == 0 && !ending_ && !lane.leaving) {
    const std::shared_ptr<Deferred> next = std::move(lane.deferred.front());
    lane.deferred.pop_front();
    lane.deferred_cost -= next->cost;
    try {
      work(lane, {next->header, next->body, next->payload}, next->staged);
    } catch (const Error& error) {
      end_for(error);
    }
  }
}

}  // namespace farpoint::detail
