#include "transfer/shm/ring_connection.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "transfer/memory/streaming_copy.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// The window fits in the ring. The reader's cache holds the ring's lines from the last lap, and
// taking each back can be several times slower than the copy, so long blocks go through memory.
constexpr Connection::Limits ring_limits{.frame = (std::size_t{64} << 10U) + 1024,
                                         .window = std::size_t{256} << 10U,
                                         .stream_from = shortest_streamed_block};

using RingPair = std::array<Ring, 2>;

// A msghdr with room for a few bytes and one descriptor.
struct SocketMessage {
  explicit SocketMessage(std::size_t size) : data{bytes.data(), size} {
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }

  std::array<char, 64> bytes{};
  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

void send_descriptor(const Fd& socket, const Fd& file) {
  SocketMessage passed(1);
  cmsghdr* const header = CMSG_FIRSTHDR(&passed.message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof(int));
  const int fd = file.get();
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  if (sendmsg(socket.get(), &passed.message, MSG_NOSIGNAL) == 1) return;
  if (errno == EPIPE || errno == ECONNRESET) throw Error(errc::peer_lost, "its process has ended");
  throw system_error("cannot pass shared memory to a peer");
}

}  // namespace

RingConnection::RingConnection(Reactor& reactor, Fd socket, Rings rings, const Arena& arena,
                               Labels labels)
    : Connection(reactor, ring_limits, std::move(labels)),
      reactor_(reactor),
      socket_(std::move(socket)),
      arena_(arena) {
  if (rings == Rings::make) {
    const Fd file = make_shared_file("farpoint-link", sizeof(RingPair));
    send_descriptor(socket_, file);
    attach(file, rings);
  }
  reactor.watch(socket_.get(), *this);
  reactor.add(*this);
  // The other side's rings are about to come.
  reactor.expect_descriptors();
}

void RingConnection::attach(const Fd& file, Rings rings) {
  if (lseek(file.get(), 0, SEEK_END) != sizeof(RingPair)) {
    throw Error(errc::incompatible_peer, "its rings have another size");
  }
  rings_ = Mapping(file, 0, sizeof(RingPair), PROT_READ | PROT_WRITE, "cannot map a link's rings");
  auto& pair = *reinterpret_cast<RingPair*>(rings_.bytes().data());
  const std::size_t mine = rings == Rings::make ? 0 : 1;
  writer_.emplace(pair[mine]);
  reader_.emplace(pair[1 - mine]);
}

void RingConnection::share_memory() { send_descriptor(socket_, arena_.file()); }

Fd RingConnection::take_shared_memory() {
  // The descriptor was sent before the frame that asks for it, perhaps behind some wake-ups.
  for (int i = 0; i < 1024 && !passed_ && !not_passed_ && read_socket(); ++i) {
  }
  if (const auto why = std::exchange(not_passed_, std::nullopt); why && !passed_) throw Error(*why);
  if (!passed_) throw socket_failure_.value_or(Error(errc::peer_lost, "it sent no shared memory"));
  return std::exchange(passed_, {});
}

void RingConnection::shut_down() {
  if (!socket_) return;
  reactor_.unwatch(socket_.get());
  reactor_.remove(*this);
  // A child that has not called `exec` yet may hold the socket too.
  shutdown(socket_.get(), SHUT_RDWR);
  socket_ = {};
  passed_ = {};
  writer_.reset();
  reader_.reset();
  rings_ = {};
}

std::byte* RingConnection::reserve(std::size_t capacity) {
  const std::size_t size = sizeof(FrameHeader) + capacity;
  reserved_ = writer_ && backlog_.empty() ? writer_->reserve(size) : nullptr;
  if (reserved_ != nullptr) return reserved_ + sizeof(FrameHeader);
  unqueued_.bytes = std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-avoid-c-arrays)
  return unqueued_.bytes.get() + sizeof(FrameHeader);
}

void RingConnection::transmit(const FrameHeader& header, std::size_t size,
                              const Pieces& /*payload*/) {
  std::memcpy(reserved_ != nullptr ? reserved_ : unqueued_.bytes.get(), &header, sizeof header);
  if (size >= ring_limits.stream_from) finish_streaming();
  if (reserved_ != nullptr) {
    writer_->publish(sizeof header + size);
  } else {
    unqueued_.size = sizeof header + size;
    backlog_.push_back(std::move(unqueued_));
  }
  if (is_work(header.type) && reactor_.now() - delivered_at_ < prompt_answer) answered_ = true;
  wake_peer();
}

void RingConnection::expect_answer() {
  answer_likely_ = std::exchange(answered_, false);
  delivered_at_ = reactor_.now();
}

void RingConnection::wake_peer() {
  if (writer_ && writer_->must_wake_reader()) ::send(socket_.get(), "", 1, MSG_NOSIGNAL);
}

bool RingConnection::drain_backlog() {
  bool moved = false;
  while (!backlog_.empty()) {
    const Queued& frame = backlog_.front();
    std::byte* const place = writer_->reserve(frame.size);
    if (place == nullptr) break;
    std::memcpy(place, frame.bytes.get(), frame.size);
    writer_->publish(frame.size);
    backlog_.pop_front();
    moved = true;
  }
  wake_peer();
  return moved;
}

bool RingConnection::read_frames(unsigned most) {
  unsigned count = 0;
  for (; count < most && !reader_->empty(); ++count) {
    const std::optional<Bytes> entry = reader_->front();
    if (entry && entry->empty()) continue;
    const std::size_t head = entry ? std::min(entry->size(), sizeof(FrameHeader)) : 0;
    const auto frame = entry ? parse_frame(entry->first(head), entry->subspan(head)) : std::nullopt;
    if (!frame) {
      fail(Error(errc::incompatible_peer, "it wrote a malformed frame"));
      return false;
    }
    deliver(*frame);
    reader_->pop(*entry);
    // Even a look at the next entry would keep an answer waiting for a cache miss. A long frame is
    // acknowledged before the next is read, or else the two sides would take turns to copy.
    const bool pause =
        std::exchange(answer_likely_, false) || entry->size() > ring_limits.frame / 2;
    if (pause && !socket_failure_) return true;
  }
  return count != 0;
}

/// Returns whether it has read anything.
bool RingConnection::read_socket() {
  SocketMessage passed(sizeof passed.bytes);
  const ssize_t size = recvmsg(socket_.get(), &passed.message, MSG_CMSG_CLOEXEC);
  if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
    socket_failure_ = Error(errc::peer_lost, "its process has ended, or has closed the link");
  if (size <= 0) return false;
  if (const cmsghdr* const header = CMSG_FIRSTHDR(&passed.message)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    passed_ = Fd(fd);
  } else if ((passed.message.msg_flags & MSG_CTRUNC) != 0) {
    // Once the rings are there, this concerns only the link that was to get the descriptor.
    (writer_ ? not_passed_ : socket_failure_) =
        system_error("cannot take a peer's shared memory", EMFILE);
  }
  return true;
}

void RingConnection::readable() {
  read_socket();
  try {
    if (passed_ && !writer_) attach(std::exchange(passed_, {}), Rings::await);
  } catch (const Error& error) {
    socket_failure_ = error;
  }
  if (!socket_failure_) return;
  reactor_.unwatch(socket_.get());
  // Frames that the peer wrote before it ended are still delivered.
  if (reader_) read_frames(Ring::capacity / Ring::line);
  fail(*socket_failure_);
}

bool RingConnection::poll() {
  if (!reader_ || failure()) return false;
  const bool sent = !backlog_.empty() && drain_backlog();
  // Read a few frames at a time, so that one busy link does not starve the rest.
  return read_frames(8) || sent;
}

bool RingConnection::arm() {
  if (!reader_ || failure()) return true;
  // The reader does not signal when it has made room, so the service thread wakes up to check.
  if (!backlog_.empty()) reactor_.set_timer(*alarm_, reactor_.now() + 1ms);
  reader_->set_asleep(true);
  return reader_->empty();
}

void RingConnection::disarm() {
  if (reader_) reader_->set_asleep(false);
}

}  // namespace farpoint::detail
