#include "membership/greeter.hpp"

#include "base/network.hpp"
#include "transfer/wire/greeting.hpp"

namespace farpoint::test {

Greeter::Greeter(const std::string& listen_at, std::uint64_t incarnation) {
  const auto parsed = parse_host_ports(listen_at);
  if (!parsed) throw std::runtime_error("not an address: " + listen_at);
  const IpAddress address = resolve(parsed->host, parsed->port, listen_at).front();
  listener_ = checked_fd(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0), listen_at);
  set_socket_option(listener_.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(listener_.get(), address.get(), address.size()) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0) {
    throw system_error("cannot listen at " + listen_at);
  }
  thread_ =
      std::jthread([this, incarnation](const std::stop_token& stop) { serve(stop, incarnation); });
}

void Greeter::serve(const std::stop_token& stop, std::uint64_t incarnation) const {
  const std::stop_callback on_stop(stop, [this] { shutdown(listener_.get(), SHUT_RDWR); });
  while (!stop.stop_requested()) {
    const Fd client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    detail::Greeting greeting;
    if (recv(client.get(), &greeting, sizeof greeting, MSG_WAITALL) != sizeof greeting) continue;
    const detail::Challenge answer{.verdict = greeting.target == incarnation
                                                  ? detail::Verdict::proceed
                                                  : detail::Verdict::other_incarnation};
    send(client.get(), &answer, sizeof answer, MSG_NOSIGNAL);
  }
}

}  // namespace farpoint::test
