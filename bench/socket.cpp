#include "socket.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "base/format.hpp"

namespace farpoint::tools {
namespace {

void require(int result) {
  if (result != 0) throw system_error(socket_failed);
}

void require_tls(bool succeeded) {
  if (succeeded) return;
  const char* const reason = ERR_reason_error_string(ERR_get_error());
  throw make_error(errc::io_error, "the bare TLS socket failed: {}",
                   reason != nullptr ? reason : "the connection broke");
}

/// The key need not be secret, since one process has connected both ends.
unsigned server_key(SSL* /*tls*/, const char* /*identity*/, unsigned char* key, unsigned room) {
  const unsigned size = std::min(room, 32U);
  std::fill_n(key, size, 1);
  return size;
}

unsigned client_key(SSL* tls, const char* /*hint*/, char* identity, unsigned identity_room,
                    unsigned char* key, unsigned room) {
  std::snprintf(identity, identity_room, "bench");
  return server_key(tls, identity, key, room);
}

}  // namespace

std::array<Fd, 2> connected_pair() {
  const auto make = [] { return checked_fd(socket(AF_INET, SOCK_STREAM, 0), socket_failed); };
  const Fd listener = make();
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  require(bind(listener.get(), name, size));
  require(listen(listener.get(), 1));
  require(getsockname(listener.get(), name, &size));
  std::array<Fd, 2> ends{make()};
  require(connect(ends[0].get(), name, size));
  ends[1] = checked_fd(accept(listener.get(), nullptr, nullptr), socket_failed);
  const int on = 1;
  for (const Fd& end : ends) {
    require(setsockopt(end.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  }
  return ends;
}

PolledSocket::PolledSocket(Fd socket) : socket_(std::move(socket)) {
  require(fcntl(socket_.get(), F_SETFL, O_NONBLOCK));
}

void PolledSocket::encrypt(Role role) {
  // OpenSSL writes without MSG_NOSIGNAL.
  std::signal(SIGPIPE, SIG_IGN);
  const Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_method()));
  require_tls(context != nullptr);
  tls_.reset(SSL_new(context.get()));
  SSL* const tls = tls_.get();
  require_tls(tls != nullptr && SSL_set_min_proto_version(tls, TLS1_3_VERSION) == 1 &&
              SSL_set_ciphersuites(tls, "TLS_AES_128_GCM_SHA256") == 1 &&
              SSL_set_num_tickets(tls, 0) == 1 && SSL_set_fd(tls, socket_.get()) == 1);
  // Otherwise OpenSSL reads each record's header and body with separate system calls.
  SSL_set_read_ahead(tls, 1);
  if (role == Role::client) {
    SSL_set_psk_client_callback(tls, client_key);
    SSL_set_connect_state(tls);
  } else {
    SSL_set_psk_server_callback(tls, server_key);
    SSL_set_accept_state(tls);
  }
}

void PolledSocket::send_all(std::span<std::byte> bytes) const { move_all(POLLOUT, bytes); }

void PolledSocket::receive_all(std::span<std::byte> bytes) const { move_all(POLLIN, bytes); }

bool PolledSocket::readable() const { return is_ready(POLLIN); }

/// Unlike an empty `recv`, `poll` does not contend with the sender for the socket's lock.
bool PolledSocket::is_ready(short event) const {
  pollfd state{.fd = socket_.get(), .events = event, .revents = 0};
  return poll(&state, 1, 0) > 0;
}

void PolledSocket::wait_until_ready(short event) const {
  const Deadline end = deadline_after(std::chrono::minutes(1));
  // The clock is read rarely, so that it does not delay the answer.
  for (unsigned polls = 1; !is_ready(event); ++polls) {
    if (polls % 1024 == 0 && Clock::now() > end) throw system_error(socket_failed, ETIMEDOUT);
  }
}

void PolledSocket::move_all(short direction, std::span<std::byte> bytes) const {
  while (!bytes.empty())
    bytes = bytes.subspan(tls_ ? move_encrypted(direction, bytes) : move_plain(direction, bytes));
}

std::size_t PolledSocket::move_plain(short direction, std::span<std::byte> bytes) const {
  const ssize_t count = direction == POLLOUT
                            ? send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)
                            : recv(socket_.get(), bytes.data(), bytes.size(), 0);
  if (count > 0) return static_cast<std::size_t>(count);
  if (count == 0 || errno != EAGAIN)
    throw system_error(socket_failed, count == 0 ? ECONNRESET : errno);
  wait_until_ready(direction);
  return 0;
}

std::size_t PolledSocket::move_encrypted(short direction, std::span<std::byte> bytes) const {
  std::size_t count = 0;
  const int result = direction == POLLOUT
                         ? SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &count)
                         : SSL_read_ex(tls_.get(), bytes.data(), bytes.size(), &count);
  if (result == 1) return count;
  const int error = SSL_get_error(tls_.get(), result);
  require_tls(error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE);
  wait_until_ready(error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT);
  return 0;
}

}  // namespace farpoint::tools
