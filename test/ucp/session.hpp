// A worker connected to a mirror: a peer that sends back what it is sent, and exposes a region.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "farpoint/ucp.hpp"
#include "support/matrix.hpp"

namespace farpoint::test {

using Bytes = std::vector<std::byte>;

/// The mirror returns a message whose tag has this bit, without it, and ignores the others.
inline constexpr ucp::Tag reflect = ucp::Tag{1} << 63;
/// The mirror replies to an active message of the first id with one of the second.
inline constexpr unsigned ask_id = 1;
inline constexpr unsigned answer_id = 2;
inline constexpr std::size_t region_size = 256 << 10;

inline constexpr const char* gpu_rows = "cuda_copy,cuda_ipc,rocm";
/// Rows on which the peer is no other process, or whose buffers are not the host's.
inline constexpr const char* self_and_gpu_rows = "self,cuda_copy,cuda_ipc,rocm";

Bytes pattern(std::size_t size, unsigned seed = 0);
Bytes to_bytes(std::string_view text);
std::string to_text(std::span<const std::byte> bytes);

/// The deadline for something that should happen.
inline Duration patience() { return scaled(default_timeout); }

template <class T>
T finish(ucp::Request<T> request) {
  return request.wait(patience());
}

/// Waits for the request, and returns its status, which is still pending after a timeout.
ucp::Status status_of(auto&& request) {
  request.wait_for(patience());
  return request.status();
}

[[nodiscard]] bool progress_until(const ucp::Worker& worker, const std::function<bool()>& done);

/// A Completion that counts pending and failed operations.
struct Counter : ucp::Completion {
  Counter();
  /// Notes a call's result.
  void posted(ucp::Status status);
  int pending = 0;
  int failed = 0;
};

ucp::ContextOptions context_options(const Row& row);
bool ucx_older_than(int minor);
/// Whether the loaded UCX is 1.22, for which docs/thin-layer.md lists refusals and limits.
bool on_ucx_1_22();
/// The overrides that this UCX needs for atomics on an endpoint that handles errors.
ucp::Config atomics_with_error_handling();
ucp::MemoryType memory_type(const Row& row);

class Mirror;

struct SessionOptions {
  /// Always `none` on the `self` row, which has no other.
  ucp::ErrorHandling errors = ucp::ErrorHandling::peer;
  ucp::WorkerOptions worker{};
  std::function<void(std::error_code)> on_error{};
  /// For both sides.
  ucp::Config overrides{};
};

/// The constructor connects to a mirror, and checks that the endpoint uses the row's transport.
class Session {
 public:
  explicit Session(const Row& row, const SessionOptions& options = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Progresses both sides, which on the `self` row are one.
  [[nodiscard]] bool until(const std::function<bool()>& done);
  /// The mirror's region as its own CPU sees it.
  Bytes region(std::size_t offset, std::size_t size);
  /// Makes the mirror receive a message that it would ignore.
  void have_received(ucp::Tag tag);
  /// Makes the mirror stop progressing for good. It still answers `region`.
  void stall();
  Peer& peer() { return *peer_; }

  ucp::Context context;
  ucp::Worker worker;
  ucp::Endpoint endpoint;
  ucp::RemoteKey key;
  Bytes address;
  Bytes packed_key;
  std::uint64_t base = 0;

 private:
  std::string ask(const std::string& command);

  std::unique_ptr<Mirror> own_mirror_;
  std::unique_ptr<Peer> peer_;
};

}  // namespace farpoint::test
