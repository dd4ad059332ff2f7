#include "transfer/rail/rail.hpp"

#include "base/log.hpp"
#include "ucp/compat/rails.hpp"
#include "ucp/compat/stand_ins.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr unsigned frame_message_id = 1;
constexpr std::size_t max_spare_frames = 16;
// Bounds a drain, since other peers may keep the worker busy. It is enough to empty a socket.
constexpr unsigned max_draining_polls = 4096;
constexpr unsigned descriptors_per_lane = 6;

// A frame is one system call. Copying short blocks into it costs less than making more calls.
constexpr Channel::Limits tcp_limits{.frame = max_frame_body,
                                     .window = std::size_t{4} << 20U,
                                     .zero_copy = std::size_t{32} << 10U,
                                     .always_zero_copy = std::size_t{128} << 10U};
// rc, dc and ud copy an active message into their own packets, so zero-copy would gain nothing.
constexpr Channel::Limits packet_limits{.frame = std::size_t{64} << 10U,
                                        .window = std::size_t{1} << 20U};

// The frame that ends a link can be lost, so it is repeated in reply to any later frame.
void reply_link_ended(ucp::ActiveMessage& message, const FrameHeader& header) {
  const FrameType type = header.type;
  if (type == FrameType::hang_up || type == FrameType::dismiss || type == FrameType::refuse) return;
  struct Reply {
    FrameHeader header;
    Control control;
  };
  const auto reply = std::make_shared<Reply>();
  reply->header = {header.epoch, 0, header.lane,
                   from_initiator(type) ? FrameType::dismiss : FrameType::hang_up};
  message
      .reply(frame_message_id, bytes_of(reply->header),
             {bytes_of(reply->control), ucp::MemoryType::host}, {.protocol = ucp::Protocol::eager})
      .then([reply](std::error_code /*outcome*/) {});
}

}  // namespace

Rail::Rail(RailPlan plan, std::uint32_t id, std::uint32_t generation, std::optional<Gid> gid,
           std::optional<int> pinned)
    : plan_(std::move(plan)),
      gid_(std::move(gid)),
      limits_(plan_.transport == "tcp" ? tcp_limits : packet_limits) {
  require_descriptors(descriptors_per_rail,
                      fmt::format("cannot open the {} rail on {}", plan_.transport, plan_.device));
  const ucp::Context context(context_options(plan_, gid_ ? gid_->index : pinned, ucp::resources()));
  domain_ = {id, generation, does_rma(plan_.transport), context};
  worker_ = ucp::Worker(context, {.thread_mode = ucp::ThreadMode::serialized});
  const ucp::TcpSegments segments =
      plan_.interface.empty() ? ucp::TcpSegments{} : context.tcp_segments();
  info_ = {id,
           generation,
           plan_.transport,
           plan_.device,
           segments.tx,
           segments.rx,
           std::string(text_of(worker_.address())), {}, 0};
}

Rail::~Rail() {
  if (reactor_ == nullptr) return;
  reactor_->unwatch(worker_.event_fd());
  reactor_->remove(*this);
}

void Rail::attach(Reactor& reactor, Receiver receiver) {
  receiver_ = std::move(receiver);
  worker_.on_active_message(frame_message_id, [this](ucp::ActiveMessage& message) {
    proven_ = true;
    const auto frame = parse_frame(message.header(), message.payload());
    if (frame && !receiver_(*this, *frame) && unpaired_endpoints())
      reply_link_ended(message, frame->header);
  });
  reactor.watch(worker_.event_fd(), *this);
  reactor.add(*this);
  reactor_ = &reactor;
}

void Rail::shut_down(const Error& why) {
  down_ = true;
  for (RailChannel* channel : channels_) channel->fail(why);
}

std::unique_ptr<Rail::SendBuffer> Rail::take_buffer(std::size_t capacity) {
  if (capacity <= limits_.frame && !spare_frames_.empty()) {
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
  if (buffer->capacity == limits_.frame && spare_frames_.size() < max_spare_frames)
    spare_frames_.push_back(std::move(buffer));
}

bool Rail::poll() {
  // Progress costs a system call on tcp, which links in shared memory should not pay on every spin.
  if (channels_.empty() && reactor_->now() < next_idle_poll_) return false;
  const ucp::detail::SeparateSockets separate;
  const bool worked = worker_.progress() != 0;
  if (!draining_.empty() && (!worked || ++draining_polls_ > max_draining_polls)) {
    draining_polls_ = 0;
    for (RailChannel* channel : std::exchange(draining_, {})) channel->finished();
  }
  if (worked) return true;
  next_idle_poll_ = reactor_->now() + 200us;
  return false;
}

bool Rail::arm() {
  next_idle_poll_ = {};
  if (!draining_.empty()) return false;
  try {
    // Verbs signal only completions that come after arming, so poll once more.
    return worker_.arm() && !poll();
  } catch (const Error& error) {
    // Without wake-ups, the rail's frames would go unread while the service thread sleeps.
    if (!down_) shut_down(error);
    return channels_.empty();
  }
}

RailChannel::RailChannel(std::shared_ptr<Rail> rail, const RailInfo& remote)
    : Channel(*rail->reactor_, rail->limits_), rail_(std::move(rail)) {
  if (rail_->down_) throw make_error(errc::unreachable, "{} is down", rail_->info_.device);
  require_descriptors(descriptors_per_lane, "cannot open a link");
  const ucp::detail::SeparateSockets separate;
  const Bytes address = bytes_of_text(remote.address);
  endpoint_ = ucp::Endpoint(
      rail_->worker_,
      rail_->unpaired_endpoints() ? Bytes(ucp::compat::unpaired_address(address)) : address,
      {.on_error = [this](std::error_code code) { report(code); }});
  rail_->channels_.insert(this);
}

void RailChannel::report(std::error_code code) {
  if (closing_) return;
  fail(make_error(errc::peer_lost, "the {} connection on {} ended ({})", rail_->info_.transport,
                  rail_->info_.device, code.message()));
}

std::byte* RailChannel::reserve(std::size_t capacity) {
  building_ = rail_->take_buffer(capacity);
  return building_->body.get();
}

void RailChannel::transmit(const FrameHeader& header, std::size_t size) {
  building_->header = header;
  const Bytes body(building_->body.get(), size);
  send(std::move(building_), {body, ucp::MemoryType::host});
}

void RailChannel::send_zero_copy(const FrameHeader& header,
                                 std::span<const ZeroCopyRecord> records) {
  auto buffer = std::make_unique<Rail::SendBuffer>();
  buffer->header = header;
  for (std::size_t i = 0; i < records.size(); ++i) {
    buffer->records[i] = records[i].record;
    buffer->pieces[2 * i] = {&buffer->records[i], sizeof(Record)};
    buffer->pieces[2 * i + 1] = {const_cast<std::byte*>(records[i].data.data()),
                                 records[i].data.size()};
  }
  const std::span<const iovec> pieces(buffer->pieces.data(), 2 * records.size());
  send(std::move(buffer), {pieces, ucp::MemoryType::host});
}

void RailChannel::send(std::unique_ptr<Rail::SendBuffer> buffer, const ucp::ConstBuffer& body) {
  if (closing_ || failure()) return;
  buffer->channel = this;
  buffer->on_done = [](ucp::Completion& completion, ucp::Status status) {
    std::unique_ptr<Rail::SendBuffer> sent(static_cast<Rail::SendBuffer*>(&completion));
    RailChannel& channel = *sent->channel;
    if (status.failed()) channel.report(status.error());
    channel.rail_->give_back(std::move(sent));
    channel.finished();
  };
  const ucp::Status status = endpoint_.send_active(
      frame_message_id, bytes_of(buffer->header), body,
      {.protocol = ucp::Protocol::eager, .allow_reply = rail_->unpaired_endpoints()}, *buffer);
  if (status.pending()) {
    ++unfinished_;
    std::ignore = buffer.release();  // on_done owns it now.
    return;
  }
  if (status.failed()) report(status.error());
  rail_->give_back(std::move(buffer));
}

void RailChannel::close() {
  if (std::exchange(closing_, true)) return;
  closer_.channel = this;
  closer_.on_done = [](ucp::Completion& closer, ucp::Status /*status*/) {
    static_cast<Closer&>(closer).channel->finished();
  };
  if (endpoint_.close(ucp::CloseMode::force, closer_).pending()) ++unfinished_;
  if (rail_->domain_.does_rma) return;
  // UCX applies emulated puts that have arrived even after the endpoint is closed. Drain the
  // worker, so that they land before their segment is released.
  ++unfinished_;
  rail_->draining_.push_back(this);
}

void RailChannel::finished() {
  if (--unfinished_ == 0 && closing_) wake_owner();
}

}  // namespace farpoint::detail
