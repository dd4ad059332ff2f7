#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "farpoint/node/batch.hpp"

namespace farpoint {
namespace detail {
struct EndpointHandle;
}  // namespace detail

/// The types that atomics operate on. The remote address must be aligned to the type's size.
template <class T>
concept Word = std::same_as<T, std::uint32_t> || std::same_as<T, std::uint64_t>;

/// Posts operations to one incarnation (one run) of a peer. All Endpoints to that peer share a
/// link, so `Node::connect` makes another cheaply, but each has its own order of operations and its
/// own errors. Once the link has failed the Endpoint stays failed: connect again to get a new one.
///
/// An operation reports every failure through its request, and borrows its buffer until that
/// request has ended. A call blocks only while the link's queue is full. If the queue then makes no
/// progress for the operation's timeout, the request fails with `timed_out`.
class FARPOINT_API Endpoint {
 public:
  Endpoint() = default;

  /// Opens the peer's segment `name`. The request waits for the peer to publish the segment, and
  /// fails with `not_found` if it has not done so by the timeout.
  ///
  /// With a timeout of zero it does not wait for the segment: it fails with `not_found` once the
  /// peer has said that it has no such segment. That answer may take the node's timeout.
  [[nodiscard]] Request<RemoteSegment> open(std::string_view name,
                                            const OperationOptions& options = {}) const;

  /// Writes to the peer's memory. Up to 256 bytes of host memory are copied during the call, so
  /// such a buffer may be reused at once. The blocks of a Batch are always borrowed.
  Request<> put(std::span<const std::byte> from, const RemoteAddress& to,
                const TransferOptions& options = {}) const;
  /// The same from `size` bytes at `offset` in registered memory, which saves a NIC a look-up.
  Request<> put(const Memory& from, std::uint64_t offset, std::size_t size, const RemoteAddress& to,
                const TransferOptions& options = {}) const;
  Request<> put(const Batch& batch, const TransferOptions& options = {}) const;
  /// Reads the peer's memory. The data is in the local buffer once the request has succeeded.
  Request<> get(std::span<std::byte> into, const RemoteAddress& from,
                const TransferOptions& options = {}) const;
  Request<> get(const Memory& into, std::uint64_t offset, std::size_t size,
                const RemoteAddress& from, const TransferOptions& options = {}) const;
  Request<> get(const Batch& batch, const TransferOptions& options = {}) const;

  /// Each atomic yields the word's previous value. Farpoint never retries an atomic, and one that
  /// failed may still have taken effect.
  template <Word T>
  Request<T> fetch_add(const RemoteAddress& at, T value,
                       const OperationOptions& options = {}) const {
    return atomic<T>(detail::AtomicOp::add, at, value, 0, options);
  }
  template <Word T>
  Request<T> fetch_and(const RemoteAddress& at, T value,
                       const OperationOptions& options = {}) const {
    return atomic<T>(detail::AtomicOp::bit_and, at, value, 0, options);
  }
  template <Word T>
  Request<T> fetch_or(const RemoteAddress& at, T value,
                      const OperationOptions& options = {}) const {
    return atomic<T>(detail::AtomicOp::bit_or, at, value, 0, options);
  }
  template <Word T>
  Request<T> fetch_xor(const RemoteAddress& at, T value,
                       const OperationOptions& options = {}) const {
    return atomic<T>(detail::AtomicOp::bit_xor, at, value, 0, options);
  }
  template <Word T>
  Request<T> swap(const RemoteAddress& at, T value, const OperationOptions& options = {}) const {
    return atomic<T>(detail::AtomicOp::swap, at, value, 0, options);
  }
  template <Word T>
  Request<T> compare_swap(const RemoteAddress& at, T expected, T desired,
                          const OperationOptions& options = {}) const {
    return atomic<T>(detail::AtomicOp::compare_swap, at, desired, expected, options);
  }

  /// Orders this Endpoint's operations without blocking. Later operations start once the earlier
  /// ones are complete, and fail if one of those failed.
  void fence() const;
  /// The request succeeds when this Endpoint's earlier operations are complete and their writes are
  /// visible to everyone. It fails if one of them failed and the program has not seen that yet.
  [[nodiscard]] Request<> flush(const OperationOptions& options = {}) const;

  /// Sends a notification, which the peer receives with `Node::next_notification`. It arrives after
  /// this Endpoint's earlier transfers and notifications. The call copies `payload`.
  Request<> notify(std::string_view payload, const OperationOptions& options = {}) const;
  /// Sends a tagged message from host memory. The messages of one Endpoint are matched in the order
  /// in which they were sent. For up to 64 KiB the request ends when the peer has buffered the
  /// message. For a longer one it ends when a `Node::recv` has received it.
  Request<> send(std::uint64_t tag, std::span<const std::byte> message,
                 const OperationOptions& options = {}) const;

  const Peer& peer() const;
  /// Returns no error while the Endpoint is usable, `closed` after `close`, and otherwise the error
  /// that ended its link.
  [[nodiscard]] std::error_code status() const;
  /// Flushes and closes this Endpoint, so that later operations fail with `closed`. Unlike `flush`,
  /// it succeeds after the peer has left, provided that everything had arrived. Other Endpoints are
  /// not affected.
  [[nodiscard]] Request<> close(const OperationOptions& options = {}) const;

 private:
  friend detail::Handles;
  template <Word T>
  Request<T> atomic(detail::AtomicOp op, const RemoteAddress& at, T value, T expected,
                    const OperationOptions& options) const;

  std::shared_ptr<detail::EndpointHandle> handle_;
};

}  // namespace farpoint
