#pragma once

#include <deque>
#include <unordered_map>

#include "transfer/initiator/link_base.hpp"
#include "transfer/initiator/operation.hpp"
#include "transfer/rail/link_plan.hpp"
#include "transfer/socket/socket_plan.hpp"

namespace farpoint::detail {

/// Work that was sent together and is acknowledged together. It holds its operations until then.
struct InFlight {
  struct Part {
    Operation* operation;
    std::uint32_t end;  // One past the index of its last record in the frame.
  };
  struct Read {
    std::byte* into;
    std::uint32_t length;
    std::uint32_t record;
  };

  void hold(Operation& operation, std::uint32_t end = 0) {
    operation.hold(meter);
    parts.push_back({&operation, end});
  }

  std::uint64_t serial = 0;  // Its position among all that the link has sent.
  Traffic* meter = nullptr;
  std::uint64_t sent = 0;  // This and `received` count the program's bytes alone.
  std::uint64_t received = 0;
  std::vector<Part> parts;
  std::vector<Read> reads;
};

/// A work frame of the carried path.
struct SentFrame : InFlight {
  std::uint32_t sequence = 0;
  std::size_t cost = 0;  // What it takes of the lane's window.
};

/// UCP puts, gets and atomics of the direct path that one flush completes.
struct RmaBatch : InFlight, ucp::Completion {
  LinkBase* link = nullptr;  // Null once the link has ended without hearing from UCX.
  RailConnection* connection = nullptr;
  Channel* channel = nullptr;
  /// On a progress thread UCX calls this, which passes each completion on to the node.
  struct Forwarder : ucp::Completion {
    ProgressThread* thread = nullptr;
    RmaBatch* batch = nullptr;
  } forwarder;
  unsigned unfinished = 0;  // How many completions UCX still owes.
  std::byte read_back{};
  std::vector<std::byte> bounce;  // Takes the `reads`, one after another, where UCX cannot stop.
};

struct Lane;

/// A local and a remote NIC between which a link may have a lane. For a TCP socket, the two
/// RailInfos only name the interfaces.
struct LanePair : RailPair {
  bool socket = false;                 // It is a TCP socket, and not two UCP rails.
  std::optional<SocketRoute> route{};  // How to dial it, unless it joins the first lane's NICs.
  Lane* lane = nullptr;
  std::shared_ptr<Dial> dial{};
  bool probed = false;  // The choice of the link's transport has tried it.
  Deadline retry_at{};  // It has failed, and is left alone until then.
  Backoff pause{std::chrono::milliseconds(500), std::chrono::seconds(8)};
};

/// The initiator's end of one lane of a link.
struct Lane {
  enum class State { joining, ready, leaving };

  bool busy() const { return !frames.empty() || !batches.empty(); }
  /// Call this before sending something that expects an answer.
  void start_waiting(Deadline now) {
    if (!busy()) silent_since = now;
  }

  /// Drops the rkey of one segment, or all of them.
  void drop_keys(std::optional<std::uint32_t> handle = {}) {
    if (handle ? !keys.contains(*handle) : keys.empty()) return;
    const ProgressThread::Lock lock(ucx->rail().thread());
    handle ? void(keys.erase(*handle)) : keys.clear();
  }

  State state = State::joining;
  LanePair* pair = nullptr;  // Null for rings.
  std::unique_ptr<Channel> channel;
  RailConnection* ucx = nullptr;  // Set if it is a UCP endpoint.
  bool dismissed = false;         // The owner has said on it that the link ends.
  Deadline began;
  Deadline answered;      // When the owner last answered on it.
  Deadline silent_since;  // The same, or when it began to wait if that is later.
  Deadline suspect_since = Deadline::max();
  std::array<Traffic*, 4> meters{};  // Indexed by Path.

  // CarriedPath's window.
  std::deque<std::unique_ptr<SentFrame>> frames;
  std::uint32_t sequence = 0;
  std::size_t window_used = 0;

  // DirectPath's window, and the rkeys that it has unpacked, by segment handle.
  std::deque<std::unique_ptr<RmaBatch>> batches;
  std::unordered_map<std::uint32_t, ucp::RemoteKey> keys;
};

}  // namespace farpoint::detail
