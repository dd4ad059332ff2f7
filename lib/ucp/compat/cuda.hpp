#pragma once

// What the versions of UCX get wrong with CUDA memory.

#include <ucp/api/ucp.h>

#include <atomic>
#include <deque>
#include <optional>
#include <span>
#include <string>

#include "device/driver.hpp"

namespace farpoint::ucp::compat {

/// Before 1.21, a flush of cuda_ipc returns while its copies still run, and so do the fence and the
/// close that rely on it. Only each operation's own completion shows that its bytes have arrived.
bool flush_misses_copies();

/// Before 1.19, UCX calls CUDA in whichever context is current. It aborts if there is none, and
/// fails if that is not the one in which the worker made its streams.
bool needs_one_gpu();

/// Before 1.16, registering host memory makes a CUDA context, even in a process that uses no GPU.
/// This makes UCX pin host memory only while a GPU is current, as later versions do.
void pin_only_with_a_gpu();

/// The GPU that is current in all calls on one UCP context's workers, if UCX `needs_one_gpu`. It is
/// the first that a caller has current or has memory on, so a process that uses no GPU has none.
class GpuChoice {
 public:
  /// Chooses that GPU, unless one has been chosen.
  void offer(int ordinal) noexcept;
  bool made() const { return gpu_ >= 0; }
  /// Waits for other threads to end the calls that they began before the choice. Such a call could
  /// otherwise serve a peer's access to device memory with no GPU current.
  void wait_for_earlier_calls() const;

 private:
  friend class GpuScopes;
  std::atomic<int> gpu_ = -1;
  std::atomic<int> calls_without_ = 0;
};

/// Makes the chosen GPU current during one worker's calls to UCX, which may nest.
class GpuScopes {
 public:
  explicit GpuScopes(GpuChoice& choice) : choice_(choice) {}

  [[gnu::cold]] void enter() noexcept;
  /// Makes the GPU current for the rest of the innermost call, if it was chosen during that call.
  [[gnu::cold]] void refresh() noexcept;
  [[gnu::cold]] void leave() noexcept;

 private:
  void count_call_without(int change);

  GpuChoice& choice_;
  std::deque<std::optional<device::UseDevice>> calls_;
};

/// The fields with which a packed key starts in all versions.
struct [[gnu::packed]] KeyHeader {
  std::uint64_t domains = 0;  // A bit for each of the owner's memory domains that registered it.
  std::uint8_t memory_type = UCS_MEMORY_TYPE_HOST;
};

KeyHeader read_key_header(std::span<const std::byte> packed);

enum class Reach { rma, atomics };

/// Whether an RDMA NIC serves such an access to a key with these `domains`, given the text of
/// ucp_ep_print_info. If none does, UCX has the owner's CPU do it.
bool nic_reaches(const std::string& endpoint_info, std::uint64_t domains, Reach access);

}  // namespace farpoint::ucp::compat
