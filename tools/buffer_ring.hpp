#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "farpoint/node/node.hpp"

namespace farpoint::tools {

/// A ring of buffers, so that file I/O on one overlaps the transfers of the others.
class BufferRing {
 public:
  static constexpr std::size_t slots = 8;
  static constexpr std::size_t slot_size = std::size_t{1} << 20U;

  explicit BufferRing(const Node& node) : memory_(node.register_memory(bytes_)) {}
  BufferRing(const BufferRing&) = delete;
  BufferRing& operator=(const BufferRing&) = delete;

  /// Waits for the transfers that still use the buffers after a failure.
  ~BufferRing() {
    for (Request<>& request : requests_) {
      if (request.valid()) request.cancel();
    }
    for (Request<>& request : requests_) {
      if (!request.valid()) continue;
      request.wait_for(Duration::max());
      (void)request.status();  // Reading the status keeps a second failure out of the log.
    }
  }

  /// Waits for the last transfer that used the buffer for `chunk`, and returns that buffer.
  std::span<std::byte> acquire(std::uint64_t chunk) {
    if (Request<>& request = requests_[chunk % slots]; request.valid()) request.wait();
    return memory_.bytes().subspan(chunk % slots * slot_size, slot_size);
  }

  void track(std::uint64_t chunk, Request<> request) {
    requests_[chunk % slots] = std::move(request);
  }

 private:
  std::vector<std::byte> bytes_ = std::vector<std::byte>(slots * slot_size);
  Memory memory_;
  std::array<Request<>, slots> requests_;
};

}  // namespace farpoint::tools
