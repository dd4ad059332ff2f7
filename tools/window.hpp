#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "farpoint/node/node.hpp"

namespace farpoint::tools {

/// A ring of buffers, so that file I/O on one overlaps the transfers of the others.
class Window {
 public:
  static constexpr std::size_t slots = 8;
  static constexpr std::size_t slot_size = std::size_t{1} << 20U;

  explicit Window(const Node& node) : memory_(node.register_memory(bytes_)) {}
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  /// After a failure some requests still borrow their buffers.
  ~Window() {
    for (Request<>& request : requests_) {
      if (request.valid()) request.cancel();
    }
    for (Request<>& request : requests_) {
      if (!request.valid()) continue;
      request.wait_for(Duration::max());
      request.status();  // Seen, so not logged: the first failure is being reported.
    }
  }

  /// The buffer of a stream's `chunk`th part, once the last transfer that used it has succeeded.
  std::span<std::byte> acquire(std::uint64_t chunk) {
    if (Request<>& request = requests_[chunk % slots]; request.valid()) request.wait();
    return memory_.bytes().subspan(chunk % slots * slot_size, slot_size);
  }

  void lend(std::uint64_t chunk, Request<> request) {
    requests_[chunk % slots] = std::move(request);
  }

 private:
  std::vector<std::byte> bytes_ = std::vector<std::byte>(slots * slot_size);
  Memory memory_;
  std::array<Request<>, slots> requests_;
};

}  // namespace farpoint::tools
