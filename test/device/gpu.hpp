// What the tests of CUDA memory share. They use the machine's driver, or else the simulated one.
#pragma once

#include <dlfcn.h>

#include "device/driver.hpp"
#include "node/fixture.hpp"

namespace farpoint::test {

/// Loads the driver into this process. Any process may call it, any number of times.
void load_driver();
/// Ends the test as not applicable on a real driver.
void require_simulator();

/// Calls the driver's function of that name, and throws unless it succeeds.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  load_driver();
  void* const function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
  ensure(
      function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0,
      name);
}

enum class Kind { host, plain, managed, pooled, virtual_memory };

/// Memory of any kind, made as a program would make it. It is on the last GPU, which is not the
/// default one if there are several.
class Buffer {
 public:
  Buffer(Kind kind, std::size_t size);
  std::span<std::byte> bytes() const { return {start_.get(), size_}; }

 private:
  std::shared_ptr<std::byte> start_;
  std::size_t size_;
};

void upload(std::span<std::byte> to, std::span<const std::byte> from);
Bytes download(std::span<const std::byte> from);

/// A stream whose work stands still until `open` is called, as behind a long kernel.
class HeldStream {
 public:
  HeldStream();
  HeldStream(const HeldStream&) = delete;
  HeldStream& operator=(const HeldStream&) = delete;
  ~HeldStream();

  void* native() const { return native_; }
  void open() { open_.test_and_set(), open_.notify_all(); }

 private:
  void* native_ = nullptr;
  std::atomic_flag open_;
};

/// A pair over the row's link, `shm` or `tcp`, whose owner has the segment "gpu" of that kind too.
struct GpuPair : Pair {
  GpuPair(const Variant& chosen, Kind kind, std::size_t size);

  /// These reach the segment "gpu" through the owner's driver.
  void fill_remote(std::uint64_t seed);
  Bytes remote_bytes();

  RemoteSegment remote;
};

}  // namespace farpoint::test
