#include "transfer/socket/handshake.hpp"

#include <poll.h>

#include "base/format.hpp"
#include "base/network.hpp"
#include "base/text.hpp"
#include "transfer/wire/checksummed_json.hpp"

namespace farpoint::detail {
namespace {

/// How long a listener gives a dialler. A member that is too slow dials again.
constexpr Duration handshake_time = std::chrono::seconds(3);

int socket_option(int socket, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  getsockopt(socket, SOL_SOCKET, name, &value, &size);
  return value;
}

std::string device_of(int socket) {
  const IpAddress own = bound_address(socket);
  if (own.loopback()) return "lo";
  for (const InterfaceAddress& each : interface_addresses()) {
    if (std::ranges::equal(each.address.bytes(), own.bytes())) return each.interface;
  }
  return {};
}

}  // namespace

std::shared_ptr<Handshake> Handshake::dial(Identity& identity, Fd socket, Intent intent,
                                           Events events) {
  auto made =
      std::make_shared<Handshake>(identity, std::move(socket), Role::dialler, std::move(events));
  made->intent_ = std::move(intent);
  identity.reactor.schedule(*made);
  return made;
}

std::shared_ptr<Handshake> Handshake::answer(Identity& identity, Fd socket, Events events) {
  auto made =
      std::make_shared<Handshake>(identity, std::move(socket), Role::listener, std::move(events));
  identity.reactor.set_timer(*made, identity.reactor.now() + handshake_time);
  identity.reactor.schedule(*made);
  return made;
}

Handshake::Handshake(Identity& identity, Fd socket, Role role, Events events)
    : identity_(identity),
      stream_(std::make_unique<Stream>(std::move(socket))),
      role_(role),
      local_(socket_option(stream_->fd(), SO_DOMAIN) == AF_UNIX),
      events_(std::move(events)),
      step_(role == Role::dialler ? Step::connect : Step::greeting) {
  if (!local_) tune_tcp_socket(stream_->fd());
  identity.reactor.watch(stream_->fd(), *this);
}

void Handshake::abandon() {
  if (stream_) identity_.reactor.unwatch(stream_->fd());
  stream_.reset();
}

void Handshake::fail(const Error& error) {
  abandon();
  events_.failed(error);
}

void Handshake::on_timer(Deadline /*now*/) {
  run();  // It may be this process that has not run.
  if (stream_) fail(Error(errc::timed_out, "it did not prove itself in time"));
}

void Handshake::run() {
  if (!stream_) return;
  bool written = false;
  try {
    do {
      written = step_ != Step::connect && write();
    } while (advance());
    if (written && refusal_) throw Error(*refusal_);
  } catch (const Error& error) {
    fail(error);
    return;
  }
  if (step_ == Step::drain && written) {
    identity_.reactor.unwatch(stream_->fd());
    events_.done({std::move(stream_), role_, local_, device_, std::move(peer_)});
  } else if (std::exchange(watching_output_, !written) == written) {
    identity_.reactor.watch_output(stream_->fd(), *this, !written);
  }
}

bool Handshake::advance() {
  switch (step_) {
    case Step::connect:
      return finish_connect();
    case Step::greeting:
      if (!read(sizeof(Greeting))) return false;
      check_greeting();
      return true;
    case Step::challenge:
      if (!read(sizeof(Challenge))) return false;
      check_challenge();
      return true;
    case Step::proof:
      if (!read(sizeof(Proof))) return false;
      check_proof();
      return true;
    case Step::tls:
      if (!stream_->ready()) return false;
      step_ = Step::size;
      if (role_ == Role::listener) return true;
      events_.proved();
      introduce(false);
      return true;
    case Step::size:
      if (!read(sizeof introduction_size_)) return false;
      introduction_size_ = take_input<std::uint32_t>();
      if (introduction_size_ > max_record_size)
        throw Error(errc::incompatible_peer, "its introduction is too long");
      step_ = Step::introduction;
      return true;
    case Step::introduction:
      if (!read(introduction_size_)) return false;
      check_introduction();
      return true;
    case Step::drain:
      break;
  }
  return false;
}

bool Handshake::finish_connect() {
  pollfd state{stream_->fd(), POLLOUT, 0};
  if (::poll(&state, 1, 0) != 1) return false;
  if (const int number = socket_option(stream_->fd(), SO_ERROR)) throw socket_error(number);
  greeting_ = {.credential = intent_.secret.credential,
               .encrypt = identity_.encrypt && !local_,
               .target = intent_.target,
               .nonce = random_nonce()};
  output_ += text_of(bytes_of(greeting_));
  step_ = Step::challenge;
  return true;
}

// It reads no further than `size`, so that a stranger costs little and the next step's bytes stay
// in the socket.
bool Handshake::read(std::size_t size) {
  while (input_.size() < size) {
    const std::size_t had = input_.size();
    input_.resize(size);
    const iovec rest{&input_[had], size - had};
    input_.resize(had + stream_->receive({&rest, 1}));
    if (input_.size() == had) return false;
  }
  return true;
}

bool Handshake::write() {
  const iovec rest{output_.data(), output_.size()};
  if (!output_.empty()) output_.erase(0, stream_->send({&rest, 1}));
  return stream_->flush() && output_.empty();
}

template <class T>
T Handshake::take_input() {
  T value;
  std::memcpy(&value, input_.data(), sizeof value);
  input_.clear();
  return value;
}

void Handshake::end_after_writing(const Error& why) {
  refusal_ = why;
  step_ = Step::drain;
}

void Handshake::check_greeting() {
  greeting_ = take_input<Greeting>();
  if (greeting_.magic != greeting_magic || greeting_.credential > Credential::token)
    throw Error(errc::incompatible_peer, "it is no Farpoint node");
  const bool by_token = greeting_.credential == Credential::token;
  intent_.secret = {greeting_.credential, by_token ? identity_.token : identity_.self.key};
  challenge_ = {.encrypt = identity_.encrypt && !local_, .nonce = random_nonce()};
  if (greeting_.version != wire_version) {
    challenge_.verdict = Verdict::other_version;
  } else if (greeting_.target != 0 && greeting_.target != identity_.self.peer.incarnation) {
    challenge_.verdict = Verdict::other_incarnation;
  } else if (intent_.secret.bytes.empty()) {
    challenge_.verdict = Verdict::no_token;
  }
  output_ += text_of(bytes_of(challenge_));
  step_ = Step::proof;
  if (challenge_.verdict != Verdict::proceed || greeting_.credential == Credential::none)
    end_after_writing(Error(errc::not_found, "it did not ask for a link to this node"));
}

void Handshake::check_challenge() {
  challenge_ = take_input<Challenge>();
  if (challenge_.magic != greeting_magic) throw Error(errc::unreachable, "is no Farpoint node");
  if (challenge_.version != wire_version) {
    throw make_error(errc::incompatible_peer,
                     "speaks wire version {} and this node speaks {}; run the same Farpoint "
                     "release on both",
                     challenge_.version, wire_version);
  }
  if (challenge_.verdict == Verdict::no_token)
    throw Error(errc::unauthorized, "has no token; give both nodes the same `token`");
  if (challenge_.verdict != Verdict::proceed)
    throw Error(errc::unreachable, "another node listens there");
  output_ += text_of(derive(Purpose::dialler_proof, intent_.secret.bytes, greeting_, challenge_));
  step_ = Step::proof;
}

void Handshake::check_proof() {
  const auto proof = [&](Purpose purpose) {
    return derive(purpose, intent_.secret.bytes, greeting_, challenge_);
  };
  const bool listens = role_ == Role::listener;
  const bool valid = same_proof(take_input<Proof>(),
                                proof(listens ? Purpose::dialler_proof : Purpose::listener_proof));
  if (listens) output_ += text_of(valid ? proof(Purpose::listener_proof) : Proof{});
  if (!valid) {
    end_after_writing(
        Error(errc::unauthorized, greeting_.credential == Credential::token
                                      ? "has another token; give both nodes the same `token`"
                                      : "has another key than the record or card gives"));
    return;
  }
  step_ = Step::tls;
  if (greeting_.encrypt == 0 && challenge_.encrypt == 0) return;
  if (!write()) throw Error(errc::unreachable, "does not read its socket");
  stream_ = make_tls_stream(stream_->take_socket(), role_, proof(Purpose::tls_key));
}

void Handshake::introduce(bool crossed) {
  if (!local_) device_ = device_of(stream_->fd());
  const std::string text =
      encode(Introduction{identity_.self, device_, intent_.extra_lane, crossed});
  output_.append(text_of(bytes_of(static_cast<std::uint32_t>(text.size())))).append(text);
}

void Handshake::check_introduction() {
  peer_ = decode_introduction(std::exchange(input_, {}));
  step_ = Step::drain;
  if (role_ == Role::listener) {
    intent_.extra_lane = peer_.extra_lane;
    peer_.crossed = events_.crosses(peer_);
    introduce(peer_.crossed);
  }
  if (peer_.crossed) end_after_writing(Error(errc::unreachable, "is dialling this node"));
}

}  // namespace farpoint::detail
