#pragma once

#include <array>
#include <map>
#include <mutex>

#include "device/stream.hpp"
#include "transfer/progress/event_loop.hpp"

namespace farpoint::detail {

/// Host memory through which device memory passes on its way to or from the wire.
class StagingBuffer {
 public:
  /// Room for the payload and the body of the longest frame.
  static constexpr std::size_t largest = (std::size_t{1} << 20U) + (std::size_t{128} << 10U);

  explicit StagingBuffer(std::size_t size);
  StagingBuffer(const StagingBuffer&) = delete;
  StagingBuffer& operator=(const StagingBuffer&) = delete;
  ~StagingBuffer();

  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }
  /// Pins it, on the first call. That is slow, so it is not done where the buffer is made.
  void pin(int gpu);

 private:
  std::span<std::byte> bytes_;
  bool tried_ = false;
  int pinned_by_ = -1;
};

/// Makes a node's copies of CUDA memory. The threads that drive progress start them and look for
/// their end, without the node's lock, and serve the links in between. Its calls need that lock.
class DeviceCopier final : private UnlockedCopy {
 public:
  struct Job {
    int gpu = 0;
    std::vector<device::Copy> copies{};
    std::shared_ptr<StagingBuffer> staging{};
    /// Called with the node's lock held once none of the copies touches memory any more.
    std::function<void(const std::optional<Error>&)> done{};
  };

  explicit DeviceCopier(EventLoop& loop) : loop_(loop) {}
  DeviceCopier(const DeviceCopier&) = delete;
  DeviceCopier& operator=(const DeviceCopier&) = delete;
  ~DeviceCopier() = default;

  /// The jobs of one GPU are made in order.
  void add(Job job);
  /// Returns at least `size` bytes, which is at most `StagingBuffer::largest`. The last copy of the
  /// pointer must be dropped with the node's lock held.
  std::shared_ptr<StagingBuffer> take_buffer(std::size_t size);
  /// Drops this on a thread of its own, since giving memory back to the driver waits for the
  /// program's kernels. The result expires once that is done.
  std::weak_ptr<void> dispose(std::shared_ptr<void> memory);
  /// Lets that thread end.
  void retire() { disposer_.retire(); }

 private:
  struct Started {
    Job job;
    std::optional<Error> error{};
    std::optional<device::Event> end{};
  };
  struct Gpu {
    std::optional<device::Stream> stream;
    std::deque<Started> running;
  };

  void schedule();
  bool copy() noexcept override;
  void copied(bool succeeded) override;
  void start(int ordinal, std::span<Job> jobs);
  void collect(int ordinal, Gpu& gpu);

  EventLoop& loop_;
  CallbackThread disposer_{{}, "fp-gpu-free"};
  bool scheduled_ = false;
  std::map<std::size_t, std::vector<std::unique_ptr<StagingBuffer>>> spare_;  // By size.

  std::mutex mutex_;  // Guards `added_`, which `copy` takes over.
  std::vector<Job> added_;

  // These belong to the one thread that is between `copy` and `copied`.
  std::map<int, Gpu> gpus_;
  std::vector<Started> ended_;
  Deadline last_change_;
};

}  // namespace farpoint::detail
