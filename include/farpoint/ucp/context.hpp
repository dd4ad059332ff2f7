#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "farpoint/ucp/types.hpp"

namespace farpoint::ucp {

/// Returns the version of the loaded UCX library, such as "1.13.1".
FARPOINT_API std::string version();

struct Resource {
  std::string transport;  ///< UCX's exact name, such as `tcp`, `posix` or `rc_verbs`.
  std::string device;     ///< For example `lo`, `memory` or `mlx5_0:1`.
  friend bool operator==(const Resource&, const Resource&) = default;
};

/// Lists the transports and devices that UCX can use on this machine, regardless of UCX_TLS. The
/// result is cached.
FARPOINT_API std::vector<Resource> resources();
/// Queries UCX again and updates the cache, for example after a port has come up.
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
  /// For `Memory::export_handle` and `import_handle`. `all` leaves it off, because it restricts
  /// UCX's choice of transports.
  bool exported_memory = false;

  static constexpr Features all() { return {true, true, true, true, true, true, true}; }
};

/// UCX's settings, named as their environment variables are without `UCX_`, on every version:
/// `{{"TLS", "tcp"}, {"TCP_TX_SEG_SIZE", "256k"}}`.
using Config = std::map<std::string, std::string>;

struct ContextOptions {
  Features features = Features::all();
  /// These take precedence over the environment. An unknown name or a bad value is
  /// `invalid_argument`.
  Config overrides{};
  /// The environment takes precedence over these. A name that the loaded UCX lacks is ignored.
  Config defaults{};
  /// Whether several threads use the context, through their own workers, or to register memory.
  bool shared = true;
  /// The bits of a tag that identify its sender.
  Tag tag_sender_mask = 0;
  /// A hint for UCX's choice of transports. With 0, UCX uses its default.
  std::size_t estimated_endpoints = 0;
  std::string name{};
};

/// The segment sizes of UCX's tcp transport, in bytes. Both ends of a connection must use the same
/// sizes, or the receiver crashes.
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
  /// Returns the sizes in effect, wherever they were set. Both are 0 if UCX has no tcp transport.
  TcpSegments tcp_segments() const;
  ucp_context* native() const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::ContextState> state_;
};

}  // namespace farpoint::ucp
