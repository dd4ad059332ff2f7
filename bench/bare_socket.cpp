#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "contenders.hpp"

namespace farpoint::tools {
namespace {

constexpr std::string_view failed = "the bare socket failed";

void require(int result) {
  if (result != 0) throw system_error(failed);
}

/// Returns both ends of a TCP connection over loopback.
std::array<Fd, 2> connected_pair() {
  const auto make = [] { return checked_fd(socket(AF_INET, SOCK_STREAM, 0), failed); };
  const Fd listener = make();
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  require(bind(listener.get(), name, size));
  require(listen(listener.get(), 1));
  require(getsockname(listener.get(), name, &size));
  std::array<Fd, 2> ends{make()};
  require(connect(ends[0].get(), name, size));
  ends[1] = checked_fd(accept(listener.get(), nullptr, nullptr), failed);
  const int on = 1;
  for (const Fd& end : ends) {
    require(setsockopt(end.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  }
  return ends;
}

/// Unlike an empty `recv`, `poll` does not contend with the sender for the socket's lock.
bool is_ready(const Fd& socket, short event) {
  pollfd state{.fd = socket.get(), .events = event, .revents = 0};
  return poll(&state, 1, 0) > 0;
}

void move_all(const Fd& socket, short direction, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        direction == POLLOUT
            ? send(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL)
            : recv(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count > 0) {
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    } else if (count < 0 && errno == EAGAIN) {
      while (!is_ready(socket, direction)) {
      }
    } else {
      throw system_error(failed, count == 0 ? ECONNRESET : errno);
    }
  }
}

class BareSocket final : public ForkedContender {
 public:
  explicit BareSocket(const Workload& workload)
      : ForkedContender(Workload::strided(1, workload.bytes())) {
    std::array<Fd, 2> ends = connected_pair();
    start_peer([&](const Channel& parent) {
      socket_ = std::move(ends[1]);
      ends = {};
      serve(parent, "", local(), [&](Operation operation) { answer(parent, operation); });
    });
    socket_ = std::move(ends[0]);
  }

  void connect() override { channel().receive(); }

  Duration run(Operation operation, std::uint64_t iterations) override {
    return timed(iterations, [&] {
      move_all(socket_, POLLOUT, request(operation));
      move_all(socket_, POLLIN, reply(operation));
    });
  }

 private:
  std::span<std::byte> request(Operation operation) {
    return operation == Operation::get ? token_ : local();
  }
  std::span<std::byte> reply(Operation operation) {
    return operation == Operation::get ? local() : token_;
  }

  void answer(const Channel& parent, Operation operation) {
    for (unsigned idle = 1; idle % 1024 != 0 || !parent.ready(); ++idle) {
      if (!is_ready(socket_, POLLIN)) continue;
      move_all(socket_, POLLIN, request(operation));
      move_all(socket_, POLLOUT, reply(operation));
      idle = 0;
    }
  }

  Fd socket_;
  std::array<std::byte, 1> token_{};
};

}  // namespace

std::unique_ptr<ForkedContender> make_bare_socket(const Workload& workload) {
  return std::make_unique<BareSocket>(workload);
}

}  // namespace farpoint::tools
