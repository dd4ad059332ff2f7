#include "transfer/memory/device_copier.hpp"

#include <algorithm>
#include <thread>

#include "base/memory_reserve.hpp"
#include "device/driver.hpp"
#include "device/sharing.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// The driver copies this little through buffers of its own as fast as from pinned memory.
constexpr std::size_t too_small_to_pin = std::size_t{4} << 10U;
constexpr std::array staging_sizes{too_small_to_pin, std::size_t{64} << 10U,
                                   std::size_t{256} << 10U, StagingBuffer::largest};
// The spare buffers of each size cover the windows of several links.
constexpr std::size_t max_spare_bytes = std::size_t{64} << 20U;

// The driver pins whole pages, which two buffers must not share.
std::align_val_t staging_alignment(std::size_t size) {
  return std::align_val_t{size > too_small_to_pin ? std::size_t{64} << 10U : 64};
}

/// Waits until a stream that has given an error touches no more memory.
void settle(int ordinal, device::Stream& stream) try {
  const device::UseDevice device(ordinal);
  stream.synchronize();
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): this one has ended all of the GPU's work.
}

}  // namespace

StagingBuffer::StagingBuffer(std::size_t size)
    : bytes_(static_cast<std::byte*>(operator new(size, staging_alignment(size))), size) {}

StagingBuffer::~StagingBuffer() {
  if (pinned_by_ >= 0) device::unpin(bytes_, pinned_by_);
  operator delete(data(), staging_alignment(size()));
}

void StagingBuffer::pin(int gpu) {
  if (!std::exchange(tried_, true) && size() > too_small_to_pin && device::pin(bytes_, gpu))
    pinned_by_ = gpu;
}

std::shared_ptr<StagingBuffer> DeviceCopier::take_buffer(std::size_t size) {
  size = *std::ranges::lower_bound(staging_sizes, size);
  auto& spare = spare_[size];
  if (spare.empty()) spare.push_back(std::make_unique<StagingBuffer>(size));
  StagingBuffer* const taken = spare.back().release();
  spare.pop_back();
  return {taken, [this, &spare](StagingBuffer* back) {
            std::unique_ptr<StagingBuffer> buffer(back);
            if (spare.size() * buffer->size() < max_spare_bytes) {
              spare.push_back(std::move(buffer));
            } else {
              dispose(std::move(buffer));
            }
          }};
}

void DeviceCopier::add(Job job) {
  const std::scoped_lock lock(mutex_);
  added_.push_back(std::move(job));
  schedule();
}

std::weak_ptr<void> DeviceCopier::dispose(std::shared_ptr<void> memory) {
  const auto pending = std::make_shared<bool>();
  try {
    disposer_.start();
  } catch (const Error&) {
    return {};  // Without a thread, it is dropped here.
  }
  disposer_.post([memory = std::move(memory), pending]() mutable { memory.reset(); });
  return pending;
}

void DeviceCopier::schedule() {
  if (!std::exchange(scheduled_, true)) loop_.add_copy(*this);
}

bool DeviceCopier::copy() noexcept {
  const UseReserve reserve;
  std::vector<Job> jobs;
  {
    const std::scoped_lock lock(mutex_);
    jobs.swap(added_);
  }
  for (std::span rest(jobs); !rest.empty();) {
    const int ordinal = rest.front().gpu;
    const auto other =
        std::ranges::find_if(rest, [&](const Job& job) { return job.gpu != ordinal; });
    start(ordinal, {rest.begin(), other});
    rest = {other, rest.end()};
  }
  for (auto& [ordinal, gpu] : gpus_) collect(ordinal, gpu);

  const Deadline now = Clock::now();
  if (!jobs.empty() || !ended_.empty()) {
    last_change_ = now;
  } else if (now - last_change_ > 1ms) {
    std::this_thread::sleep_for(20us);
  } else if (now - last_change_ > 20us) {
    std::this_thread::yield();
  }
  return true;
}

/// One event marks the end of all these jobs.
void DeviceCopier::start(int ordinal, std::span<Job> jobs) {
  Gpu& gpu = gpus_[ordinal];
  for (Job& job : jobs) gpu.running.push_back({std::move(job)});
  const auto started =
      std::ranges::subrange(gpu.running.end() - std::ssize(jobs), gpu.running.end());
  try {
    const device::UseDevice device(ordinal);
    if (!gpu.stream) gpu.stream.emplace(ordinal);
    for (Started& each : started) {
      try {
        if (each.job.staging) each.job.staging->pin(ordinal);
        gpu.stream->copy(each.job.copies);
      } catch (const Error& error) {
        each.error = error;
      }
    }
    try {
      const device::Event end = gpu.stream->record();
      for (Started& each : started) each.end = end;
    } catch (const Error&) {
      gpu.stream->synchronize();
    }
  } catch (const Error& error) {
    for (Started& each : started) each.error = error;
  }
}

void DeviceCopier::collect(int ordinal, Gpu& gpu) {
  for (; !gpu.running.empty(); gpu.running.pop_front()) {
    Started& oldest = gpu.running.front();
    try {
      if (oldest.end && !oldest.end->done()) return;
    } catch (const Error& error) {
      oldest.error = error;
      settle(ordinal, gpu.stream.value());
    }
    oldest.end.reset();
    ended_.push_back(std::move(oldest));
  }
}

void DeviceCopier::copied(bool /*succeeded*/) {
  for (const Started& each : ended_) each.job.done(each.error);
  ended_.clear();
  scheduled_ = false;
  const auto runs = [](const auto& entry) { return !entry.second.running.empty(); };
  const std::scoped_lock lock(mutex_);
  if (!added_.empty() || std::ranges::any_of(gpus_, runs)) schedule();
}

}  // namespace farpoint::detail
