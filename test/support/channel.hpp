// Messages of any bytes and size between a test and its peer; see peer.hpp.
#pragma once

#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "base/fork.hpp"
#include "base/system.hpp"
#include "support/util.hpp"

namespace farpoint::test {

/// A call throws when its timeout passes or the other side is gone.
class Channel {
 public:
  /// A role may fork, and its child goes on talking here.
  explicit Channel(Fd socket) : socket_(std::move(socket)) { keep_in_child(socket_.get()); }

  void send(std::string_view message, Duration timeout = default_timeout);
  std::string receive(Duration timeout = default_timeout);
  /// Nothing once the other side has closed or died.
  std::optional<std::string> next(Duration timeout = Duration::max());
  /// Receives a message, and throws unless it is this one.
  void expect(std::string_view message, Duration timeout = default_timeout);
  /// Whether `next` would return without waiting.
  bool ready() const;
  /// Discards messages until the other side closes or dies.
  void wait_closed();
  /// Ends this side's sending.
  void close();

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void send_value(const T& value) {
    send({reinterpret_cast<const char*>(&value), sizeof value});
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  T receive_value(Duration timeout = default_timeout) {
    const std::string bytes = receive(timeout);
    if (bytes.size() != sizeof(T)) throw std::runtime_error("not the expected value: " + bytes);
    T value{};
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

 private:
  void await(short events, Deadline deadline) const;
  void write(std::string_view bytes, Deadline deadline);
  bool read(char* bytes, std::size_t size, Deadline deadline);

  Fd socket_;
};

}  // namespace farpoint::test
