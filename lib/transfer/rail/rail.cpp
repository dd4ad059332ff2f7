#include "transfer/rail/rail.hpp"

#include "base/log.hpp"
#include "base/network.hpp"
#include "topology/gid_subnets.hpp"
#include "transfer/channel/threaded_connection.hpp"
#include "ucp/compat/rails.hpp"
#include "ucp/sender.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr unsigned frame_message_id = 1;
constexpr std::size_t max_spare_frames = 16;
// Bounds a drain, since other peers may keep the worker busy. It is enough to empty a socket.
constexpr unsigned max_draining_polls = 4096;
constexpr unsigned descriptors_per_lane = 6;

constexpr Connection::Limits packet_limits{.frame = std::size_t{64} << 10U,
                                           .window = std::size_t{1} << 20U};

}  // namespace

// That is the first IPv4 address, or else the first global IPv6 address.
std::string listening_address(const std::string& interface) {
  std::string found;
  if (interface.empty()) return found;
  for (const InterfaceAddress& each : interface_addresses()) {
    if (each.interface != interface) continue;
    if (each.address.family() == AF_INET) return each.address.host();
    if (found.empty() && !each.address.link_local()) found = each.address.host();
  }
  return found;
}

Rail::Rail(RailPlan plan, std::uint32_t id, std::uint32_t generation, std::optional<Gid> gid,
           std::optional<int> pinned, std::uint64_t ticket)
    : plan_(std::move(plan)),
      gid_(std::move(gid)),
      ticket_(ticket),
      failed_accepts_(ucp::compat::failed_tcp_accepts()) {
  require_descriptors(descriptors_per_rail,
                      fmt::format("cannot open the {} rail on {}", plan_.transport, plan_.device));
  info_.id = id;
  info_.generation = generation;
  info_.transport = plan_.transport;
  info_.device = plan_.device;
  info_.listener_host = listening_address(plan_.interface);
  // RDMA-CM takes its GID from this address, whatever index the context has.
  if (gid_ && !plan_.interface.empty() && topology::GidSubnets::from_environment().restricts())
    info_.listener_host = topology::host_of(*gid_);
  if (must_be_polled(plan_, ucp::resources())) poll_timer_ = std::make_shared<Actor>();
  const std::optional<int> gid_index = gid_ ? gid_->index : pinned;
  try {
    open(listens() || plan_.transport == "tcp" ? WireUp::listener : WireUp::address, gid_index);
  } catch (const Error& error) {
    if (plan_.transport != "rc" || !listens() || error.code() == errc::resource_limit) throw;
    log::warn("{} has no RDMA-CM, so its connections are set up over ud: {}", plan_.device,
              error.what());
    info_.listener_host.clear();
    open(WireUp::address, gid_index);
  }
}

void Rail::open(WireUp wire_up, std::optional<int> gid_index) {
  ucp::ContextOptions options = context_options(plan_, wire_up, gid_index, ucp::resources());
  if (plan_.transport == "tcp" && info_.listener_host.find(':') != std::string::npos)
    options.defaults["TCP_AF_PRIO"] = "inet6";
  if (gid_) ucp::compat::allow_gid_index(options.overrides);
  const ucp::Context context(options);
  domain_ = {info_.id, info_.generation, does_rma(plan_.transport), context};
  worker_ =
      ucp::Worker(context, {.thread_mode = ucp::ThreadMode::serialized, .client_id = ticket_});
  if (plan_.transport == "tcp") {
    info_.tcp_tx_segment = context.tcp_segments().tx;
    info_.tcp_rx_segment = context.tcp_segments().rx;
  }
  if (wire_up == WireUp::address) {
    info_.address = text_of(worker_.address());
    return;
  }
  listener_ =
      ucp::Listener(worker_, {info_.listener_host, 0}, [this](ucp::ConnectionRequest request) {
        if (!down_) requested(std::move(request));
      });
  info_.listener_port = listener_.address().port;
}

Rail::~Rail() {
  if (reactor_ == nullptr) return;
  const ProgressThread::Lock lock(thread_);
  reactor_->unwatch(worker_.event_fd());
  reactor_->remove(*this);
  poll_timer_.reset();
  listener_ = {};
  worker_ = {};
}

void Rail::attach(Reactor& node, ProgressThread* thread, Events events) {
  const ProgressThread::Lock lock(thread);
  Reactor& reactor = thread != nullptr ? thread->reactor() : node;
  thread_ = thread;
  events_ = std::move(events);
  worker_.on_active_message(frame_message_id, [this](ucp::ActiveMessage& message) {
    proven_.store(true, std::memory_order_relaxed);
    const auto frame = parse_frame(message.header(), message.payload());
    if (!frame) return;
    if (const auto lane = lanes_.find(frame->header.lane); lane != lanes_.end()) {
      lane->second->deliver(*frame);
    } else if (frame->header.type == FrameType::join) {
      joined(*frame, ucp::detail::sender_of(message));
    }
  });
  reactor.watch(worker_.event_fd(), *this);
  reactor.add(*this);
  reactor_ = &reactor;
}

void Rail::requested(ucp::ConnectionRequest request) {
  if (thread_ == nullptr) return events_.requested(*this, std::move(request));
  thread_->tell_node([thread = thread_, weak = weak_from_this(),
                      held = std::make_shared<ucp::ConnectionRequest>(std::move(request))] {
    // Rejecting a request uses the worker too.
    const ProgressThread::Lock lock(thread);
    ucp::ConnectionRequest waiting = std::move(*held);
    if (const auto rail = weak.lock()) rail->events_.requested(*rail, std::move(waiting));
  });
}

void Rail::joined(const Frame& frame, const ucp_ep* sender) {
  if (thread_ == nullptr) return events_.joined(*this, frame, sender);
  thread_->tell_node([weak = weak_from_this(), header = frame.header,
                      body = std::vector(frame.body.begin(), frame.body.end()), sender] {
    if (const auto rail = weak.lock()) rail->events_.joined(*rail, {header, body}, sender);
  });
}

RailEndpoint Rail::connect(const RailInfo& remote) {
  const ProgressThread::Lock lock(thread_);
  return for_node(std::make_shared<RailConnection>(shared_from_this(), remote));
}

RailEndpoint Rail::accept(ucp::ConnectionRequest request) {
  const ProgressThread::Lock lock(thread_);
  return for_node(std::make_shared<RailConnection>(shared_from_this(), std::move(request)));
}

RailEndpoint Rail::for_node(std::shared_ptr<RailConnection> connection) {
  RailConnection* const ucx = connection.get();
  if (thread_ == nullptr) return {std::move(connection), ucx};
  return {ThreadedConnection::make(*thread_, std::move(connection)), ucx};
}

void Rail::shut_down(const Error& why) {
  const ProgressThread::Lock lock(thread_);
  down_ = true;
  for (RailConnection* connection : connections_) connection->fail(why);
}

bool Rail::stale() const {
  return plan_.transport == "tcp" && (failed_accepts_ != ucp::compat::failed_tcp_accepts() ||
                                      info_.listener_host != listening_address(plan_.interface));
}

std::unique_ptr<Rail::SendBuffer> Rail::take_buffer(std::size_t capacity) {
  if (capacity <= packet_limits.frame && !spare_frames_.empty()) {
    auto buffer = std::move(spare_frames_.back());
    spare_frames_.pop_back();
    return buffer;
  }
  auto buffer = std::make_unique<SendBuffer>();
  buffer->capacity = capacity;
  buffer->body = std::make_unique_for_overwrite<std::byte[]>(capacity);  // NOLINT(*-avoid-c-arrays)
  return buffer;
}

void Rail::give_back(std::unique_ptr<SendBuffer> buffer) {
  if (buffer->capacity == packet_limits.frame && spare_frames_.size() < max_spare_frames)
    spare_frames_.push_back(std::move(buffer));
}

bool Rail::poll() {
  // Progress costs a system call on tcp, which links in shared memory should not pay on every spin.
  if (connections_.empty() && reactor_->now() < next_idle_poll_) return false;
  const bool worked = worker_.progress() != 0;
  if (!draining_.empty() && (!worked || ++draining_polls_ > max_draining_polls)) {
    draining_polls_ = 0;
    for (RailConnection* connection : std::exchange(draining_, {})) connection->finished();
  }
  if (worked) return true;
  next_idle_poll_ = reactor_->now() + 200us;
  return false;
}

bool Rail::arm() {
  next_idle_poll_ = {};
  if (!draining_.empty()) return false;
  if (poll_timer_)
    reactor_->set_timer(*poll_timer_, reactor_->now() + (connections_.empty() ? 10ms : 1ms));
  try {
    // Verbs signal only completions that come after arming, so poll once more.
    return worker_.arm() && !poll();
  } catch (const Error& error) {
    // Without wake-ups, the rail's frames would go unread while the service thread sleeps.
    if (!down_) shut_down(error);
    return connections_.empty();
  }
}

RailConnection::RailConnection(std::shared_ptr<Rail>&& rail, const std::string& remote_device)
    : Connection(*rail->reactor_, packet_limits,
                 {rail->info_.transport, rail->info_.device, remote_device}),
      rail_(std::move(rail)) {
  if (rail_->down_) throw make_error(errc::unreachable, "{} is down", rail_->info_.device);
  require_descriptors(descriptors_per_lane, "cannot open a lane");
  rail_->connections_.insert(this);
}

RailConnection::RailConnection(std::shared_ptr<Rail> rail, const RailInfo& remote)
    : RailConnection(std::move(rail), remote.device) {
  ucp::EndpointOptions options = endpoint_options();
  if (rail_->listens()) {
    options.local_address = {rail_->info_.listener_host, 0};
    options.send_client_id = true;
    endpoint_ = {rail_->worker_, ucp::SocketAddress{remote.listener_host, remote.listener_port},
                 std::move(options)};
    return;
  }
  // UCX would join the Nth queue pairs that two workers make to each other, whichever lanes they
  // are meant for. So each end of an rc lane has a connection of its own, and frames name the lane.
  const Bytes address = bytes_of_text(remote.address);
  endpoint_ = {rail_->worker_,
               remote.transport == "rc" ? Bytes(ucp::compat::unpaired_address(address)) : address,
               std::move(options)};
}

RailConnection::RailConnection(std::shared_ptr<Rail> rail, ucp::ConnectionRequest request)
    : RailConnection(std::move(rail), std::string()) {
  endpoint_ = request.accept(endpoint_options());
}

ucp::EndpointOptions RailConnection::endpoint_options() {
  return {.on_error = [this](std::error_code code) { report(code); }};
}

void RailConnection::report(std::error_code code) {
  if (!closing_) fail(ended(code));
}

Error RailConnection::ended(std::error_code code) const {
  return make_error(errc::peer_lost, "the {} connection on {} ended ({})", rail_->info_.transport,
                    rail_->info_.device, code.message());
}

std::byte* RailConnection::reserve(std::size_t capacity) {
  building_ = rail_->take_buffer(capacity);
  return building_->body.get();
}

void RailConnection::transmit(const FrameHeader& header, std::size_t size,
                              const Pieces& /*payload*/) {
  std::unique_ptr<Rail::SendBuffer> buffer = std::move(building_);
  // The endpoint is about to be closed by force. The link's first lane tells the peer instead.
  if (closing_ || failure() || header.type == FrameType::closed) return;
  buffer->header = header;
  buffer->connection = this;
  buffer->on_done = [](ucp::Completion& completion, ucp::Status status) {
    std::unique_ptr<Rail::SendBuffer> sent(static_cast<Rail::SendBuffer*>(&completion));
    RailConnection& connection = *sent->connection;
    if (status.failed()) connection.report(status.error());
    connection.rail_->give_back(std::move(sent));
    connection.finished();
  };
  const bool identifies = header.type == FrameType::join && rail_->listens();
  const ucp::Status status =
      endpoint_.send_active(frame_message_id, bytes_of(buffer->header),
                            {Bytes(buffer->body.get(), size), ucp::MemoryType::host},
                            {.protocol = ucp::Protocol::eager, .allow_reply = identifies}, *buffer);
  if (status.pending()) {
    ++unfinished_;
    std::ignore = buffer.release();  // on_done owns it now.
    return;
  }
  if (status.failed()) report(status.error());
  rail_->give_back(std::move(buffer));
}

void RailConnection::release(std::uint64_t lane) {
  rail_->lanes_.erase(lane);
  closing_ = true;
  closer_.connection = this;
  closer_.on_done = [](ucp::Completion& closer, ucp::Status /*status*/) {
    static_cast<Closer&>(closer).connection->finished();
  };
  if (endpoint_.close(ucp::CloseMode::force, closer_).pending()) ++unfinished_;
  if (!may_emulate_puts(rail_->info_.transport)) return;
  // UCX applies emulated puts that have arrived even after the endpoint is closed. Drain the
  // worker, so that they land before their segment is released.
  ++unfinished_;
  rail_->draining_.push_back(this);
}

void RailConnection::finished() {
  if (--unfinished_ == 0 && closing_) wake_closer();
}

}  // namespace farpoint::detail
