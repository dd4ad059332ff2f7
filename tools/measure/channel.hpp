#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/system.hpp"
#include "farpoint/base/time.hpp"

namespace farpoint::tools {

/// Carries control messages between the two processes of a measurement, over a stream socket. Each
/// message is a 32-bit length, one byte with an `errc` or 0, and the text.
class Channel {
 public:
  Channel() = default;
  Channel(Fd socket, Duration timeout) : socket_(std::move(socket)), timeout_(timeout) {}

  void send(std::string_view message, errc failure = {}) const;
  /// Throws the error that the peer sent, or `peer_lost` if the peer has gone.
  std::string receive() const;
  /// Returns true if a message starts to arrive, or the peer goes, within `timeout`.
  bool ready(Duration timeout = {}) const;
  /// Waits until `ready`, or throws `timed_out`.
  void await() const;
  bool gone() const;
  /// Returns true if the next message has arrived, and is an error.
  bool failed() const;
  /// Returns the length that the next message claims, if that has arrived.
  std::optional<std::uint32_t> next_size() const;
  /// Shuts down this side, and waits a few seconds for the peer to close its side.
  void hang_up() const;
  int descriptor() const { return socket_.get(); }

 private:
  bool poll_for(short events, Duration timeout) const;
  std::string read(std::size_t size) const;

  Fd socket_;
  Duration timeout_{};
};

}  // namespace farpoint::tools
