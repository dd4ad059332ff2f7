#include "perf/control.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/listening.hpp"
#include "base/network.hpp"
#include "command.hpp"
#include "farpoint/node/node.hpp"

namespace farpoint::tools::perf {
namespace {

using namespace std::chrono_literals;

class SocketControl final : public Control {
 public:
  explicit SocketControl(const Channel& channel) : channel_(channel) {}
  /// `hint` is added to the error if the peer goes or stays silent without a single message.
  SocketControl(Channel channel, std::string hint)
      : own_(std::move(channel)), channel_(own_), hint_(std::move(hint)) {
    const int on = 1;
    setsockopt(own_.descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }

  bool ready() const override { return channel_.ready(); }
  bool failed() const override { return channel_.gone() || channel_.failed(); }

 private:
  void send_text(std::string_view message, errc failure) const override {
    channel_.send(message, failure);
  }
  std::string receive_text() const override try {
    channel_.await();
    if (channel_.failed()) hint_.clear();  // A peer that sends an error is one of ours.
    std::string text = channel_.receive();
    hint_.clear();
    return text;
  } catch (const Error& error) {
    throw Error(error.code(), error.what() + hint_);
  }

  Channel own_;
  const Channel& channel_;
  mutable std::string hint_;
};

/// Sends control messages as tagged messages. The tag is an error code, or 0.
class NodeControl final : public Control {
 public:
  NodeControl(Node node, const std::string& peer, Duration timeout)
      : node_(std::move(node)), endpoint_(node_.connect(peer).wait()), timeout_(timeout) {}

  static constexpr TagFilter any{.mask = 0};

  bool ready() const override { return node_.probe(any) || endpoint_.status(); }
  bool failed() const override {
    const std::optional<Message> next = node_.probe(any);
    return (next && next->tag != 0) || endpoint_.status();
  }
  bool by_name() const override { return true; }

 private:
  void send_text(std::string_view message, errc failure) const override {
    // Ignore a failure. As with a socket, the next receive reports that the peer has gone.
    Request<> sent =
        endpoint_.send(static_cast<std::uint64_t>(failure), as_bytes(std::span(message)));
    sent.wait_for(Duration::max());
    (void)sent.status();
  }

  std::string receive_text() const override {
    for (const Deadline end = deadline_after(timeout_); !ready();
         std::this_thread::sleep_for(50us)) {
      if (Clock::now() >= end) {
        throw make_error(errc::timed_out, "the peer has not answered for {}",
                         format_duration(timeout_));
      }
    }
    const std::optional<Message> next = node_.probe(any);
    if (!next) throw Error(errc::peer_lost, "the peer process has died");
    std::string text(next->size, '\0');
    if (node_.recv(any, as_writable_bytes(std::span(text))).wait().sender != endpoint_.peer().name)
      throw make_error(errc::name_taken, "a second client, {}, has come", quote(next->sender));
    if (next->tag != 0) throw Error(static_cast<errc>(next->tag), text);
    return text;
  }

  Node node_;
  Endpoint endpoint_;
  Duration timeout_;
};

/// Calls `find` with a description of its failure and with the family that the user chose.
template <class Find>
std::vector<IpAddress> look_up(const ServerAddress& server, Find find) try {
  return find("cannot look up " + quote(server.host), server.ipv6 ? AF_INET6 : AF_INET);
} catch (const Error& error) {
  throw make_error(error.code(), "{}{}", error.what(), server.ipv6 ? "" : "; IPv6 needs -6");
}

Fd accept_one(const std::vector<Fd>& listeners) {
  std::vector<pollfd> polled;
  for (const Fd& listener : listeners) polled.push_back({listener.get(), POLLIN, 0});
  if (TEMP_FAILURE_RETRY(poll(polled.data(), polled.size(), -1)) < 0)
    throw system_error("cannot wait for a client");
  const auto ready = std::ranges::find_if(polled, &pollfd::revents);
  return checked_fd(accept4(ready->fd, nullptr, nullptr, SOCK_CLOEXEC), "cannot accept a client");
}

}  // namespace

Json Control::receive() const {
  std::string text;
  try {
    if (!failure_) text = receive_text();
  } catch (const Error& error) {
    // The text comes from the peer, so it may contain control characters.
    failure_.emplace(error.code(), without_controls(error.what()));
  }
  if (failure_) throw Error(*failure_);
  Json message = Json::parse(text, nullptr, false);
  if (!message.is_object()) throw Error(errc::incompatible_peer, "the peer is no farpoint perf");
  return message;
}

void Control::fail(const std::exception& why) const {
  send_text(fmt::format("the peer has failed: {}", why.what()), errc::peer_lost);
}

void Control::leave_out_run(const Error& why) const {
  send_text(fmt::format("the peer cannot run it: {}", why.what()), errc::cancelled);
  // Each side sends one such message and reads one, so nothing of this run is left unread.
  try {
    for (;;) receive();
  } catch (const Error&) {
    if (!peer_left_out_run()) throw;
  }
  failure_.reset();
}

std::unique_ptr<Control> control_over(const Channel& channel) {
  return std::make_unique<SocketControl>(channel);
}

std::unique_ptr<Control> await_client(const ServerAddress& server, Duration timeout,
                                      const std::function<void(std::uint16_t)>& listening) {
  const auto addresses = look_up(server, [&](const std::string& what, int family) {
    return listen_addresses(server.host, server.port, what, family);
  });
  const std::vector<Fd> listeners =
      listen_on(addresses, fmt::format("cannot listen on port {}", server.port));
  listening(bound_address(listeners.front().get()).port());
  Channel channel(accept_one(listeners), timeout);
  channel.await();
  // ucx_perftest starts with the number of its API, from 0 to 2. No message of ours is that short.
  if (channel.next_size().value_or(UINT32_MAX) <= 2) {
    throw Error(errc::incompatible_peer,
                "the client is ucx_perftest, which has a protocol of its own; on the client, run "
                "`farpoint perf` with the same arguments, or run ucx_perftest here");
  }
  return std::make_unique<SocketControl>(std::move(channel), "");
}

std::unique_ptr<Control> connect_to_server(const ServerAddress& server, Duration timeout,
                                           Duration retry_for) {
  const auto addresses = look_up(server, [&](const std::string& what, int family) {
    return resolve(server.host, server.port, what, family);
  });
  // An address that stays silent must leave time for the name's other addresses.
  const Duration attempt = std::max<Duration>(retry_for / std::ssize(addresses), 1s);
  const timeval limit{.tv_sec = attempt / 1s, .tv_usec = 0};
  for (const Deadline end = deadline_after(retry_for);; std::this_thread::sleep_for(20ms)) {
    int failure = 0;
    for (const IpAddress& address : addresses) {
      Fd made = checked_fd(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0),
                           "cannot make a socket");
      set_socket_option(made.get(), SOL_SOCKET, SO_SNDTIMEO, limit);
      if (connect(made.get(), address.get(), address.size()) == 0) {
        return std::make_unique<SocketControl>(
            Channel(std::move(made), timeout),
            "; if the server is ucx_perftest, run `farpoint perf` there instead");
      }
      if (failure != ECONNREFUSED) failure = errno == EINPROGRESS ? ETIMEDOUT : errno;
    }
    if (failure == ECONNREFUSED && Clock::now() < end) continue;
    throw make_error(errc::unreachable, "cannot reach {} port {}: {}; run `farpoint perf` there",
                     quote(server.host), server.port, std::generic_category().message(failure));
  }
}

std::unique_ptr<Control> await_client(const NodeOptions& options,
                                      const std::function<void()>& listed) {
  const Node node(options);
  listed();
  const Notification hello = node.next_notification().wait();
  return std::make_unique<NodeControl>(node, hello.sender, *options.timeout);
}

std::unique_ptr<Control> connect_to_server(const NodeOptions& options, const std::string& server) {
  const Node node(options);
  node.connect(server).wait().notify("perf").wait();
  return std::make_unique<NodeControl>(node, server, *options.timeout);
}

}  // namespace farpoint::tools::perf
