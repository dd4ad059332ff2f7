#include "ucp/compat/cuda.hpp"

#include <cstring>
#include <mutex>
#include <sstream>
#include <thread>

#include "device/sharing.hpp"
#include "farpoint/base/error.hpp"
#include "farpoint/base/time.hpp"
#include "ucp/compat/imports.hpp"
#include "ucp/compat/version.hpp"

namespace farpoint::ucp::compat {
namespace {

thread_local int own_calls_without_gpu = 0;

// These stand for calls of CUDA's runtime. Copies work without pinning, so neither reports failure.
int pin_if_gpu_is_current(std::byte* bytes, std::size_t size, unsigned /*flags*/) {
  if (const std::optional<int> gpu = device::current()) device::pin({bytes, size}, *gpu);
  return 0;
}

int unpin_if_gpu_is_used(std::byte* bytes) {
  for (int gpu = 0; gpu < device::count(); ++gpu) {
    if (!device::in_use(gpu)) continue;
    device::unpin({bytes, 1}, gpu);
    break;
  }
  return 0;
}

}  // namespace

bool flush_misses_copies() { return older_than(21); }

bool needs_one_gpu() { return older_than(19); }

void pin_only_with_a_gpu() {
  if (!older_than(16)) return;
  static std::once_flag once;
  std::call_once(once, [] {
    if (redirect_import("libuct_cuda.so", "cudaHostUnregister", unpin_if_gpu_is_used))
      redirect_import("libuct_cuda.so", "cudaHostRegister", pin_if_gpu_is_current);
  });
}

void GpuChoice::offer(int ordinal) noexcept {
  if (made()) return;
  try {
    const device::UseDevice first_use(ordinal);  // No later use of this GPU can throw.
    int none = -1;
    gpu_.compare_exchange_strong(none, ordinal);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): UCX reports a GPU that is unusable.
  }
}

// The wait is bounded, because a handler in such a call may need a lock that this thread holds.
void GpuChoice::wait_for_earlier_calls() const {
  const Deadline deadline = deadline_after(std::chrono::seconds(1));
  while (made() && calls_without_ > own_calls_without_gpu && Clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(50));
}

void GpuScopes::count_call_without(int change) {
  choice_.calls_without_ += change;
  own_calls_without_gpu += change;
}

void GpuScopes::enter() noexcept {
  if (choice_.made()) {
    calls_.emplace_back(std::in_place, choice_.gpu_);
    return;
  }
  calls_.emplace_back();
  count_call_without(1);
  refresh();
}

void GpuScopes::refresh() noexcept {
  if (calls_.empty() || calls_.back()) return;
  if (const std::optional<int> current = device::current()) choice_.offer(*current);
  if (!choice_.made()) return;
  calls_.back().emplace(choice_.gpu_);
  count_call_without(-1);
}

void GpuScopes::leave() noexcept {
  if (!calls_.back()) count_call_without(-1);
  calls_.pop_back();
}

KeyHeader read_key_header(std::span<const std::byte> packed) {
  KeyHeader header;
  if (packed.size() >= sizeof header) std::memcpy(&header, packed.data(), sizeof header);
  return header;
}

// The lines look like "# lane[0]: 2:rc_mlx5/mlx5_0:1.0 md[1] -> md[4]/ib/sysdev[2] rma_bw#0 amo#0".
bool nic_reaches(const std::string& endpoint_info, std::uint64_t domains, Reach access) {
  constexpr std::string_view arrow = "-> md[";
  std::istringstream lines(endpoint_info);
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](std::string_view text) { return line.find(text) != std::string::npos; };
    if (!has(arrow) || !(has(":rc_") || has(":dc_"))) continue;
    if (access == Reach::atomics && !has(" amo#")) continue;
    const auto domain = std::strtoul(&line[line.find(arrow) + arrow.size()], nullptr, 10);
    if (domain < 64 && (domains & UCS_BIT(domain)) != 0) return true;
  }
  return false;
}

}  // namespace farpoint::ucp::compat
