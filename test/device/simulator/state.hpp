// A simulated CUDA driver: enough of libcuda.so.1 for Farpoint, and for UCX's own cuda_copy and
// cuda_ipc modules. It shows behaviour, never speed. As on a GPU, the CPU faults on a device
// pointer, calls need a current context, and asynchronous copies end later, on a thread of their
// stream. docs/contributing.md lists its variables.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>

namespace simulator {

enum Result {
  ok = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialised = 3,
  no_device = 100,
  invalid_device = 101,
  invalid_context = 201,
  map_failed = 205,
  invalid_handle = 400,
  not_found = 500,
  not_ready = 600,
  not_supported = 801,
  capture_unsupported = 900,
  capture_invalidated = 901,
};

using Address = std::uint64_t;
struct Stream;

struct Context {
  int ordinal = 0;
  std::atomic<int> retained = 0;
  std::atomic<Stream*> default_stream = nullptr;
};

/// Whether `cuInit` has been called in this process, and not only in its parent.
bool initialised();
Context* current();
/// Returns the value of an environment variable, or `otherwise`.
int setting(const char* name, int otherwise);

/// Returns where the simulator itself reaches `size` bytes, or null if they leave their allocation.
char* reachable(Address address, std::size_t size);

/// Queues work on a stream, which may be a default stream.
Result post(Stream* stream, std::function<void()> work);
/// Whether a call that is unsafe during the capture of a graph must fail. That spoils the capture.
bool forbidden_by_capture();
/// Waits for every stream, as freeing memory does.
void drain_all();

template <class T>
Result give(void* place, T value) {
  std::memcpy(place, static_cast<const void*>(&value), sizeof value);  // NOLINT(bugprone-sizeof-*)
  return ok;
}

}  // namespace simulator
