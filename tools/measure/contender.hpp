#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "measure/peer_process.hpp"
#include "measure/workload.hpp"

namespace farpoint::tools {

/// What one iteration does with a workload's blocks. Each waits for remote completion.
enum class Operation {
  put,
  get,
  fetch_add,  ///< Adds one to each block.
  put_each,   ///< One call for each block, and no batch.
  ping_pong,  ///< A put with a notification, which the peer answers likewise.
  post,       ///< Like `put`, but only building and posting the batch is timed.
};

/// One way to move a workload between this process and a peer process of its own.
///
/// Constructors fork, so make all contenders that will run together before connecting any.
class Contender {
 public:
  Contender(const Contender&) = delete;
  Contender& operator=(const Contender&) = delete;
  virtual ~Contender() = default;

  virtual void connect() = 0;
  /// The time that `iterations` took. Only inside a turn.
  virtual Duration run(Operation operation, std::uint64_t iterations) = 0;

  /// The peer sleeps outside a turn, so that contenders can alternate on the same two CPUs.
  void begin_turn(Operation operation) const;
  void end_turn() const;

  /// Loads the operation's source, and scrubs its destination.
  void prepare(Operation operation) const;
  /// Throws unless the operation's destination holds what it should.
  virtual void verify(Operation operation) const;
  /// Makes a `get` that follows a `put` bring back what the put delivered.
  void scrub_local() const { Workload::scrub(Side::local, local()); }

  const Workload& workload() const { return workload_; }

 protected:
  explicit Contender(Workload workload) : workload_(std::move(workload)) {}

  /// In the peer: says `greeting`, then obeys until the parent goes. `take_turn` must return once
  /// `parent.ready()`.
  void serve(const Channel& parent, std::string_view greeting, std::span<std::byte> memory,
             const std::function<void(Operation)>& take_turn) const;

  template <class Iteration>
  static Duration timed(std::uint64_t iterations, Iteration iteration) {
    const auto start = Clock::now();
    for (std::uint64_t i = 0; i < iterations; ++i) iteration();
    return Clock::now() - start;
  }

  void start_peer(const std::function<void(const Channel&)>& body) { peer_.emplace(body); }
  void end_peer() { peer_.reset(); }
  /// What the peer gave to `serve`, once it is there.
  std::string await_greeting() const { return channel().receive(); }
  const Channel& channel() const { return peer_.value().channel(); }
  std::span<std::byte> local() const { return local_.bytes(); }

 private:
  enum class Order : char { load, scrub, check, begin_turn, end_turn };
  void order(Order what, Operation operation = {}) const;

  Workload workload_;
  Pages local_{workload_.extent};
  std::optional<PeerProcess> peer_;
};

}  // namespace farpoint::tools
