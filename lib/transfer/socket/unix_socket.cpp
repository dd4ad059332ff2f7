#include "transfer/socket/unix_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/format.hpp"

namespace farpoint::detail {
namespace {

struct SocketName {
  explicit SocketName(std::uint64_t incarnation) {
    const char* const end =
        fmt::format_to(&address.sun_path[1], "farpoint/link/{:016x}", incarnation);
    size = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size;
};

Fd make_socket(std::string_view what) {
  return checked_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), what);
}

}  // namespace

Fd listen_unix(std::uint64_t incarnation) {
  constexpr std::string_view what = "cannot listen for links";
  Fd socket = make_socket(what);
  const SocketName name(incarnation);
  if (bind(socket.get(), name.get(), name.size) != 0 || listen(socket.get(), SOMAXCONN) != 0)
    throw system_error(what);
  return socket;
}

Fd connect_unix(std::uint64_t incarnation) {
  constexpr std::string_view what = "cannot open a link";
  Fd socket = make_socket(what);
  const SocketName name(incarnation);
  if (connect(socket.get(), name.get(), name.size) != 0) {
    if (errno == ECONNREFUSED) throw Error(errc::peer_lost, "its process has ended");
    if (errno == EAGAIN) throw Error(errc::peer_lost, "it accepts no links now");
    throw system_error(what);
  }
  if (!same_user(socket)) throw Error(errc::unreachable, "it belongs to another user");
  return socket;
}

bool same_user(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

}  // namespace farpoint::detail
