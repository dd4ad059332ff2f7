#include "transfer/socket/listener.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "transfer/socket/unix_socket.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// The handshakes that have begun get their turn between two batches.
constexpr int accept_batch = 8;
// A connection may keep its place for this long against newer ones. One that has greeted also gets
// two round trips.
constexpr Duration grace = 30ms;
constexpr Duration longest_round_trip = 200ms;

/// Strangers get an eighth of the process's descriptors, so that they leave it the rest.
std::size_t max_strangers() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 8, accept_batch, 1024);
}

/// Each stranger of every node in the process holds a copy of this.
const std::shared_ptr<const void>& all_strangers() {
  static const auto& shared = *new std::shared_ptr<const void>(std::make_shared<char>());
  return shared;
}

}  // namespace

void Listener::add(int socket) {
  if (!paused_) identity_.reactor.watch(socket, *this);
  sockets_.push_back(socket);
}

void Listener::remove(int socket) {
  identity_.reactor.unwatch(socket);
  // A child that has not called `exec` yet may hold the socket too, and would keep the port.
  shutdown(socket, SHUT_RDWR);
  std::erase(sockets_, socket);
}

void Listener::close() {
  while (!sockets_.empty()) remove(sockets_.back());
  for (const Stranger& stranger : std::exchange(strangers_, {})) stranger.handshake->abandon();
}

void Listener::run() {
  if (paused_) return;
  try {
    for (const int socket : sockets_) {
      for (int i = 0; i < accept_batch && accept_one(socket); ++i) {
      }
    }
  } catch (const Error& error) {
    log_once_(LogLevel::warn, "links have to wait", error.what());
    if (!evict_one()) pause(50ms);
  }
}

bool Listener::accept_one(int socket) {
  if (pollfd waiting{socket, POLLIN, 0}; ::poll(&waiting, 1, 0) != 1) return false;
  if (strangers_.size() >= accept_batch &&
      std::size_t(all_strangers().use_count()) > max_strangers() && !evict_one()) {
    pause(grace / 4);
    return false;
  }
  sockaddr from{};
  socklen_t size = sizeof from;
  Fd accepted(accept4(socket, &from, &size, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!accepted && (errno == EAGAIN || errno == ECONNABORTED)) return false;
  if (!accepted) throw system_error("cannot accept a link");
  if (from.sa_family == AF_UNIX && !same_user(accepted)) return true;

  std::list<Stranger> added(1);
  const auto done = [this, place = added.begin()](Established established) {
    strangers_.erase(place);
    events_.done(std::move(established));
  };
  const auto failed = [this, place = added.begin()](const Error& error) {
    if (error.code() == errc::unauthorized || error.code() == errc::resource_limit)
      log_once_(LogLevel::warn, "turned a dialler away", error.what());
    strangers_.erase(place);
  };
  const Duration round_trip = std::chrono::microseconds(tcp_state(accepted.get()).tcpi_rtt);
  added.front() = {identity_.reactor.now(), std::min(round_trip, longest_round_trip),
                   all_strangers(),
                   Handshake::answer(identity_, std::move(accepted),
                                     {.crosses = events_.crosses, .done = done, .failed = failed})};
  strangers_.splice(strangers_.end(), added);
  return true;
}

bool Listener::evict_one() {
  const auto overdue = std::ranges::find_if(strangers_, [&](const Stranger& stranger) {
    return !stranger.handshake->proved() &&
           identity_.reactor.now() - stranger.accepted >
               grace + (stranger.handshake->greeted() ? 2 * stranger.round_trip : 0s);
  });
  if (overdue == strangers_.end()) return false;
  overdue->handshake->abandon();
  strangers_.erase(overdue);
  return true;
}

// A socket with a waiting connection stays readable, and would keep the service thread spinning.
void Listener::pause(Duration time) {
  paused_ = true;
  for (const int socket : sockets_) identity_.reactor.unwatch(socket);
  identity_.reactor.set_timer(*this, identity_.reactor.now() + time);
}

void Listener::on_timer(Deadline /*now*/) {
  try {
    paused_ = false;
    for (const int socket : sockets_) identity_.reactor.watch(socket, *this);
  } catch (const Error&) {
    pause(50ms);
  }
}

}  // namespace farpoint::detail
