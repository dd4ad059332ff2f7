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
      // The flush also waits for what `transfer` has posted and dropped, so no buffer stays
      // borrowed.
      Request<> flushed = endpoint.flush(each);
      wait_all(moved, flushed);
      return;
    } catch (const Error& error) {
      // A link that lives has refused the transfer itself, and one that was cancelled is not
      // wanted.
      const std::error_code link = endpoint.status();
      if (attempt == options.attempts || !link || link == errc::cancelled || link == errc::closed)
        throw;
      log::info("trying again on a new link: {}", error.what());
    }
  }
}

}  // namespace farpoint
