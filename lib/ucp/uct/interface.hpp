#pragma once

// A small typed wrapper over UCT, the transport layer below UCP, for `farpoint perf`. An Interface
// and all that is made on it belong to the thread that made it. Set-up calls throw `Error`.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "farpoint/ucp/types.hpp"

namespace farpoint::uct {

enum class Operation { active_message, put, get };
/// How an operation takes its bytes: inline, through a callback, or from registered memory.
enum class Method { short_copy, buffered_copy, zero_copy };
enum class AtomicOp { add, fetch_add, swap, compare_swap };
/// Where UCX handles timers and connection events.
enum class AsyncMode { thread_spinlock, thread_mutex, signal };

struct SizeLimits {
  std::size_t least = 0;
  std::size_t most = 0;
  std::size_t most_pieces = 0;
};

struct InterfaceOptions {
  std::string transport;
  std::string device;
  AsyncMode async_mode = AsyncMode::thread_spinlock;
};

struct InterfaceState;

/// One transport on one device, with a memory domain and a worker of its own. It must outlive its
/// Endpoint and its Memory.
class Interface {
 public:
  /// Throws `not_found` if UCX has no such pair, and `unsupported` for a UCX of unknown layout.
  explicit Interface(const InterfaceOptions& options);
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  ~Interface();

  /// Returns nothing if the transport lacks that method for that operation.
  std::optional<SizeLimits> limits(Operation operation, Method method) const;
  /// The longest header of a zero-copy active message.
  std::size_t longest_header() const;
  bool supports(AtomicOp op, std::size_t size) const;
  bool supports(ucp::MemoryType type) const;
  /// The settings that are part of the wire protocol, as `UCX_NAME=VALUE`. UCX does not compare
  /// them, and a side can crash if its peer's differ.
  std::string wire_settings() const;

  /// Calls `receiver.on_active_message(bytes)` for each active message. It runs inside UCX, so it
  /// must not throw, and the bytes are valid only until it returns.
  template <class Receiver>
  void receive_with(Receiver& receiver) {
    set_handler(&receiver, [](void* self, void* data, std::size_t size, unsigned) -> std::int8_t {
      static_cast<Receiver*>(self)->on_active_message({static_cast<const std::byte*>(data), size});
      return 0;
    });
  }

  /// Returns the number of events. Throws once the transport has reported that the peer has failed.
  unsigned progress() const;
  /// Returns whether all operations have completed. Call `progress` between two attempts.
  bool try_flush() const;

  /// For the wrapper's other classes.
  InterfaceState& state() const { return *state_; }

 private:
  using Handler = std::int8_t (*)(void* self, void* data, std::size_t size, unsigned flags);
  void set_handler(void* self, Handler handler);

  std::unique_ptr<InterfaceState> state_;
};

}  // namespace farpoint::uct
