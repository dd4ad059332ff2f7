#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "farpoint/ucp/types.hpp"

namespace farpoint::ucp {

/// Of the UCX that is loaded, such as "1.13.1".
FARPOINT_API std::string version();

struct Resource {
  std::string transport;  ///< UCX's exact name: `tcp`, `posix`, `rc_verbs`, `dc_mlx5`.
  std::string device;     ///< `lo`, `memory`, `mlx5_0:1`.
  friend bool operator==(const Resource&, const Resource&) = default;
};

/// What UCX can use on this machine, whatever UCX_TLS says. The first call looks; later ones repeat
/// the last answer.
FARPOINT_API std::vector<Resource> resources();
/// Looks again, as after a port came up.
FARPOINT_API std::vector<Resource> refresh_resources();

/// An operation whose feature is off fails with `unsupported`.
struct Features {
  bool tag = false;
  bool rma = false;
  bool atomic32 = false;
  bool atomic64 = false;
  bool stream = false;
  bool active_messages = false;
  bool wakeup = false;

  static constexpr Features all() { return {true, true, true, true, true, true, true}; }
};

/// UCX's settings, named as their environment variables are without `UCX_`, on every version:
/// `{{"TLS", "tcp"}, {"TCP_TX_SEG_SIZE", "256k"}}`.
using Config = std::map<std::string, std::string>;

struct ContextOptions {
  Features features = Features::all();
  /// These beat the environment. An unknown name or a bad value is `invalid_argument`.
  Config overrides{};
  /// These yield to the environment, and one that this UCX lacks is passed over.
  Config defaults{};
  /// Whether several threads use the context: through their own workers, or to register memory.
  bool shared = true;
  /// The bits of a tag that identify its sender.
  Tag tag_sender_mask = 0;
  /// A hint for the choice of transports; 0 leaves it to UCX.
  std::size_t estimated_endpoints = 0;
  std::string name{};
};

/// Both ends of a tcp connection must agree on these, or the receiver crashes.
struct TcpSegments {
  std::size_t tx = 0;
  std::size_t rx = 0;
  friend bool operator==(const TcpSegments&, const TcpSegments&) = default;
};

class FARPOINT_API Context {
 public:
  Context() = default;
  explicit Context(const ContextOptions& options);
  explicit operator bool() const { return state_ != nullptr; }

  bool supports(MemoryType type) const;
  /// As in effect, the environment included. Zero if UCX has no tcp transport.
  TcpSegments tcp_segments() const;
  ucp_context* native() const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::ContextState> state_;
};

}  // namespace farpoint::ucp
