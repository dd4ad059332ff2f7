#include "membership/dial_requests.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {

void DialRequests::ask(Ticket ticket, std::uint64_t target) {
  const std::scoped_lock lock(mutex_);
  targets_[ticket] = target;
  if (++tickets_by_target_[target] > 1) return;
  const PeerRequest request{PeerRequest::Wants::dial, context_.name, context_.incarnation, target};
  publisher_.set_record(
      keys::request(target, context_.incarnation), [request] { return encode_request(request); },
      nullptr);
}

void DialRequests::forget(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  const auto asked = targets_.extract(ticket);
  if (!asked || --tickets_by_target_[asked.mapped()] > 0) return;
  tickets_by_target_.erase(asked.mapped());
  publisher_.set_record(keys::request(asked.mapped(), context_.incarnation), nullptr, nullptr);
}

void DialRequests::receive(std::vector<PeerRequest> requests) {
  // Requests that are skipped here are listed again at the next renewal.
  if (!on_request_ || unread_ > 0) return;
  context_.reader.post([this, requests = std::move(requests)] {
    for (const PeerRequest& request : requests) {
      if (context_.threads.stopping().stop_requested()) break;
      if (const Failure failure = failure_of([&] { report(request); })) {
        log::debug("cannot look up {}, which asks to be dialled: {}", quote(request.node),
                   failure->what());
      }
    }
    --unread_;
  });
  ++unread_;
}

void DialRequests::report(const PeerRequest& request) {
  const auto entry = context_.store->get(keys::node(request.node));
  if (!entry) return;
  NodeRecord caller = decode_node(*entry);
  // The request of a killed node outlasts its record if the node restarts at once.
  if (caller.info.peer.incarnation != request.incarnation) return;
  membership_.add_node(caller);
  context_.threads.run_callback([&] { on_request_(std::move(caller.info)); });
}

}  // namespace farpoint::detail
