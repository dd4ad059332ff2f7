#pragma once

// A long eager tagged message travels in fragments, which carry a message id but do not name their
// endpoint. So if the sender dies between two, no version of UCX ever ends the receive. This file
// follows the fragments, finds out whose they are, and ends such a receive.
//
// Over tcp, a message belongs to the socket that delivered it. Other transports have no such thing,
// so Farpoint's workers count their message ids up from their worker id, which their peers know.

#include <ucp/api/ucp.h>

#include <vector>

#include "ucp/compat/sockets.hpp"

namespace farpoint::ucp::compat {

/// Must be called before a worker with the tag feature is made. It redirects some of UCX's calls.
void follow_fragments();

/// The tagged messages of which one worker has received a part. The worker's lock guards it.
class PartialMessages {
 public:
  explicit PartialMessages(const ucp_worker_h& worker) : worker_(worker) {}

  ucp_worker_h worker() const { return worker_; }
  bool empty() const { return messages_.empty() && lost_workers_.empty(); }

  /// These three are told what UCX does, while a ProgressGuard lives.
  void first_arrived(std::uint64_t id, std::size_t total, std::size_t size, SocketId socket);
  void more_arrived(std::uint64_t id, std::size_t size);
  void matched(std::uint64_t id);

  void endpoint_failed(ucp_ep_h endpoint);

  /// Follows a progress that had `events`. Ends the receives whose message will never be whole, and
  /// returns their number. UCX reports each as truncated, and meanwhile `ending_one` is true.
  unsigned end_lost_receives(unsigned events);
  bool ending_one() const { return ending_one_; }

 private:
  struct Message {
    std::uint64_t id = 0;
    std::size_t total = 0;  // It is zero until the first fragment has come.
    std::size_t received = 0;
    SocketId socket{};
    bool matched = false;
    bool lost = false;
  };

  Message& find_or_add(std::uint64_t id);
  void add_bytes(Message& message, std::size_t size);
  void find_lost_messages();

  const ucp_worker_h& worker_;
  std::vector<Message> messages_;
  std::vector<std::uint64_t> lost_workers_;
  std::uint64_t closed_sockets_ = 0;
  unsigned busy_rounds_ = 0;
  bool ending_one_ = false;
};

}  // namespace farpoint::ucp::compat
