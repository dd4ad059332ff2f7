#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "membership/membership.hpp"
#include "membership/record_publisher.hpp"

namespace farpoint::detail {

/// Asks nodes that this one cannot reach to dial it, and passes on the same request from others.
class DialRequests {
 public:
  DialRequests(DirectoryContext& context, RecordPublisher& publisher, Membership& membership,
               std::function<void(NodeInfo)> on_request)
      : context_(context),
        publisher_(publisher),
        membership_(membership),
        on_request_(std::move(on_request)) {}

  void ask(Ticket ticket, std::uint64_t target);
  void forget(Ticket ticket);

  /// Reads each caller's record and reports it. It returns at once, so that many requests cannot
  /// hold up the renewal of the lease.
  void receive(std::vector<PeerRequest> requests);

 private:
  void report(const PeerRequest& request);

  DirectoryContext& context_;
  RecordPublisher& publisher_;
  Membership& membership_;
  const std::function<void(NodeInfo)> on_request_;
  std::atomic<int> unread_ = 0;  // The batches of requests that the reader has yet to finish.

  std::mutex mutex_;
  std::map<Ticket, std::uint64_t> targets_;
  std::map<std::uint64_t, std::size_t> tickets_by_target_;  // They share one record.
};

}  // namespace farpoint::detail
