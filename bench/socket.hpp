#pragma once

// The TCP connections of the bare baselines.

#include <openssl/ssl.h>

#include <array>
#include <span>

#include "base/system.hpp"

namespace farpoint::tools {

inline constexpr std::string_view socket_failed = "the bare socket failed";

/// Returns both ends of a blocking TCP connection over loopback, with `TCP_NODELAY`.
std::array<Fd, 2> connected_pair();

/// One end of a connection. Its calls poll and never sleep, and throw if the connection breaks.
class PolledSocket {
 public:
  enum class Role { client, server };

  explicit PolledSocket(Fd socket);

  /// Sends all later bytes through TLS 1.3. The first exchange makes the handshake.
  void encrypt(Role role);
  void send_all(std::span<std::byte> bytes) const;
  void receive_all(std::span<std::byte> bytes) const;
  bool readable() const;

 private:
  bool is_ready(short event) const;
  void move_all(short direction, std::span<std::byte> bytes) const;
  /// Each returns how many bytes it moved. If that is none, it has waited for the socket.
  std::size_t move_plain(short direction, std::span<std::byte> bytes) const;
  std::size_t move_encrypted(short direction, std::span<std::byte> bytes) const;
  void wait_until_ready(short event) const;

  Fd socket_;
  Owned<SSL, SSL_free> tls_;
};

}  // namespace farpoint::tools
