#pragma once

#include <atomic>

#include "farpoint/transfer/types.hpp"
#include "perf/control.hpp"
#include "perf/sampler.hpp"
#include "perf/spec.hpp"

namespace farpoint::tools::perf {

enum class Role { client, server, both };

/// What one side has been told on its own command line, and how it reaches the other.
struct Seat {
  /// Throws if the other side has gone or another thread has failed.
  void check() const {
    if (failed || (control != nullptr && control->gone()))
      throw Error(errc::peer_lost, "the peer process has died");
  }

  Role role = Role::both;
  NodeOptions options;               // With its timeout set.
  const Control* control = nullptr;  // Null for `Role::both`.
  bool one_host = false;
  mutable std::atomic<bool> failed = false;
};

/// What really carried a run.
struct Way {
  std::string transport;
  std::string path;
  std::vector<std::string> devices;
};

/// One side of one run. It goes in bursts of iterations, and all threads do the same.
class Player {
 public:
  virtual ~Player() = default;

  /// What the other side's `join` needs. The server joins before it greets.
  virtual Json greeting() const = 0;
  virtual void join(const Json& peer) = 0;

  /// Loads the sources with what `seed` gives.
  virtual void prepare(std::uint32_t seed) = 0;
  /// Returns after remote completion.
  virtual void initiate(unsigned thread, std::uint64_t iterations, Sampler& sampler) = 0;
  /// Returns once the client has spoken again.
  virtual void respond(unsigned thread, std::uint64_t iterations) = 0;
  /// Throws unless this side's destinations hold what the burst should have left there.
  virtual void verify(std::uint64_t iterations) = 0;

  /// Serves the other side until that speaks.
  virtual void await_word() = 0;
  virtual Way way() const = 0;
  /// Both sides take the first step before either takes the second.
  virtual void flush() {}
  virtual void close() {}
};

std::unique_ptr<Player> make_thin_player(const Spec& spec, const Seat& seat);
std::unique_ptr<Player> make_node_player(const Spec& spec, const Seat& seat);

/// Whether both ends are here and nobody has asked for a device or for a NIC's transport.
bool stays_on_loopback(const Seat& seat);

}  // namespace farpoint::tools::perf
