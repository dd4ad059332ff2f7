#include "ucp/compat/sockets.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <unordered_map>

#include "base/fork.hpp"
#include "ucp/compat/imports.hpp"
#include "ucp/own_calls.hpp"

namespace farpoint::ucp::compat {
namespace {

struct OpenSockets {
  std::unordered_map<int, std::uint64_t> serials;
  std::uint64_t last_serial = 0;
};

// The table is never destroyed, because UCX closes descriptors during exit.
OpenSockets& open_sockets() {
  static OpenSockets& sockets = *new OpenSockets;
  return sockets;
}

std::atomic<std::uint64_t> closed_count = 0;

struct LastRead {
  int fd = -1;
  std::uintptr_t start = 0;
  std::size_t size = 0;
};

thread_local LastRead last_read;

std::uint64_t serial_of(int fd) {
  const std::scoped_lock lock(detail::tables_mutex());
  const auto found = open_sockets().serials.find(fd);
  return found == open_sockets().serials.end() ? 0 : found->second;
}

/// `open(flags)` makes the socket. Those of another library stay as UCX would make them.
template <class Open>
int open_socket(Open open) {
  if (!detail::in_own_call()) return open(0);
  const detail::OwnCall no_fork_meanwhile;
  const int fd = open(SOCK_CLOEXEC);
  if (fd < 0) return fd;
  close_in_child(fd);
  const std::scoped_lock lock(detail::tables_mutex());
  open_sockets().serials[fd] = ++open_sockets().last_serial;
  return fd;
}

int create_socket(int family, int type, int protocol) {
  return open_socket([=](int flags) { return socket(family, type | flags, protocol); });
}

int accept_socket(int listener, sockaddr* address, socklen_t* size) {
  return open_socket([=](int flags) { return accept4(listener, address, size, flags); });
}

int close_descriptor(int fd) {
  if (serial_of(fd) == 0) return close(fd);
  const detail::OwnCall no_fork_meanwhile;
  {
    const std::scoped_lock lock(detail::tables_mutex());
    open_sockets().serials.erase(fd);
  }
  ++closed_count;
  if (last_read.fd == fd) last_read = {};
  keep_in_child(fd);
  return close(fd);
}

ssize_t read_socket(int fd, void* buffer, std::size_t size, int flags) {
  const ssize_t count = recv(fd, buffer, size, flags);
  if (count > 0)
    last_read = {fd, reinterpret_cast<std::uintptr_t>(buffer), static_cast<std::size_t>(count)};
  return count;
}

}  // namespace

bool redirect_socket_calls() {
  // `close` comes first, so that no socket is followed without its end being seen.
  return redirect_import("libucs.so", "close", close_descriptor) &&
         redirect_import("libuct.so", "close", close_descriptor) &&
         redirect_import("libucs.so", "socket", create_socket) &&
         redirect_import("libucs.so", "accept", accept_socket) &&
         redirect_import("libucs.so", "recv", read_socket);
}

SocketId socket_that_delivered(const void* end) {
  const LastRead read = last_read;
  if (reinterpret_cast<std::uintptr_t>(end) - 1 - read.start >= read.size) return {};
  return {read.fd, serial_of(read.fd)};
}

bool is_open(SocketId socket) { return serial_of(socket.fd) == socket.serial; }

std::uint64_t closed_sockets() { return closed_count; }

}  // namespace farpoint::ucp::compat
