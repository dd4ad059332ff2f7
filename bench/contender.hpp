#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "measure/figures.hpp"
#include "measure/peer_process.hpp"
#include "measure/workload.hpp"

namespace farpoint::tools {

/// What one iteration does with a workload's blocks. Each waits for remote completion.
enum class Operation {
  put,
  get,
  fetch_add,        ///< Adds one to the first block.
  put_each,         ///< One call for each block, and no batch.
  put_twice,        ///< `put` from two threads at once, each with its own endpoint.
  ping_pong,        ///< A put with a notification, which the peer answers likewise.
  notify_and_back,  ///< The first block as a notification, and one in answer.
  tag_and_back,     ///< A tagged message, and one in answer.
  post,             ///< Like `put`, but only building and posting the batch is timed.
  get_behind_puts,  ///< `get` while another endpoint of the link has a long queue of puts.
};

struct Budget {
  Duration warm_up;
  Duration duration;
};

/// One implementation that is measured on a workload. Its processes sleep between its turns, so
/// that contenders can alternate on the same two CPUs.
///
/// Constructors fork, so construct all the contenders of a comparison before connecting any.
class Contender {
 public:
  Contender() = default;
  Contender(const Contender&) = delete;
  Contender& operator=(const Contender&) = delete;
  virtual ~Contender() = default;

  virtual void connect() {}
  /// Fills the operation's source, and clears its destination.
  virtual void prepare(Operation /*operation*/) {}
  /// Returns the mean cost of an iteration: seconds, or instructions for `make_counted`.
  virtual double take_turn(Operation operation, const Budget& budget) = 0;
  /// Throws unless the operation's destination holds what it should.
  virtual void verify(Operation /*operation*/) {}
  /// Returns the path that Farpoint took, or the settings that were fastest.
  virtual std::string note() const { return {}; }
};

/// Returns the mean time of an iteration, where `run(n)` returns the time of `n` iterations.
double mean_seconds(const Budget& budget, const std::function<Duration(std::uint64_t)>& run);

/// A contender in this process, with a forked peer.
class ForkedContender : public Contender {
 public:
  void prepare(Operation operation) override;
  double take_turn(Operation operation, const Budget& budget) override;
  void verify(Operation operation) override;

  /// Runs `iterations` and returns their time. Call it between `begin_turn` and `end_turn`.
  virtual Duration run(Operation operation, std::uint64_t iterations) = 0;
  void begin_turn(Operation operation) const { tell_peer(PeerCommand::begin_turn, operation); }
  void end_turn() const { tell_peer(PeerCommand::end_turn); }

 protected:
  explicit ForkedContender(Workload workload) : workload_(std::move(workload)) {}

  /// Runs in the peer. It sends `greeting`, and then executes the parent's commands until the
  /// parent exits. `answer` serves one turn, and must return once `parent.ready()` is true.
  void serve(const Channel& parent, std::string_view greeting, std::span<std::byte> memory,
             const std::function<void(Operation)>& answer) const;

  template <class Iteration>
  static Duration timed(std::uint64_t iterations, Iteration iteration) {
    const auto start = Clock::now();
    for (std::uint64_t i = 0; i < iterations; ++i) iteration();
    return Clock::now() - start;
  }
  /// Checks the value that a fetch-and-add of one returned.
  void expect_count(std::uint64_t found) {
    if (found != count_++) throw Error(errc::io_error, "wrong data: an addition was lost");
  }

  void start_peer(const std::function<void(const Channel&)>& body) { peer_.emplace(body); }
  void end_peer() { peer_.reset(); }
  const Channel& channel() const { return peer_.value().channel(); }
  pid_t peer_pid() const { return peer_.value().pid(); }
  const Workload& workload() const { return workload_; }
  std::span<std::byte> local() const { return local_.bytes(); }

 private:
  enum class PeerCommand : char { load, clear, check, begin_turn, end_turn };
  void tell_peer(PeerCommand what, Operation operation = {}) const;

  Workload workload_;
  Pages local_{workload_.extent};
  std::optional<PeerProcess> peer_;
  std::uint64_t count_ = 0;
};

}  // namespace farpoint::tools
