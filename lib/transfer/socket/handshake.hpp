#pragma once

#include "transfer/progress/reactor.hpp"
#include "transfer/socket/secret.hpp"
#include "transfer/socket/tls_stream.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::detail {

/// What a node's handshakes share. Guarded by the node's lock.
struct Identity {
  Reactor& reactor;
  const NodeInfo& self;
  const std::string token;
  const bool encrypt;
};

/// A socket whose other side has proved and introduced itself.
struct Established {
  std::unique_ptr<Stream> stream;
  Role role;
  bool local;          // It is a Unix socket.
  std::string device;  // The network interface of this end.
  Introduction peer;
};

/// Takes a new socket through the steps of wire/greeting.hpp, then through TLS if either side wants
/// it, and then exchanges Introductions. Guarded by the node's lock.
class Handshake final : public Actor, private EventSource {
 public:
  /// These are called from the event loop. After `done` or `failed`, none is called again.
  struct Events {
    /// A dialler has found the right listener, and is about to introduce itself.
    std::function<void()> proved{};
    /// A listener has learnt who dials. Returns whether the connection crosses one of its own.
    std::function<bool(const Introduction&)> crosses{};
    std::function<void(Established)> done{};
    std::function<void(const Error&)> failed{};
  };
  /// What a dialler means to do.
  struct Intent {
    std::uint64_t target = 0;
    Secret secret;
    bool extra_lane = false;
  };

  /// The socket may still be connecting.
  static std::shared_ptr<Handshake> dial(Identity& identity, Fd socket, Intent intent,
                                         Events events);
  static std::shared_ptr<Handshake> answer(Identity& identity, Fd socket, Events events);

  Handshake(Identity& identity, Fd socket, Role role, Events events);
  ~Handshake() override { abandon(); }

  /// Closes the socket, and calls no event.
  void abandon();
  /// Whether the other side's kernel has accepted the connection.
  bool connected() const { return step_ != Step::connect; }
  /// Whether the other side has begun to speak the protocol.
  bool greeted() const { return step_ > Step::challenge; }
  bool proved() const { return step_ > Step::proof && !refusal_; }

 private:
  enum class Step { connect, greeting, challenge, proof, tls, size, introduction, drain };

  void readable() override { identity_.reactor.schedule(*this); }
  void run() override;
  void on_timer(Deadline now) override;
  void fail(const Error& error);

  /// Each of these returns false if it has to wait for the socket.
  bool advance();
  bool finish_connect();
  bool read(std::size_t size);
  bool write();

  void check_greeting();
  void check_challenge();
  void check_proof();
  void check_introduction();
  void introduce(bool crossed);
  void end_after_writing(const Error& why);
  template <class T>
  T take_input();

  Identity& identity_;
  std::unique_ptr<Stream> stream_;
  const Role role_;
  const bool local_;
  Events events_;
  Intent intent_;
  Step step_;
  bool watching_output_ = false;
  Greeting greeting_;
  Challenge challenge_;
  std::uint32_t introduction_size_ = 0;
  std::string device_;
  Introduction peer_;
  std::optional<Error> refusal_;  // The handshake fails with this once its output has left.
  std::string input_;
  std::string output_;
};

}  // namespace farpoint::detail
