#include "support/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/text.hpp"

namespace farpoint::test {

void Channel::await(short events, Deadline deadline) const {
  pollfd wanted{socket_.get(), events, 0};
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (poll(&wanted, 1, static_cast<int>(std::clamp<long>(left.count(), 0, 1000))) > 0) return;
    if (left.count() <= 0) throw std::runtime_error("timed out waiting for the other process");
  }
}

void Channel::write(std::string_view bytes, Deadline deadline) {
  while (!bytes.empty()) {
    await(POLLOUT, deadline);
    const ssize_t sent =
        ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      bytes.remove_prefix(sent);
    } else if (errno != EAGAIN && errno != EINTR) {
      throw std::runtime_error("the other process is gone, and cannot be sent a message");
    }
  }
}

bool Channel::read(char* bytes, std::size_t size, Deadline deadline) {
  for (std::size_t done = 0; done < size;) {
    await(POLLIN, deadline);
    const ssize_t got = recv(socket_.get(), bytes + done, size - done, MSG_DONTWAIT);
    if (got > 0) {
      done += got;
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
      return false;
    }
  }
  return true;
}

void Channel::send(std::string_view message, Duration timeout) {
  const std::size_t size = message.size();
  std::string frame(reinterpret_cast<const char*>(&size), sizeof size);
  write(frame.append(message), deadline_after(scaled(timeout)));
}

std::optional<std::string> Channel::next(Duration timeout) {
  const Deadline deadline = deadline_after(scaled(timeout));
  std::size_t size = 0;
  if (!read(reinterpret_cast<char*>(&size), sizeof size, deadline)) return std::nullopt;
  std::string message(size, '\0');
  if (!read(message.data(), size, deadline)) return std::nullopt;
  return message;
}

std::string Channel::receive(Duration timeout) {
  std::optional<std::string> message = next(timeout);
  if (!message) throw std::runtime_error("the other process ended without the awaited message");
  return *std::move(message);
}

void Channel::expect(std::string_view message, Duration timeout) {
  const std::string got = receive(timeout);
  if (got != message)
    throw std::runtime_error("expected " + quote(message) + ", got " + quote(got));
}

bool Channel::ready() const {
  pollfd wanted{socket_.get(), POLLIN, 0};
  return poll(&wanted, 1, 0) > 0;
}

void Channel::wait_closed() {
  while (next()) {
  }
}

void Channel::close() { shutdown(socket_.get(), SHUT_WR); }

}  // namespace farpoint::test
