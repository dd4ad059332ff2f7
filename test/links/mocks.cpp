#include "links/mocks.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "base/network.hpp"
#include "support/network.hpp"

namespace farpoint::test {
namespace {

constexpr std::size_t read_size = 65536;

IpAddress loopback_port(std::uint16_t port) { return resolve("127.0.0.1", port, "a mock").front(); }

Fd new_socket() { return checked_fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"); }

bool polls(int fd, short events, Duration timeout) {
  pollfd wanted{fd, events, 0};
  const timespec limit = to_timespec(timeout);
  return ppoll(&wanted, 1, &limit, nullptr) > 0;
}

void await_socket(int fd, short events) {
  if (!polls(fd, events, scaled(default_timeout))) {
    throw std::runtime_error("the other side neither answers nor closes the connection");
  }
}

}  // namespace

MockSocket::MockSocket(std::uint16_t port) : socket_(new_socket()) {
  const IpAddress address = loopback_port(port);
  if (connect(fd(), address.get(), address.size()) != 0) throw system_error("connect");
}

void MockSocket::send(std::string_view bytes) const {
  while (!bytes.empty()) {
    await_socket(fd(), POLLOUT);
    const ssize_t sent = ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EAGAIN) return;
    if (sent > 0) bytes.remove_prefix(sent);
  }
}

std::string MockSocket::receive(std::size_t size) const {
  std::string bytes(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    await_socket(fd(), POLLIN);
    const ssize_t got = recv(fd(), &bytes[done], size - done, 0);
    if (got <= 0) break;
    done += got;
  }
  bytes.resize(done);
  return bytes;
}

std::string MockSocket::receive_rest() const {
  std::string bytes = receive(read_size);
  if (bytes.size() == read_size) throw std::runtime_error("the other side goes on sending");
  return bytes;
}

bool MockSocket::closed() const { return polls(fd(), POLLRDHUP, Duration::zero()); }

MockListener::MockListener() : port_(free_port()), socket_(new_socket()) {
  const IpAddress address = loopback_port(port_);
  if (bind(socket_.get(), address.get(), address.size()) != 0 || listen(socket_.get(), 16) != 0) {
    throw system_error("listen");
  }
}

std::optional<MockSocket> MockListener::accept(Duration timeout) const {
  if (!polls(socket_.get(), POLLIN, timeout)) return std::nullopt;
  return MockSocket(checked_fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
}

Relay::Relay(std::uint16_t target)
    : target_(target), acceptor_([this](const std::stop_token& stop) { accept_all(stop); }) {}

Relay::~Relay() {
  acceptor_.request_stop();
  acceptor_.join();
  for (const MockSocket& socket : sockets_) shutdown(socket.fd(), SHUT_RDWR);
}

std::string Relay::recorded(Direction direction) const {
  const std::lock_guard lock(mutex_);
  return recorded_.at(direction);
}

bool Relay::saw(std::string_view text) const {
  return recorded(to_listener).find(text) != std::string::npos ||
         recorded(to_dialler).find(text) != std::string::npos;
}

void Relay::flip_after(Direction direction, std::size_t count) {
  const std::lock_guard lock(mutex_);
  flip_at_.at(direction) = recorded_.at(direction).size() + count;
}

void Relay::accept_all(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::optional<MockSocket> accepted = listener_.accept(std::chrono::milliseconds(10));
    // If the target has gone, the dialler sees its connection close.
    if (!accepted || error_of([&] { sockets_.emplace_back(target_); })) continue;
    const MockSocket* listener = &sockets_.back();
    const MockSocket* dialler = &sockets_.emplace_back(*std::move(accepted));
    forwarders_.emplace_back([=, this] { forward(*dialler, *listener, to_listener); });
    forwarders_.emplace_back([=, this] { forward(*listener, *dialler, to_dialler); });
  }
}

void Relay::forward(const MockSocket& from, const MockSocket& to, Direction direction) {
  set_socket_option(to.fd(), IPPROTO_TCP, TCP_NODELAY, 1);
  std::string block(read_size, '\0');
  for (ssize_t got = 0; (got = recv(from.fd(), block.data(), block.size(), 0)) > 0;) {
    {
      const std::lock_guard lock(mutex_);
      std::string& all = recorded_.at(direction);
      const std::size_t start = all.size();
      all.append(block, 0, got);
      if (const auto at = flip_at_.at(direction); at && *at >= start && *at < all.size()) {
        block[*at - start] = static_cast<char>(~block[*at - start]);
      }
    }
    to.send(std::string_view(block).substr(0, got));
  }
  shutdown(to.fd(), SHUT_RDWR);
}

}  // namespace farpoint::test
