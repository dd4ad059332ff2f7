#pragma once

#include <functional>
#include <set>

#include "farpoint/topology/gid.hpp"
#include "farpoint/ucp/listener.hpp"
#include "transfer/channel/channel.hpp"
#include "transfer/memory/region.hpp"
#include "transfer/progress/progress_thread.hpp"
#include "transfer/rail/rail_plan.hpp"

namespace farpoint::detail {

class RailConnection;

/// A UCP endpoint, and the connection that the node uses for it. They are one object unless the
/// rail has a progress thread.
struct RailEndpoint {
  std::shared_ptr<Connection> connection;
  RailConnection* ucx = nullptr;
};

/// How many descriptors must be free, with a margin, before UCX is asked to open a rail.
inline constexpr unsigned descriptors_per_rail = 16;

/// Returns the address of an interface that UCX uses, or nothing if it has none.
std::string listening_address(const std::string& interface);

/// One UCP context and worker, on one device and one transport family. It is built without the
/// node's lock, and called under it once attached. If it has a progress thread, that thread's lock
/// guards its worker and its RailConnections.
class Rail final : public std::enable_shared_from_this<Rail>, private EventSource {
 public:
  /// These are called under the node's lock.
  struct Events {
    /// Someone has dialled its listener.
    std::function<void(Rail&, ucp::ConnectionRequest)> requested;
    /// A `join` has come, through that endpoint if the rail has a listener.
    std::function<void(Rail&, const Frame&, const ucp_ep*)> joined;
  };

  /// `gid` is the GID that Farpoint chose, and `pinned` is the GID index that the user set.
  /// `ticket` is what its endpoints show to other nodes' listeners.
  Rail(RailPlan plan, std::uint32_t id, std::uint32_t generation, std::optional<Gid> gid,
       std::optional<int> pinned, std::uint64_t ticket);
  Rail(const Rail&) = delete;
  Rail& operator=(const Rail&) = delete;
  ~Rail();

  /// `thread` serves it or, if that is null, the node's own reactor.
  void attach(Reactor& node, ProgressThread* thread, Events events);
  ProgressThread* thread() const { return thread_; }

  /// Connects to the other rail's listener or worker.
  RailEndpoint connect(const RailInfo& remote);
  /// Accepts a client of its listener.
  RailEndpoint accept(ucp::ConnectionRequest request);

  const RailPlan& plan() const { return plan_; }
  const RailInfo& info() const { return info_; }
  const std::optional<Gid>& gid() const { return gid_; }
  const Domain& domain() const { return domain_; }
  std::uint64_t ticket() const { return ticket_; }
  bool listens() const { return !info_.listener_host.empty(); }

  /// Fails its connections, and accepts no new ones.
  void shut_down(const Error& why);
  bool down() const { return down_; }
  /// Whether a frame has ever arrived on it, which shows that its GID works.
  bool proven() const { return proven_; }
  /// Whether a tcp rail has lost its address, or UCX may have stopped listening on it.
  bool stale() const;

 private:
  friend RailConnection;

  /// A frame that UCX may still be reading.
  struct SendBuffer : ucp::Completion {
    RailConnection* connection = nullptr;
    std::size_t capacity = 0;
    FrameHeader header;
    std::unique_ptr<std::byte[]> body;  // NOLINT(*-avoid-c-arrays): left uninitialised
  };

  void open(WireUp wire_up, std::optional<int> gid_index);
  void requested(ucp::ConnectionRequest request);
  void joined(const Frame& frame, const ucp_ep* sender);
  RailEndpoint for_node(std::shared_ptr<RailConnection> connection);
  std::unique_ptr<SendBuffer> take_buffer(std::size_t capacity);
  void give_back(std::unique_ptr<SendBuffer> buffer);

  bool poll() override;
  bool arm() override;
  void readable() override { next_idle_poll_ = {}; }

  RailPlan plan_;
  std::optional<Gid> gid_;
  std::uint64_t ticket_;
  RailInfo info_;
  Reactor* reactor_ = nullptr;
  ProgressThread* thread_ = nullptr;
  Events events_;
  std::set<RailConnection*> connections_;
  std::unordered_map<std::uint64_t, RailConnection*> lanes_;
  std::vector<RailConnection*> draining_;  // These count as closed once the worker is idle.
  unsigned draining_polls_ = 0;
  unsigned failed_accepts_;
  std::vector<std::unique_ptr<SendBuffer>> spare_frames_;
  Deadline next_idle_poll_;
  std::shared_ptr<Actor> poll_timer_;  // Ends the service thread's sleep, if the NIC cannot.
  std::atomic<bool> down_ = false;
  std::atomic<bool> proven_ = false;
  Domain domain_;
  ucp::Worker worker_;
  ucp::Listener listener_;
};

/// A UCP endpoint, which carries one lane. A frame is one eager active message.
class RailConnection final : public Connection {
 public:
  // These are for `Rail::connect` and `Rail::accept`.
  RailConnection(std::shared_ptr<Rail> rail, const RailInfo& remote);
  RailConnection(std::shared_ptr<Rail> rail, ucp::ConnectionRequest request);
  ~RailConnection() override { rail_->connections_.erase(this); }

  Rail& rail() const { return *rail_; }
  const ucp::Endpoint& endpoint() const { return endpoint_; }
  /// Fails the connection because UCX has reported an error on its endpoint.
  void report(std::error_code code);
  /// Returns that failure. It needs no lock.
  Error ended(std::error_code code) const;

 private:
  friend Rail;

  struct Closer : ucp::Completion {
    RailConnection* connection = nullptr;
  };

  RailConnection(std::shared_ptr<Rail>&& rail, const std::string& remote_device);
  ucp::EndpointOptions endpoint_options();
  std::byte* reserve(std::size_t capacity) override;
  void transmit(const FrameHeader& header, std::size_t size, const Pieces& payload) override;
  void opened(std::uint64_t lane) override { rail_->lanes_[lane] = this; }
  void release(std::uint64_t lane) override;
  bool released() const override { return unfinished_ == 0; }
  void finished();

  std::shared_ptr<Rail> rail_;
  ucp::Endpoint endpoint_;
  std::unique_ptr<Rail::SendBuffer> building_;
  Closer closer_;
  std::size_t unfinished_ = 0;
  bool closing_ = false;
};

}  // namespace farpoint::detail
