#include "farpoint/node/failover.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace farpoint {
namespace {

/// Calls `transfer`, and waits for all that it has posted, even if it throws or drops a request.
/// The caller may free the buffers as soon as this returns or throws.
void transfer_and_flush(const Endpoint& endpoint, const std::function<Request<>()>& transfer,
                        const OperationOptions& options) {
  try {
    Request<> moved = transfer();
    Request<> flushed = endpoint.flush(options);
    wait_all(moved, flushed);
  } catch (...) {
    // This flush needs no limit, because each operation before it has its own.
    Request<> drained = endpoint.flush({.timeout = Duration::max()});
    drained.wait_for(Duration::max());
    (void)drained.status();  // The first failure is being thrown, so do not log this one.
    throw;
  }
}

}  // namespace

void with_failover(const Node& node, std::string_view peer, std::string_view segment,
                   const std::function<Request<>(const Endpoint&, const RemoteSegment&)>& transfer,
                   const FailoverOptions& options) {
  if (options.attempts == 0)
    throw Error(errc::invalid_argument, "failover needs at least one attempt");
  const OperationOptions each{.timeout = options.timeout};
  std::optional<std::uint64_t> incarnation;
  for (unsigned attempt = 1;; ++attempt) {
    const Endpoint endpoint = node.connect(peer, each).wait();
    if (incarnation.value_or(endpoint.peer().incarnation) != endpoint.peer().incarnation) {
      throw make_error(errc::peer_lost, "{} has restarted during a transfer, and its memory is new",
                       quote(peer));
    }
    try {
      const RemoteSegment remote = endpoint.open(segment, each).wait();
      incarnation = endpoint.peer().incarnation;
      transfer_and_flush(
          endpoint, [&] { return transfer(endpoint, remote); }, each);
      return;
    } catch (const Error& error) {
      // Retry only after a link failure that this program did not ask for by disconnect or close.
      const std::error_code link = endpoint.status();
      if (attempt == options.attempts || !link || link == errc::cancelled || link == errc::closed)
        throw;
      log::info("trying again on a new link: {}", error.what());
    }
  }
}

}  // namespace farpoint
