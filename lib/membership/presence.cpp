#include "membership/presence.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/format.hpp"

namespace farpoint::detail {
namespace {

constexpr int presence_socket_type = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

// Calls `bind` or `connect` with the address of an incarnation's abstract Unix socket.
int with_unix_address(decltype(&connect) call, const Fd& socket, std::uint64_t incarnation) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const char* end = fmt::format_to(&address.sun_path[1], "farpoint-presence-{:016x}", incarnation);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address)));
}

Liveness probe_local_socket(std::uint64_t incarnation) {
  const Fd client(socket(AF_UNIX, presence_socket_type, 0));
  if (!client) return Liveness::unknown;
  if (with_unix_address(connect, client, incarnation) == 0) return Liveness::alive;
  return errno == ECONNREFUSED ? Liveness::dead : Liveness::unknown;
}

}  // namespace

OwnPresence::OwnPresence(const NodeInfo& self)
    : presence_{.incarnation = self.peer.incarnation,
                .place = self.place,
                .pid = self.peer.pid,
                .start_time = own_start_time(),
                .born = static_cast<std::uint64_t>(Clock::now().time_since_epoch().count()),
                .addresses = self.addresses} {
  constexpr std::string_view what = "cannot open this node's presence socket";
  socket_ = checked_fd(socket(AF_UNIX, presence_socket_type, 0), what);
  if (with_unix_address(bind, socket_, presence_.incarnation) != 0) throw system_error(what);
  shutdown(socket_.get(), SHUT_RD);
}

Presence OwnPresence::get() const {
  const std::scoped_lock lock(mutex_);
  return presence_;
}

void OwnPresence::set_addresses(std::vector<NodeAddress> addresses) {
  const std::scoped_lock lock(mutex_);
  presence_.addresses = std::move(addresses);
}

void OwnPresence::close() {
  const std::scoped_lock lock(mutex_);
  socket_ = Fd();
}

// Either sign of death is enough: a dying process closes its socket late, and a process may outlive
// its node.
Liveness probe_on_this_host(const Presence& node, const Place& here) {
  if (here.boot_id.empty() || node.place.boot_id != here.boot_id) return Liveness::unknown;
  Liveness process = Liveness::unknown;
  if (here.pid_namespace != 0 && node.place.pid_namespace == here.pid_namespace) {
    process = probe_process(node.pid, node.start_time);
  }
  if (process == Liveness::dead || here.network_namespace == 0 ||
      node.place.network_namespace != here.network_namespace) {
    return process;
  }
  const Liveness socket = probe_local_socket(node.incarnation);
  return socket == Liveness::unknown ? process : socket;
}

}  // namespace farpoint::detail
