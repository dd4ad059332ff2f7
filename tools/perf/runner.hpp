#pragma once

#include <atomic>

#include "farpoint/transfer/types.hpp"
#include "perf/control.hpp"
#include "perf/sampler.hpp"
#include "perf/spec.hpp"

namespace farpoint::tools::perf {

enum class Role { client, server, both };

/// The role and options of this side of a measurement, and its connection to the other side.
struct Participant {
  /// Throws if the other side or another thread has failed.
  void check() const {
    if (failed || (control != nullptr && control->failed()))
      throw Error(errc::peer_lost, "the peer process has died");
  }

  Role role = Role::both;
  NodeOptions options;               // The timeout is always set.
  const Control* control = nullptr;  // Null for `Role::both`.
  bool one_host = false;
  mutable std::atomic<bool> failed = false;
};

/// The transport, path and devices that a run actually used.
struct UsedRoute {
  std::string transport;
  std::string path;  // A node's path, `ucp` or `uct`.
  std::vector<std::string> devices;
};

/// Runs one side of one test, in bursts of iterations. All threads do the same work.
class Runner {
 public:
  virtual ~Runner() = default;

  /// Returns what the peer needs to `connect`. The server connects before it sends its own.
  virtual Json connection_info() const = 0;
  virtual void connect(const Json& peer) = 0;

  /// Fills the source buffers with the payload for `seed`.
  virtual void prepare(std::uint32_t seed) = 0;
  /// Runs the client's part of a burst, and returns after remote completion.
  virtual void initiate(unsigned thread, std::uint64_t iterations, Sampler& sampler) = 0;
  /// Runs the server's part of a burst, and returns when the next control message arrives.
  virtual void respond(unsigned thread, std::uint64_t iterations) = 0;
  /// Throws unless this side's destinations hold what the burst should have left there.
  virtual void verify(std::uint64_t iterations) = 0;

  /// Keeps serving the peer's operations until a control message arrives.
  virtual void await_control() = 0;
  virtual UsedRoute route() const = 0;
  /// Both sides flush before either closes.
  virtual void flush() {}
  virtual void close() {}
};

std::unique_ptr<Runner> make_thin_runner(const Spec& spec, const Participant& self);
std::unique_ptr<Runner> make_uct_runner(const Spec& spec, const Participant& self);
std::unique_ptr<Runner> make_node_runner(const Spec& spec, const Participant& self);

/// Returns true if both sides are on this host, and no device or NIC transport was asked for.
bool stays_on_loopback(const Participant& self);

}  // namespace farpoint::tools::perf
