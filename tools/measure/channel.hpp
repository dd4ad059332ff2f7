#pragma once

#include <string>
#include <string_view>

#include "base/system.hpp"
#include "farpoint/base/time.hpp"

namespace farpoint::tools {

/// Short messages between a measurement's two processes, apart from what is being measured.
///
/// On the stream socket each is a 32-bit length, a byte with an `errc` or 0, and the text.
class Channel {
 public:
  Channel() = default;
  Channel(Fd socket, Duration patience) : socket_(std::move(socket)), patience_(patience) {}

  void send(std::string_view message, errc failure = {}) const;
  /// Throws the other side's failure, or `peer_lost` when that side is gone.
  std::string receive() const;
  /// Whether a message has begun to arrive, or the other side has gone, within `timeout`.
  bool ready(Duration timeout = {}) const;
  bool gone() const;
  /// Tells the other side that this one is gone, and waits for a while until that one is.
  void hang_up() const;
  int descriptor() const { return socket_.get(); }

 private:
  bool happens(short events, Duration timeout) const;
  std::string read(std::size_t size) const;

  Fd socket_;
  Duration patience_{};
};

}  // namespace farpoint::tools
