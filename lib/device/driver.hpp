#pragma once

// The CUDA driver of this process, its GPUs and their memory. A GPU is named by its ordinal, which
// CUDA_VISIBLE_DEVICES decides. Every call is thread-safe and works with any context current.

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace farpoint::device {

namespace detail {
/// Points to a pointer that stays null for as long as the driver cannot have been loaded.
[[gnu::visibility("hidden")]] extern std::atomic<void* const*> load_sign;
bool look_for_driver();
}  // namespace detail

/// Whether anything in this process has loaded the driver. It never loads it. The answer no costs
/// two loads, or a call to the dynamic linker if the program has loaded other libraries of late.
inline bool driver_loaded() {
  return __atomic_load_n(detail::load_sign.load(std::memory_order_relaxed), __ATOMIC_RELAXED) !=
             nullptr &&
         detail::look_for_driver();
}

/// Marks a call during which UCX and hwloc load their modules, so that those do not make
/// `driver_loaded` slow.
class OwnLibraries {
 public:
  OwnLibraries();
  OwnLibraries(const OwnLibraries&) = delete;
  OwnLibraries& operator=(const OwnLibraries&) = delete;
  ~OwnLibraries();

 private:
  std::string last_before_;
};

/// Returns how many GPUs there are, and loads the driver to ask. It is 0 if there is no driver.
int count();
/// Returns each GPU's PCI address, such as `0000:3b:00.0`. It is empty unless the process has
/// loaded and initialised the driver.
std::vector<std::string> bus_ids();
/// Whether the program has made a context on that GPU. Making one takes hundreds of megabytes.
bool in_use(int ordinal);
/// Returns the GPU whose context is current on this thread, if any. It loads no driver.
std::optional<int> current();
/// Counts the calls that Farpoint itself has made to the driver.
std::uint64_t driver_calls();

/// What the driver knows of a pointer to device or managed memory.
struct Allocation {
  int ordinal = 0;
  /// The whole allocation or, for virtual memory, the whole reserved range.
  std::span<std::byte> bytes;
  bool managed = false;
  /// Whether another process can map it. Pooled and virtual memory cannot be shared in that way.
  bool shareable = false;
};

namespace detail {
std::optional<Allocation> ask_driver(const void* pointer);
}

/// Returns nothing for host memory.
inline std::optional<Allocation> find(const void* pointer) {
  return driver_loaded() ? detail::ask_driver(pointer) : std::nullopt;
}

// These load the driver, and throw `unsupported` if there is none or `not_found` for a bad ordinal.

void require_driver();
/// Returns the GPU's model, such as `NVIDIA H200`.
std::string name(int ordinal);
/// Allocates zeroed memory on that GPU.
std::shared_ptr<std::byte> allocate(int ordinal, std::size_t size);
/// Copies between any two kinds of memory, and returns when the bytes are there.
void copy(std::span<std::byte> to, std::span<const std::byte> from);

/// Lets this thread call the driver while the program captures a CUDA graph. Many calls would
/// otherwise fail, and spoil the capture, even on another thread and another stream.
class BesideCapture {
 public:
  BesideCapture();
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;
  ~BesideCapture();

 private:
  int mode_ = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED, and meanwhile the thread's own mode.
};

/// Makes a GPU's primary context current on this thread, until it is destroyed.
class UseDevice {
 public:
  explicit UseDevice(int ordinal);
  UseDevice(const UseDevice&) = delete;
  UseDevice& operator=(const UseDevice&) = delete;
  ~UseDevice();

 private:
  BesideCapture beside_capture_;
};

/// Leaves this thread without a current context, until it is destroyed. It loads no driver.
class UseNoDevice {
 public:
  UseNoDevice();
  UseNoDevice(const UseNoDevice&) = delete;
  UseNoDevice& operator=(const UseNoDevice&) = delete;
  ~UseNoDevice();

 private:
  std::vector<void*> popped_;
};

}  // namespace farpoint::device
