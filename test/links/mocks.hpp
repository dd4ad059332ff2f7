// Plain TCP sockets on loopback that stand in for what a node may meet: a client that is not a
// node, a listener of another version, and a network that records or damages bytes.
#pragma once

#include <array>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>

#include "base/system.hpp"
#include "support/util.hpp"

namespace farpoint::test {

/// A call that has to wait for longer than `default_timeout` throws.
class MockSocket {
 public:
  explicit MockSocket(Fd socket) : socket_(std::move(socket)) {}
  /// Connects to that port of 127.0.0.1.
  explicit MockSocket(std::uint16_t port);

  /// Sends the bytes, or as many as the other side takes before it closes the connection.
  void send(std::string_view bytes) const;
  /// Returns fewer bytes only if the other side has closed the connection.
  std::string receive(std::size_t size) const;
  /// Returns all that arrives until the other side closes the connection.
  std::string receive_rest() const;
  /// Whether the other side has closed the connection. It never blocks.
  bool closed() const;
  int fd() const { return socket_.get(); }

  template <class T>
  void send_value(const T& value) const {
    send({reinterpret_cast<const char*>(&value), sizeof value});
  }
  template <class T>
  T receive_value() const {
    const std::string bytes = receive(sizeof(T));
    if (bytes.size() != sizeof(T)) throw std::runtime_error("the connection was closed early");
    T value;
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
    return value;
  }

 private:
  Fd socket_;
};

/// Listens on a free port of 127.0.0.1.
class MockListener {
 public:
  MockListener();

  std::uint16_t port() const { return port_; }
  /// Returns nothing if no client has come within `timeout`.
  std::optional<MockSocket> accept(Duration timeout) const;

 private:
  std::uint16_t port_;
  Fd socket_;
};

/// Forwards the connections that it accepts to another port of 127.0.0.1, and records their bytes.
class Relay {
 public:
  enum Direction : std::size_t { to_listener, to_dialler };

  explicit Relay(std::uint16_t target);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  std::uint16_t port() const { return listener_.port(); }
  std::string recorded(Direction direction) const;
  /// Whether `text` has passed in either direction.
  bool saw(std::string_view text) const;
  /// Inverts one byte: the one that follows the next `count` in that direction.
  void flip_after(Direction direction, std::size_t count);

 private:
  void accept_all(const std::stop_token& stop);
  void forward(const MockSocket& from, const MockSocket& to, Direction direction);

  std::uint16_t target_;
  MockListener listener_;
  mutable std::mutex mutex_;
  std::array<std::string, 2> recorded_;
  std::array<std::optional<std::size_t>, 2> flip_at_;
  std::list<MockSocket> sockets_;
  std::list<std::jthread> forwarders_;
  std::jthread acceptor_;
};

}  // namespace farpoint::test
