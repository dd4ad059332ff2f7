#pragma once

#include <ctime>

#include "farpoint/transfer/request.hpp"
#include "global/messages.hpp"

namespace farpoint::global::detail {

/// The clock of leases. It goes on while the process is stopped or the host is suspended. Only its
/// rate must agree between hosts, to one part in a thousand.
inline Duration boot_time() {
  timespec time{};
  clock_gettime(CLOCK_BOOTTIME, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// One request to a home, and its outcome. Guarded by the node's lock until it is done.
struct Call : farpoint::detail::State {
  Message request;
  std::vector<std::byte> data;  // What a write or a put writes.
  std::byte* into = nullptr;    // Where a fetch goes.
  Duration patience{};          // How long a lock may stay queued.
  Message answer;

  // These belong to the Session.
  Duration deadline{};
  Duration sent_at{};
  bool sent = false;
  bool queued = false;
  bool may_cache = false;
};

/// All that the protocol needs of the world. A test gives it a simulated one.
class Network {
 public:
  virtual Duration now() const = 0;
  virtual void send_request(Member home, Bytes frame) = 0;
  virtual void send_answer(Member caller, Bytes frame) = 0;
  /// Puts the call's data, and then calls `Session::put_ended` unless the link has failed.
  virtual void start_put(Member home, std::shared_ptr<Call> call) = 0;
  /// These end a session's link. Its end is reported as that of any other.
  virtual void cut_link_to(Member home, const Error& why) = 0;
  virtual void cut_link_from(Member caller) = 0;
  /// Ends the links over which the member may have mapped this heap, and returns their number. It
  /// calls `Home::mapping_ended` for each, once the member has let go of that mapping.
  virtual unsigned end_mappings_of(Member member) = 0;

 protected:
  ~Network() = default;
};

}  // namespace farpoint::global::detail
