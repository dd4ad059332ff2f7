#include "transfer/initiator/link_meters.hpp"

namespace farpoint::detail {

Traffic* LinkMeters::make(const Lane& lane, Path path, const Import* import) {
  const bool on_rails = lane.pair != nullptr && lane.pair->local.transport != "shm";
  Traffic blank;
  blank.peer = link_.peer().name;
  blank.transport = on_rails ? lane.pair->local.transport : lanes_.transport();
  if (path == Path::mapped && import != nullptr && import->gpu >= 0) blank.transport = "cuda_ipc";
  blank.local_device = on_rails ? lane.pair->local.device : "";
  blank.remote_device = on_rails ? lane.pair->remote.device : "";
  blank.path = path;
  std::string why = path == Path::direct ? "NIC atomics and device memory take this path"
                                         : "notifications, messages and CPU atomics take this path";
  if (import != nullptr && import->path == path) why = import->reason;
  blank.reason = fmt::format("{}; {}", lanes_.reason(lane), why);
  const auto meter = link_.node().meters.find(std::move(blank));
  // A lane that reconnects gets the counters that it had before.
  if (std::ranges::count(held_, meter) == 0) held_.push_back(meter);
  return meter.get();
}

void LinkMeters::opened(Import& import) {
  Lane& lane = lanes_.messages();
  // Without RDMA the direct path needs a lane of its own, which its first transfer opens.
  if (import.path == Path::direct && lane.ucx == nullptr) return;
  Traffic* const meter = make(lane, import.path, &import);
  (import.path == Path::mapped ? import.meter
                               : lane.meters[static_cast<std::size_t>(import.path)]) = meter;
}

void LinkMeters::collect(Import& import) {
  if (import.path != Path::mapped) return;
  const Gate::Counts counts = import.gate.take_counts();
  import.meter->operations += counts.operations;
  import.meter->bytes_sent += counts.bytes[static_cast<std::size_t>(Direction::put)];
  import.meter->bytes_received += counts.bytes[static_cast<std::size_t>(Direction::get)];
  import.copy_times.move_to(import.meter->latency);
}

/// An operation that has not reached a lane is counted where it would go.
Traffic* LinkMeters::meter_of(const Operation& operation) {
  if (operation.meter() != nullptr) return operation.meter();
  const auto runs = operation.runs();
  const Import* const import = runs.empty() ? nullptr : runs.front().import.get();
  if (import != nullptr && import->path == Path::mapped) return import->meter;
  if (!lanes_.connected()) return held_.empty() ? nullptr : held_.front().get();
  Lane& lane = lanes_.messages();
  const bool direct = import != nullptr && import->path == Path::direct && lane.ucx != nullptr;
  return &of(lane, direct ? Path::direct : Path::carried, import);
}

void LinkMeters::ended(const Operation& operation) {
  Traffic* const meter = operation.is_barrier() ? nullptr : meter_of(operation);
  if (meter == nullptr) return;
  if (operation.is_part()) return note_staging(*meter);
  const std::size_t count = operation.count();
  meter->operations += count;
  if (!operation.error()) {
    // Puts that were gathered all count with the time of the first.
    const Duration time = operation.age();
    meter->latency.counts[Latency::bucket_of(time)] += count;
    meter->latency.sum += time * static_cast<Duration::rep>(count);
  } else if (!operation.stopped()) {
    for (std::size_t i = 0; i < count; ++i) count_error(*meter, *operation.error());
  }
}

void LinkMeters::failed(const Error& why) {
  if (why.code() != errc::cancelled && !held_.empty()) count_error(*held_.front(), why);
}

void LinkMeters::add_in_flight(const Operation& operation) {
  if (Traffic* const meter =
          operation.is_barrier() || operation.is_part() ? nullptr : meter_of(operation))
    meter->in_flight += operation.count();
}

}  // namespace farpoint::detail
