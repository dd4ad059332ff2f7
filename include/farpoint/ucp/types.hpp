#pragma once

#include <sys/uio.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>

#include "farpoint/base/api.hpp"
#include "farpoint/base/error.hpp"

// The types behind UCP's handles. For example, `ucp_ep_h` is `ucp_ep*`.
struct ucp_conn_request;
struct ucp_context;
struct ucp_ep;
struct ucp_listener;
struct ucp_mem;
struct ucp_recv_desc;
struct ucp_rkey;
struct ucp_worker;

namespace farpoint::ucp {

namespace detail {
struct Access;
struct ContextState;
struct EndpointState;
struct KeyState;
struct ListenerState;
struct MemoryState;
struct Operation;
struct ReplyState;
struct WorkerState;
}  // namespace detail

class Memory;

/// The state of an operation: succeeded, pending or failed. It is cheap to copy.
class Status {
 public:
  constexpr Status() = default;
  constexpr Status(errc code) : value_(static_cast<int>(code)) {}
  static constexpr Status in_progress() { return static_cast<errc>(-1); }

  /// Whether the operation completed without an error.
  constexpr bool ok() const { return value_ == 0; }
  constexpr bool pending() const { return value_ < 0; }
  constexpr bool failed() const { return value_ > 0; }
  /// Returns an empty code unless `failed()` is true.
  std::error_code error() const {
    return failed() ? make_error_code(static_cast<errc>(value_)) : std::error_code();
  }
  friend constexpr bool operator==(Status, Status) = default;

 private:
  int value_ = 0;
};

/// The cheapest way to learn that an operation has completed. Derive from it, and pass it to the
/// call. The caller owns it and must keep it valid until `on_done` has run. One Completion may
/// serve many operations at a time.
///
/// If the call returns a pending Status, `on_done` runs exactly once, after the call has returned.
/// Any other Status is the final result, and `on_done` does not run. It runs inside UCX, from
/// `progress`, a `close` or the worker's destruction. It may post and close, but not wait or throw.
struct Completion {
  void (*on_done)(Completion& self, Status status) = nullptr;
};

enum class MemoryType {
  detect,  ///< UCX detects the type, which costs a look-up if it has device support.
  host,
  cuda,
  cuda_managed,
  rocm,
  rocm_managed,
};

FARPOINT_API std::string_view to_string(MemoryType type);

/// A view of contiguous bytes or of an iov list. The caller must keep the bytes and the list valid
/// until the operation completes.
template <class Byte>
class BasicBuffer {
 public:
  BasicBuffer() = default;

  // NOLINTBEGIN(bugprone-forwarding-reference-overload): a buffer meets neither concept.
  template <std::convertible_to<std::span<Byte>> Bytes>
  BasicBuffer(Bytes&& bytes, MemoryType type = MemoryType::detect) : type_(type) {
    const std::span<Byte> view = std::forward<Bytes>(bytes);
    data_ = view.data();
    count_ = view.size();
  }

  template <std::convertible_to<std::span<const iovec>> Pieces>
  BasicBuffer(Pieces&& pieces, MemoryType type = MemoryType::detect) : type_(type), iov_(true) {
    const std::span<const iovec> view = std::forward<Pieces>(pieces);
    data_ = view.data();
    count_ = view.size();
  }
  // NOLINTEND(bugprone-forwarding-reference-overload)

  /// Also names the Memory that contains the bytes or all the pieces, which saves UCX a look-up. It
  /// must be of the worker's context. The handle `memory` must be valid whenever the buffer is
  /// passed to a call, and the operation then keeps the Memory alive.
  template <class View>
    requires std::convertible_to<View, std::span<Byte>> ||
             std::convertible_to<View, std::span<const iovec>>
  BasicBuffer(View&& view, const Memory& memory) : BasicBuffer(std::forward<View>(view)) {
    memory_ = &memory;
  }

 private:
  friend detail::Access;
  const void* data_ = nullptr;
  std::size_t count_ = 0;
  const Memory* memory_ = nullptr;
  MemoryType type_ = MemoryType::detect;
  bool iov_ = false;
};

using Buffer = BasicBuffer<std::byte>;
using ConstBuffer = BasicBuffer<const std::byte>;

using Tag = std::uint64_t;

/// The mask under which a tag matches only itself.
inline constexpr Tag exact_tag = ~Tag{0};

struct TagInfo {
  Tag tag = 0;  ///< The sender's full tag, not masked.
  std::size_t size = 0;
};

enum class AtomicOp { add, swap, compare_swap, bit_and, bit_or, bit_xor };

struct Atomic {
  AtomicOp op = AtomicOp::add;
  std::uint64_t operand = 0;   ///< For `compare_swap`, the new value.
  std::uint64_t expected = 0;  ///< Used only by `compare_swap`.
  std::size_t size = 8;        ///< In bytes: 4 or 8.
};

/// How an active message's payload travels.
enum class Protocol {
  automatic,   ///< UCX chooses by the payload's size.
  eager,       ///< It arrives with the header, and the handler can read it.
  rendezvous,  ///< It goes straight into the buffer that is passed to `ActiveMessage::recv`.
};

struct ActiveOptions {
  Protocol protocol = Protocol::automatic;
  bool allow_reply = false;  ///< Lets the handler use `reply` and `reply_endpoint`.
};

struct SocketAddress {
  std::string host;  ///< An IPv4 or IPv6 address, or a name to look up.
  std::uint16_t port = 0;
};

}  // namespace farpoint::ucp
