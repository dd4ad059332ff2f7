#include "transfer/rail/rail.hpp"

#include "base/log.hpp"
#include "ucp/compat/rails.hpp"
#include "ucp/compat/stand_ins.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr unsigned frame_message_id = 1;
constexpr std::size_t max_spare_frames = 16;
// More than the buffers of a socket hold, for a rail that other peers keep busy.
constexpr unsigned max_draining_polls = 4096;
constexpr unsigned descriptors_per_lane = 6;

// Frames are as long as one system call should be. Copying short pieces into one frame costs less
// than a call for every few.
constexpr Channel::Limits tcp_limits{.frame = max_frame_body,
                                     .window = std::size_t{4} << 20U,
                                     .lend = std::size_t{32} << 10U,
                                     .never_copied = std::size_t{128} << 10U};
// These copy into their own packets anyway.
constexpr Channel::Limits packet_limits{.frame = std::size_t{64} << 10U,
                                        .window = std::size_t{1} << 20U};

// A link's last word can be lost behind its data, so its peer is told again when it next speaks.
void disown(ucp::ActiveMessage& message, const FrameHeader& header) {
  const FrameType type = header.type;
  if (type == FrameType::hang_up || type == FrameType::dismiss || type == FrameType::refuse) return;
  struct Word {
    FrameHeader header;
    Control control;
  };
  const auto word = std::make_shared<Word>();
  word->header = {header.epoch, 0, header.lane,
                  from_initiator(type) ? FrameType::dismiss : FrameType::hang_up};
  message
      .reply(frame_message_id, bytes_of(word->header),
             {bytes_of(word->control), ucp::MemoryType::host}, {.protocol = ucp::Protocol::eager})
      .then([word](std::error_code /*outcome*/) {});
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
           std::string(text_of(worker_.address()))};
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
    if (frame && !receiver_(*this, *frame) && stands_alone()) disown(message, frame->header);
  });
  reactor.watch(worker_.event_fd(), *this);
  reactor.add(*this);
  reactor_ = &reactor;
}

void Rail::shut_down(const Error& why) {
  down_ = true;
  for (RailChannel* channel : channels_) channel->broke(why);
}

std::unique_ptr<Rail::Parcel> Rail::take_parcel(std::size_t capacity) {
  if (capacity <= limits_.frame && !spare_frames_.empty()) {
    auto parcel = std::move(spare_frames_.back());
    spare_frames_.pop_back();
    return parcel;
  }
  auto parcel = std::make_unique<Parcel>();
  parcel->capacity = capacity;
  parcel->body = std::make_unique_for_overwrite<std::byte[]>(capacity);  // NOLINT(*-avoid-c-arrays)
  return parcel;
}

void Rail::give_back(std::unique_ptr<Parcel> parcel) {
  if (parcel->capacity == limits_.frame && spare_frames_.size() < max_spare_frames)
    spare_frames_.push_back(std::move(parcel));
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
    // Verbs tell only of completions that come after the arming.
    return worker_.arm() && !poll();
  } catch (const Error& error) {
    // A worker that cannot wake anyone cannot serve.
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
  endpoint_ =
      ucp::Endpoint(rail_->worker_,
                    rail_->stands_alone() ? Bytes(ucp::compat::unpaired_address(address)) : address,
                    {.on_error = [this](std::error_code code) { report(code); }});
  rail_->channels_.insert(this);
}

void RailChannel::report(std::error_code code) {
  if (closing_) return;
  broke(make_error(errc::peer_lost, "the {} connection on {} ended ({})", rail_->info_.transport,
                   rail_->info_.device, code.message()));
}

std::byte* RailChannel::reserve(std::size_t capacity) {
  building_ = rail_->take_parcel(capacity);
  return building_->body.get();
}

void RailChannel::transmit(const FrameHeader& header, std::size_t size) {
  building_->header = header;
  const Bytes body(building_->body.get(), size);
  send(std::move(building_), {body, ucp::MemoryType::host});
}

void RailChannel::lend(const FrameHeader& header, std::span<const Loan> loans) {
  auto parcel = std::make_unique<Rail::Parcel>();
  parcel->header = header;
  for (std::size_t i = 0; i < loans.size(); ++i) {
    parcel->records[i] = loans[i].record;
    parcel->pieces[2 * i] = {&parcel->records[i], sizeof(Record)};
    parcel->pieces[2 * i + 1] = {const_cast<std::byte*>(loans[i].data.data()),
                                 loans[i].data.size()};
  }
  const std::span<const iovec> pieces(parcel->pieces.data(), 2 * loans.size());
  send(std::move(parcel), {pieces, ucp::MemoryType::host});
}

void RailChannel::send(std::unique_ptr<Rail::Parcel> parcel, const ucp::ConstBuffer& body) {
  if (closing_ || failure()) return;
  parcel->channel = this;
  parcel->on_done = [](ucp::Completion& completion, ucp::Status status) {
    std::unique_ptr<Rail::Parcel> sent(static_cast<Rail::Parcel*>(&completion));
    RailChannel& channel = *sent->channel;
    if (status.failed()) channel.report(status.error());
    channel.rail_->give_back(std::move(sent));
    channel.finished();
  };
  const ucp::Status status = endpoint_.send_active(
      frame_message_id, bytes_of(parcel->header), body,
      {.protocol = ucp::Protocol::eager, .allow_reply = rail_->stands_alone()}, *parcel);
  if (status.pending()) {
    ++unfinished_;
    std::ignore = parcel.release();  // on_done owns it now.
    return;
  }
  if (status.failed()) report(status.error());
  rail_->give_back(std::move(parcel));
}

void RailChannel::close() {
  if (std::exchange(closing_, true)) return;
  closer_.channel = this;
  closer_.on_done = [](ucp::Completion& closer, ucp::Status /*status*/) {
    static_cast<Closer&>(closer).channel->finished();
  };
  if (endpoint_.close(ucp::CloseMode::force, closer_).pending()) ++unfinished_;
  if (rail_->domain_.does_rma) return;
  // UCX applies emulated puts that have arrived, closed or not. They must land before their segment
  // is released.
  ++unfinished_;
  rail_->draining_.push_back(this);
}

void RailChannel::finished() {
  if (--unfinished_ == 0 && closing_) wake_owner();
}

}  // namespace farpoint::detail
