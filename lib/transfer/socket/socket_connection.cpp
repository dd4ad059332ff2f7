#include "transfer/socket/socket_connection.hpp"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <climits>

#include "base/network.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// Less than this waits for the end of the current step, so that frames share a system call and fill
// whole segments.
constexpr std::size_t send_at_once = 512 << 10;
// A busy socket gives the others a turn after this much.
constexpr std::size_t turn_bytes = 1 << 20;

}  // namespace

SocketConnection::SocketConnection(Reactor& reactor, BufferPool& pool,
                                   std::unique_ptr<Stream> stream, Labels labels)
    : Connection(reactor, socket_limits, std::move(labels)),
      reactor_(reactor),
      pool_(pool),
      stream_(std::move(stream)),
      output_(pool) {
  reactor.watch(stream_->fd(), *this);
}

void SocketConnection::transmit(const FrameHeader& header, std::size_t size,
                                const Pieces& payload) {
  if (!stream_ || send_failed_ || failure()) return;
  output_.commit(header, size, payload);
  only_acknowledgements_ &= header.type == FrameType::reply && size == 0;
  if (is_work(header.type) && reactor_.now() - delivered_at_ < prompt_answer)
    answers_promptly_ = true;
  if (blocked_) return;
  if (output_.size() >= send_at_once) {
    send();
  } else {
    reactor_.schedule(*this);
  }
}

// If the program answered the last notification at once, the acknowledgement of this one waits for
// the next progress, and so can leave with the answer. A wait that comes to nothing ends the habit.
bool SocketConnection::holds_acknowledgement() {
  if (!answers_promptly_ || !only_acknowledgements_) return false;
  if (delivered_at_ == reactor_.now()) return true;
  answers_promptly_ = reactor_.now() - delivered_at_ < prompt_answer;
  return false;
}

Duration SocketConnection::silence() const {
  const tcp_info info = tcp_state(stream_->fd());
  return std::chrono::milliseconds(std::min(info.tcpi_last_data_recv, info.tcpi_last_ack_recv));
}

bool SocketConnection::all_received() const {
  int queued = 0;
  return stream_ && output_.size() == 0 && ioctl(stream_->fd(), SIOCOUTQ, &queued) == 0 &&
         queued == 0;
}

void SocketConnection::run() {
  if (stream_ && !failure() && (stream_->buffered() || location_ == Location::given)) receive();
  if (output_.size() != 0 && !blocked_) holds_acknowledgement() ? reactor_.postpone(*this) : send();
  Connection::run();
}

void SocketConnection::send() {
  bool drained = true;
  try {
    const std::size_t size = output_.size();
    drained = output_.send(*stream_);
    // The peer takes about a nanosecond for each byte, and sleeping meanwhile would cost more.
    if (size >= read_ahead)
      reactor_.spin().expect_event(Clock::now() + std::min<Duration>(size * 1ns, 1ms));
  } catch (const Error& error) {
    output_.discard();
    send_failed_ = true;
    if (error.code() != errc::peer_lost) fail(error);
  }
  only_acknowledgements_ = true;
  reactor_.socket_active(stream_->fd(), *this);
  if (std::exchange(blocked_, !drained) == !drained) return;
  update_watch();
  if (drained) wake_owners();
}

bool SocketConnection::poll() {
  if (locating() && !blocked_) return false;
  // Between frames one read both asks and answers. Within one, each try would build a long list.
  pollfd state{stream_->fd(), static_cast<short>(blocked_ ? POLLIN | POLLOUT : POLLIN), 0};
  if ((blocked_ || input_) && ::poll(&state, 1, 0) != 1) return false;
  readable();
  return true;
}

void SocketConnection::readable() {
  if (blocked_ && !failure()) send();
  if (!failure()) receive();
  if (failure()) reactor_.unwatch(stream_->fd());
}

void SocketConnection::receive() {
  if (locating()) return;
  if (!input_) input_ = pool_.take();
  try {
    if (location_ == Location::given) parse();
    for (std::size_t total = 0; total < turn_bytes && !failure() && !locating();) {
      const auto [size, more] = read();
      if (size != 0) reactor_.socket_active(stream_->fd(), *this);
      total += size;
      if (!more && !stream_->buffered()) break;
    }
    if (stream_->buffered() && !locating()) reactor_.postpone(*this);
  } catch (const Error& error) {
    fail(error);
  }
  if (input_->size == 0) pool_.give_back(std::move(input_));
}

StreamHeader SocketConnection::header_at(std::size_t offset) const {
  StreamHeader header;
  std::memcpy(&header, &input_->bytes[offset], sizeof header);
  if (header.body > limits().frame || header.payload > limits().payload)
    throw Error(errc::incompatible_peer, "it sent a frame that is too long");
  return header;
}

Frame SocketConnection::frame_at(std::size_t offset) const {
  const StreamHeader header = header_at(offset);
  return {header.frame, {&input_->bytes[offset + sizeof header], header.body}, header.payload};
}

std::pair<std::size_t, bool> SocketConnection::read() {
  std::size_t& filled = input_->size;
  Pieces& pieces = pool_.scratch;
  pieces.clear();
  std::size_t next = next_target_;
  for (; next < targets_.size() && pieces.size() < IOV_MAX - 1; ++next) {
    if (targets_[next].iov_base == nullptr) break;
    pieces.push_back(targets_[next]);
  }
  if (next == targets_.size()) {
    const std::size_t end = filled < sizeof(StreamHeader) ? filled : header_at(0).extent();
    pieces.push_back({&input_->bytes[filled], end - filled + read_ahead});
  } else if (pieces.empty()) {
    // These bytes are thrown away, so they go behind the body and are not counted into the buffer.
    pieces.push_back(
        {&input_->bytes[filled], std::min(targets_[next].iov_len, FrameBuffer::capacity - filled)});
  }
  std::size_t wanted = 0;
  for (const iovec& piece : pieces) wanted += piece.iov_len;
  const std::size_t size = stream_->receive(pieces);

  if (scattering()) {
    const std::size_t beyond = skip_pieces(targets_, next_target_, size);
    if (scattering()) return {size, size == wanted};
    deliver(frame_at(0));
    std::memmove(input_->bytes.get(), &input_->bytes[filled], beyond);
    filled = beyond;
  } else {
    filled += size;
  }
  parse();
  return {size, size == wanted};
}

void SocketConnection::parse() {
  std::size_t& filled = input_->size;
  std::size_t start = 0;
  while (filled - start >= sizeof(StreamHeader) && !failure()) {
    const Frame frame = frame_at(start);
    std::size_t end = start + header_at(start).extent();
    if (end > filled) break;
    if (frame.payload != 0) {
      if (std::exchange(location_, Location::not_asked) != Location::given &&
          !locate_payload(frame, targets_)) {
        location_ = Location::asked;
        update_watch();
        break;
      }
      next_target_ = 0;
      // The start of the payload has been read ahead.
      std::size_t taken = end;
      while (taken < filled && scattering()) {
        const iovec& target = targets_[next_target_];
        const std::size_t size = std::min(target.iov_len, filled - taken);
        if (target.iov_base != nullptr) std::memcpy(target.iov_base, &input_->bytes[taken], size);
        skip_pieces(targets_, next_target_, size);
        taken += size;
      }
      if (scattering()) {
        filled = end;
        break;
      }
      end = taken;
    }
    deliver(frame);
    start = end;
  }
  filled -= start;
  if (start != 0) std::memmove(input_->bytes.get(), &input_->bytes[start], filled);
}

void SocketConnection::payload_located(Pieces pieces) {
  if (!stream_ || failure()) return;
  targets_ = std::move(pieces);
  next_target_ = 0;
  location_ = Location::given;
  update_watch();
  reactor_.schedule(*this);
}

void SocketConnection::stop_receiving_into(Bytes bytes) {
  for (iovec& target : targets_) {
    const auto offset = reinterpret_cast<std::uintptr_t>(target.iov_base) -
                        reinterpret_cast<std::uintptr_t>(bytes.data());
    if (offset < bytes.size()) target.iov_base = nullptr;
  }
}

void SocketConnection::release(std::uint64_t lane) {
  failure() ? output_.discard() : output_.copy_payloads();
  if (!scattering() || header_at(0).frame.lane != lane) return;
  for (iovec& target : targets_) target.iov_base = nullptr;
}

void SocketConnection::shut_down() {
  if (!stream_) return;
  reactor_.unwatch(stream_->fd());
  if (retired() || blocked_) {
    // A reset keeps the kernel from delivering the rest at some much later time.
    set_socket_option(stream_->fd(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
  }
  // A child that has not called `exec` yet may hold the socket too.
  shutdown(stream_->fd(), SHUT_RDWR);
  stream_.reset();
  output_.discard();
}

}  // namespace farpoint::detail
