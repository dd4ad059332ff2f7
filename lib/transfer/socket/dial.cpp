#include "transfer/socket/dial.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "transfer/socket/unix_socket.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// Each address has this head start on the next, so the best one wins if it works.
constexpr Duration head_start = 50ms;
// The kernel repeats a lost SYN ever more slowly, so after this long it is better to start again.
constexpr Duration silence_time = 4s;
constexpr Duration look_up_interval = 2ms;

Fd connect_tcp(const IpAddress& address, const std::optional<DialTarget::Binding>& binding) {
  Fd socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket)
    throw errno == EAFNOSUPPORT ? socket_error(errno) : system_error("cannot open a link");
  if (binding) {
    if (!binding->device.empty()) bind_to_device(socket.get(), binding->device);
    set_socket_option(socket.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if (bind(socket.get(), binding->source.get(), binding->source.size()) != 0)
      throw socket_error(errno);
  }
  if (connect(socket.get(), address.get(), address.size()) != 0 && errno != EINPROGRESS)
    throw socket_error(errno);
  return socket;
}

// getaddrinfo blocks and cannot be stopped, so it runs on a thread that nobody waits for.
std::future<std::vector<IpAddress>> look_up(const NodeAddress& address) {
  const auto task = std::make_shared<std::packaged_task<std::vector<IpAddress>()>>(
      [address] { return resolve(address.host, address.port, "cannot be looked up"); });
  auto result = task->get_future();
  start_thread("fp-resolve", [task] { (*task)(); }).detach();
  return result;
}

bool is_refusal(const Error& error) {
  return error.code() == errc::unauthorized || error.code() == errc::incompatible_peer;
}

}  // namespace

std::shared_ptr<Dial> Dial::start(Identity& identity, DialTarget target, Events events) {
  auto dial = std::make_shared<Dial>(identity, std::move(target), std::move(events));
  if (dial->target_.local) dial->attempts_.push_back({.label = "its Unix socket"});
  identity.reactor.schedule(*dial);
  return dial;
}

void Dial::stop() {
  stopped_ = true;
  for (Attempt& attempt : attempts_) {
    if (attempt.handshake) attempt.handshake->abandon();
  }
}

std::string Dial::report() const {
  std::vector<std::string> lines;
  for (const Attempt& attempt : attempts_) {
    const char* const what = attempt.failure           ? attempt.failure->what()
                             : attempt.look_up.valid() ? "no answer from the name service"
                             : !attempt.handshake      ? "not tried yet"
                             : attempt.handshake->connected()
                                 ? "no answer, although its host accepted the connection"
                                 : "no answer";
    lines.push_back(fmt::format("{}: {}", attempt.label, what));
  }
  return lines.empty() ? "it has no address" : join(lines, "; ");
}

void Dial::give_up(const Error& why) {
  const auto self = shared_from_this();
  stop();
  events_.failed(why);
}

void Dial::add_addresses() {
  networked_ = true;
  const auto own = target_.same_network ? std::vector<InterfaceAddress>() : interface_addresses();
  // A peer may listen on more networks than this node was told to use, so those come last.
  const auto is_elsewhere = [&](const NodeAddress& address) {
    const auto parsed = parse_ip_address(address.host, address.port);
    const auto reaches = [&](const InterfaceAddress& each) { return each.on_link(*parsed); };
    const auto used = [&](const InterfaceAddress& each) {
      return reaches(each) && std::ranges::count(identity_.self.addresses, each.interface,
                                                 &NodeAddress::device) != 0;
    };
    return parsed && !address.device.empty() && std::ranges::any_of(own, reaches) &&
           std::ranges::none_of(own, used);
  };
  std::vector<NodeAddress> addresses = target_.addresses;
  std::ranges::stable_partition(addresses, std::not_fn(is_elsewhere));
  for (const NodeAddress& address : addresses) add_address(address, own);
  give_up_at_ = identity_.reactor.now() + silence_time + attempts_.size() * head_start;
}

void Dial::add_address(const NodeAddress& address, const std::vector<InterfaceAddress>& own) {
  Attempt& attempt = attempts_.emplace_back();
  attempt.label = format_host_port(address.host, address.port);
  // The text comes from a peer, and goes into messages.
  if (!parse_host_ports(attempt.label)) attempt.label = quote(attempt.label);
  attempt.address = parse_ip_address(address.host, address.port);
  if (!attempt.address) {
    attempt.look_up = look_up(address);
    return;
  }
  // An advertised address is dialled whatever it is, since a tunnel may end on this host.
  const auto is_own = [&](const InterfaceAddress& each) {
    return std::ranges::equal(each.address.bytes(), attempt.address->bytes());
  };
  if (address.device.empty() || target_.same_network) return;
  if (attempt.address->loopback()) {
    attempt.failure = Error(errc::unreachable,
                            "not tried, since the two nodes share no loopback; check its `listen` "
                            "and `devices`");
  } else if (std::ranges::any_of(own, is_own)) {
    attempt.failure = Error(errc::unreachable, "not tried, since this host has that address too");
  }
}

void Dial::collect_look_ups() {
  for (std::size_t i = 0; i < attempts_.size(); ++i) {
    if (!attempts_[i].look_up.valid()) continue;
    if (attempts_[i].look_up.wait_for(0s) != std::future_status::ready) {
      identity_.reactor.set_timer(*this, identity_.reactor.now() + look_up_interval);
      continue;
    }
    try {
      const std::string name = attempts_[i].label;
      std::size_t next = i;
      for (const IpAddress& found : attempts_[i].look_up.get()) {
        if (next == attempts_.size()) attempts_.emplace_back();
        attempts_[next] = {fmt::format("{} at {}", name, found.host()), found};
        next = attempts_.size();
      }
      give_up_at_ = std::max(give_up_at_, identity_.reactor.now() + silence_time);
    } catch (const Error& error) {
      attempts_[i].failure = Error(errc::unreachable, error.what());
    }
  }
}

void Dial::run() {
  if (stopped_) return;
  const auto self = shared_from_this();
  if (committed_) {
    if (identity_.reactor.now() >= give_up_at_) return fail(errc::timed_out);
    return identity_.reactor.set_timer(*this, give_up_at_);
  }
  const auto failed = [](const Attempt& attempt) { return attempt.failure.has_value(); };
  const Deadline now = identity_.reactor.now();
  try {
    if (!networked_ && std::ranges::all_of(attempts_, failed)) add_addresses();
  } catch (const Error& error) {
    attempts_.push_back({.label = "this node", .failure = error});
    fail(error.code());
    return;
  }
  collect_look_ups();
  for (std::size_t i = 0; i < attempts_.size() && !stopped_; ++i) {
    const Attempt& attempt = attempts_[i];
    if (attempt.handshake || attempt.failure || attempt.look_up.valid()) continue;
    if (now >= next_start_) {
      begin(i);
    } else {
      identity_.reactor.set_timer(*this, next_start_);
    }
  }
  if (stopped_ || !networked_) return;
  const auto looks_up = [](const Attempt& attempt) { return attempt.look_up.valid(); };
  // Whoever holds one of the addresses can refuse, so that counts only once no other may answer.
  const auto refused = std::ranges::find_if(
      attempts_, [](const Attempt& each) { return each.failure && is_refusal(*each.failure); });
  const bool all_failed = std::ranges::all_of(attempts_, failed);
  if (!all_failed && now < give_up_at_) {
    identity_.reactor.set_timer(*this, give_up_at_);
  } else if (refused != attempts_.end()) {
    fail(refused->failure->code());
  } else if (std::ranges::none_of(attempts_, looks_up)) {
    fail(all_failed ? errc::unreachable : errc::timed_out);
  }
}

void Dial::begin(std::size_t index) {
  Attempt& attempt = attempts_[index];
  next_start_ = identity_.reactor.now() + head_start;
  const auto done = [this](Established established) {
    const auto self = shared_from_this();
    stop();
    events_.done(std::move(established));
  };
  try {
    Fd socket = attempt.address ? connect_tcp(*attempt.address, target_.binding)
                                : connect_unix(target_.intent.target);
    attempt.handshake = Handshake::dial(
        identity_, std::move(socket), target_.intent,
        {.proved = [this, index] { commit(index); },
         .done = done,
         .failed = [this, index](const Error& error) { attempt_failed(index, error); }});
  } catch (const Error& error) {
    attempt_failed(index, error);
  }
}

void Dial::commit(std::size_t index) {
  for (std::size_t i = 0; i < attempts_.size(); ++i) {
    if (i != index && attempts_[i].handshake) attempts_[i].handshake->abandon();
  }
  committed_ = true;
  give_up_at_ = identity_.reactor.now() + silence_time;
  identity_.reactor.set_timer(*this, give_up_at_);
}

void Dial::attempt_failed(std::size_t index, const Error& error) {
  attempts_[index].failure = error;
  // The end of a Unix socket is the end of its node, whose ports another process may have by now.
  const bool dead = !attempts_[index].address && error.code() == errc::peer_lost;
  if (committed_ || dead || error.code() == errc::resource_limit) {
    fail(error.code());
    return;
  }
  next_start_ = {};
  identity_.reactor.schedule(*this);
}

}  // namespace farpoint::detail
