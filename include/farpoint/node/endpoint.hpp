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

/// What atomics work on.
template <class T>
concept Word = std::same_as<T, std::uint32_t> || std::same_as<T, std::uint64_t>;

/// An order of operations, and a scope for their errors, on a link to one incarnation of a peer.
/// `Node::connect` makes another cheaply. Once its link has failed it stays failed.
///
/// Every failure arrives through the request. Buffers are borrowed until the request has ended.
/// A call blocks only while the link's queue is full, and then by its timeout's rule.
class FARPOINT_API Endpoint {
 public:
  Endpoint() = default;

  /// Waits for the segment to be published, and gives `not_found` at the deadline.
  Request<RemoteSegment> open(std::string_view name, const OperationOptions& options = {}) const;

  /// Up to 256 bytes of host memory are copied at the call.
  Request<> put(std::span<const std::byte> from, const RemoteAddress& to,
                const TransferOptions& options = {}) const;
  Request<> put(const Batch& batch, const TransferOptions& options = {}) const;
  Request<> get(std::span<std::byte> into, const RemoteAddress& from,
                const TransferOptions& options = {}) const;
  Request<> get(const Batch& batch, const TransferOptions& options = {}) const;

  /// Each atomic gives the word's earlier value, and is never retried.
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

  /// Later operations start once the earlier ones are complete, and fail if one of those failed.
  void fence() const;
  /// Ends when all earlier operations have, and what they wrote is visible to anyone. It reports a
  /// failure among them that the program has not seen yet.
  Request<> flush(const OperationOptions& options = {}) const;

  /// Copies `payload`, and delivers it after this Endpoint's earlier transfers and notifications.
  Request<> notify(std::string_view payload, const OperationOptions& options = {}) const;
  /// Messages of one Endpoint match in the order sent. Up to 64 KiB ends when the peer holds the
  /// message; a longer one ends when a `recv` has taken it.
  Request<> send(std::uint64_t tag, std::span<const std::byte> message,
                 const OperationOptions& options = {}) const;

  const Peer& peer() const;
  /// Empty while it can be used; else `closed`, or what ended its link.
  std::error_code status() const;
  /// A last flush. Later operations fail with `closed`; other Endpoints are not affected.
  Request<> close(const OperationOptions& options = {}) const;

 private:
  friend detail::Handles;
  template <Word T>
  Request<T> atomic(detail::AtomicOp op, const RemoteAddress& at, T value, T expected,
                    const OperationOptions& options) const;

  std::shared_ptr<detail::EndpointHandle> handle_;
};

}  // namespace farpoint
