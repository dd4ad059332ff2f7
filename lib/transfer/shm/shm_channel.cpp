#include "transfer/shm/shm_channel.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>

#include "base/log.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// Frames are small enough to be read while still in a CPU cache, and the window fits in the ring.
constexpr Channel::Limits ring_limits{.frame = (std::size_t{64} << 10U) + 1024,
                                      .window = std::size_t{256} << 10U};

using RingPair = std::array<Ring, 2>;

// The name is in the abstract namespace, so it vanishes with its process.
struct SocketName {
  explicit SocketName(std::uint64_t incarnation) {
    const char* const end =
        fmt::format_to(&address.sun_path[1], "farpoint/link/{:016x}", incarnation);
    size = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size;
};

Fd make_socket(std::string_view what) {
  return checked_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), what);
}

// An abstract socket has no file permissions, so any user could connect to it or bind its name.
bool same_user(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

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

std::unique_ptr<Channel> ShmChannel::connect(Reactor& reactor, std::uint64_t incarnation) {
  constexpr std::string_view what = "cannot open a link";
  Fd socket = make_socket(what);
  const SocketName name(incarnation);
  if (::connect(socket.get(), name.get(), name.size) != 0) {
    if (errno == ECONNREFUSED) throw Error(errc::peer_lost, "its process has ended");
    if (errno == EAGAIN) throw Error(errc::unreachable, "it accepts no links now");
    throw system_error(what);
  }
  if (!same_user(socket)) throw Error(errc::unauthorized, "it belongs to another user");
  const Fd rings = make_shared_file("farpoint-link", sizeof(RingPair));
  send_descriptor(socket, rings);
  auto channel = std::make_unique<ShmChannel>(reactor, std::move(socket), nullptr);
  channel->attach(rings);
  return channel;
}

ShmChannel::ShmChannel(Reactor& reactor, Fd socket, const Arena* arena)
    : Channel(reactor, ring_limits), reactor_(reactor), socket_(std::move(socket)), arena_(arena) {
  reactor.watch(socket_.get(), *this);
  reactor.add(*this);
}

void ShmChannel::attach(const Fd& rings) {
  if (lseek(rings.get(), 0, SEEK_END) != sizeof(RingPair)) {
    throw Error(errc::incompatible_peer, "its rings have another size");
  }
  rings_ = Mapping(rings, 0, sizeof(RingPair), PROT_READ | PROT_WRITE, "cannot map a link's rings");
  auto& pair = *reinterpret_cast<RingPair*>(rings_.bytes().data());
  const std::size_t mine = arena_ == nullptr ? 0 : 1;
  writer_.emplace(pair[mine]);
  reader_.emplace(pair[1 - mine]);
}

Fd ShmChannel::take_shared_memory() {
  if (!passed_) read_socket();
  if (!passed_) throw failure().value_or(Error(errc::peer_lost, "it sent no shared memory"));
  return std::move(passed_);
}

void ShmChannel::close() {
  if (!socket_) return;
  reactor_.unwatch(socket_.get());
  reactor_.remove(*this);
  // A forked child may hold the socket open too.
  shutdown(socket_.get(), SHUT_RDWR);
  socket_ = {};
  writer_.reset();
  reader_.reset();
  rings_ = {};
}

std::byte* ShmChannel::reserve(std::size_t capacity) {
  const std::size_t size = sizeof(FrameHeader) + capacity;
  reserved_ = writer_ && backlog_.empty() ? writer_->reserve(size) : nullptr;
  if (reserved_ != nullptr) return reserved_ + sizeof(FrameHeader);
  backlog_.push_back(
      {std::make_unique_for_overwrite<std::byte[]>(size)});  // NOLINT(*-avoid-c-arrays)
  return backlog_.back().bytes.get() + sizeof(FrameHeader);
}

void ShmChannel::transmit(const FrameHeader& header, std::size_t size) {
  std::memcpy(reserved_ != nullptr ? reserved_ : backlog_.back().bytes.get(), &header,
              sizeof header);
  if (reserved_ != nullptr) {
    writer_->publish(sizeof header + size);
  } else {
    backlog_.back().size = sizeof header + size;
  }
  wake_peer();
}

void ShmChannel::wake_peer() {
  if (writer_ && writer_->must_wake_reader()) ::send(socket_.get(), "", 1, MSG_NOSIGNAL);
}

bool ShmChannel::drain_backlog() {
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

bool ShmChannel::read_frames(unsigned most) {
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
    on_frame(*frame);
    reader_->pop(*entry);
  }
  return count != 0;
}

void ShmChannel::read_socket() {
  SocketMessage passed(sizeof passed.bytes);
  const ssize_t size = recvmsg(socket_.get(), &passed.message, MSG_CMSG_CLOEXEC);
  if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) {
    reactor_.unwatch(socket_.get());
    fail(Error(errc::peer_lost, "its process has ended, or has closed the link"));
  }
  if (size <= 0) return;
  if (const cmsghdr* const header = CMSG_FIRSTHDR(&passed.message)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    passed_ = Fd(fd);
  } else if ((passed.message.msg_flags & MSG_CTRUNC) != 0) {
    fail(system_error("cannot take a peer's shared memory", EMFILE));
  }
}

void ShmChannel::readable() {
  read_socket();
  if (arena_ != nullptr && passed_ && !writer_) {
    try {
      attach(std::exchange(passed_, {}));
      send_descriptor(socket_, arena_->file());
    } catch (const Error& error) {
      fail(error);
    }
  }
  // Frames that the peer wrote before it ended are still delivered.
  if (failure() && reader_) read_frames(Ring::capacity / Ring::line);
}

bool ShmChannel::poll() {
  if (!reader_ || failure()) return false;
  const bool sent = !backlog_.empty() && drain_backlog();
  // Read a few frames at a time, so that one busy link does not starve the rest.
  return read_frames(8) || sent;
}

bool ShmChannel::arm() {
  if (!reader_ || failure()) return true;
  // The reader does not signal when it has made room, so the service thread wakes up to check.
  if (!backlog_.empty()) reactor_.set_timer(*alarm_, reactor_.now() + 1ms);
  reader_->set_asleep(true);
  return reader_->empty();
}

void ShmChannel::disarm() {
  if (reader_) reader_->set_asleep(false);
}

ShmListener::ShmListener(Reactor& reactor, std::uint64_t incarnation,
                         std::function<void(Fd)> accepted)
    : reactor_(reactor),
      accepted_(std::move(accepted)),
      socket_(make_socket("cannot listen for links")) {
  const SocketName name(incarnation);
  if (bind(socket_.get(), name.get(), name.size) != 0 || listen(socket_.get(), SOMAXCONN) != 0) {
    throw system_error("cannot listen for links");
  }
  reactor.watch(socket_.get(), *this);
}

void ShmListener::run() {
  try {
    for (int i = 0; i < 64; ++i) {
      Fd socket(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!socket && (errno == EAGAIN || errno == ECONNABORTED)) return;
      if (!socket) throw system_error("cannot accept a link");
      warned_ = false;
      if (same_user(socket)) accepted_(std::move(socket));
    }
  } catch (const Error& error) {
    if (!std::exchange(warned_, true)) log::warn("{}", error.what());
    // The socket stays readable, and would keep the service thread spinning.
    reactor_.unwatch(socket_.get());
    reactor_.set_timer(*this, reactor_.now() + 100ms);
  }
}

void ShmListener::on_timer(Deadline now) {
  try {
    reactor_.watch(socket_.get(), *this);
  } catch (const Error&) {
    reactor_.set_timer(*this, now + 100ms);
  }
}

}  // namespace farpoint::detail
