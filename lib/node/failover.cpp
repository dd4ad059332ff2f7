#include "farpoint/node/failover.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace farpoint {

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
      Request<> moved = transfer(endpoint, remote);
      // The flush also waits for operations whose requests `transfer` has dropped. Those may still
      // borrow their buffers if the flush times out, or if `transfer` throws.
      Request<> flushed = endpoint.flush(each);
      wait_all(moved, flushed);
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
