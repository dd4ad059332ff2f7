#pragma once

#include <cstdint>
#include <memory>

#include "farpoint/node/options.hpp"
#include "farpoint/transfer/request.hpp"

namespace farpoint {
namespace detail {
struct Handles;
struct GrantHandle;
}  // namespace detail

/// Permission to access one segment, which its owner can take back without harming other transfers.
/// Any peer that has the `id` may put and get under it, through `TransferOptions::grant`.
///
/// It is a thread-safe handle, and keeps its segment alive. Destroying the last handle revokes the
/// grant, but does not wait for that to take effect.
class FARPOINT_API Grant {
 public:
  Grant() = default;

  /// Never 0, and never used again by this run of the node.
  std::uint64_t id() const;

  /// The request succeeds once `transfers` puts and gets under this grant, from any peers, have
  /// each moved all their bytes. It fails with `withdrawn` if the grant is revoked first, and with
  /// `timed_out` if none lands for the length of the timeout.
  [[nodiscard]] Request<> landed(std::uint64_t transfers,
                                 const OperationOptions& options = {}) const;

  /// Returns how many have landed so far.
  std::uint64_t count() const;

  /// The request succeeds when no transfer under this grant can read or write the segment any more.
  /// It waits only for peers that have used the grant on the `mapped` or `direct` path. If one of
  /// those does not answer, it fails with `timed_out`: call again to go on waiting.
  [[nodiscard]] Request<> revoke(const OperationOptions& options = {}) const;

 private:
  friend detail::Handles;
  std::shared_ptr<detail::GrantHandle> handle_;
};

}  // namespace farpoint
