#include "measure/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <climits>
#include <cstring>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::tools {
namespace {

constexpr std::uint32_t longest_message = 16U << 20U;
constexpr Duration longest_exit = std::chrono::seconds(5);

}  // namespace

void Channel::send(std::string_view message, errc failure) const {
  const auto size = static_cast<std::uint32_t>(message.size());
  std::string packet(reinterpret_cast<const char*>(&size), sizeof size);
  packet += static_cast<char>(failure);
  packet += message;
  // If the peer has gone, the next `receive` reports that, or the error that the peer sent.
  ::send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
}

std::string Channel::read(std::size_t size) const {
  std::string bytes(size, '\0');
  for (std::size_t done = 0; done < size;) {
    await();
    const ssize_t count = recv(socket_.get(), &bytes[done], size - done, 0);
    if (count <= 0) throw Error(errc::peer_lost, "the peer process has died");
    done += static_cast<std::size_t>(count);
  }
  return bytes;
}

std::string Channel::receive() const {
  std::uint32_t size = 0;
  const std::string head = read(sizeof size + 1);
  std::memcpy(&size, head.data(), sizeof size);
  if (size > longest_message) throw Error(errc::incompatible_peer, "the peer is no farpoint perf");
  std::string message = read(size);
  if (head.back() != 0) throw Error(static_cast<errc>(head.back()), message);
  return message;
}

bool Channel::poll_for(short events, Duration timeout) const {
  const auto milliseconds = std::chrono::duration_cast<std::chrono::milliseconds>(timeout).count();
  pollfd state{.fd = socket_.get(), .events = events, .revents = 0};
  int count = 0;
  do {
    count = poll(&state, 1, milliseconds > INT_MAX ? -1 : static_cast<int>(milliseconds));
  } while (count < 0 && errno == EINTR);
  return count != 0;
}

bool Channel::ready(Duration timeout) const { return poll_for(POLLIN, timeout); }

void Channel::await() const {
  if (!ready(timeout_))
    throw make_error(errc::timed_out, "the peer has not answered for {}",
                     format_duration(timeout_));
}

bool Channel::gone() const { return poll_for(POLLRDHUP, {}); }

bool Channel::failed() const {
  std::array<char, sizeof(std::uint32_t) + 1> head{};
  recv(socket_.get(), head.data(), head.size(), MSG_PEEK | MSG_DONTWAIT);
  return head.back() != 0;
}

std::optional<std::uint32_t> Channel::next_size() const {
  std::uint32_t size = 0;
  if (recv(socket_.get(), &size, sizeof size, MSG_PEEK | MSG_DONTWAIT) != sizeof size) return {};
  return size;
}

void Channel::hang_up() const {
  shutdown(socket_.get(), SHUT_WR);
  const Deadline end = deadline_after(longest_exit);
  char unread = 0;
  while (Clock::now() < end && ready(longest_exit) && recv(socket_.get(), &unread, 1, 0) > 0) {
  }
}

}  // namespace farpoint::tools
