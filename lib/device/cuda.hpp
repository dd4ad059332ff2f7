#pragma once

// The part of CUDA's driver API that Farpoint calls. It is declared here and found at run time, so
// that no build needs CUDA. Only lib/device includes this.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "farpoint/base/error.hpp"

namespace farpoint::device::cuda {

enum Result : int { success = 0, out_of_memory = 2, not_ready = 600 };
enum PointerAttribute : int {
  memory_type = 2,
  is_managed = 8,
  device_ordinal = 9,
  is_ipc_capable = 10,
  range_start = 11,
  range_size = 12,
};
enum MemoryType : unsigned { device_memory = 2, unified_memory = 4 };

using Context = void*;
using Stream = void*;
using Event = void*;

struct IpcHandle {
  std::array<char, 64> bytes;
};

/// CUDA_MEMCPY2D. With unified addresses, only `device` and `pitch` of each side are used.
struct Copy2d {
  struct Side {
    std::size_t x = 0;
    std::size_t y = 0;
    MemoryType type = unified_memory;
    const void* host = nullptr;
    const void* device = nullptr;
    void* array = nullptr;
    std::size_t pitch = 0;
  };
  Side from;
  Side to;
  std::size_t width;
  std::size_t height;
};

/// CUmemcpyAttributes: the source is read in stream order, and there are no hints.
struct BatchAttributes {
  int source_order = 1;
  std::array<int, 4> locations{};
  unsigned flags = 0;
};

extern std::atomic<std::uint64_t> calls;

/// An entry point of the driver, whose calls are counted.
template <class... Arguments>
struct Function {
  Result operator()(Arguments... arguments) const {
    calls.fetch_add(1, std::memory_order_relaxed);
    return pointer(arguments...);
  }
  Result (*pointer)(Arguments...) = nullptr;
};

struct Api {
  Function<unsigned> init;
  Function<Result, const char**> error_string;
  Function<int*> device_count;
  Function<int*, int> device_get;
  Function<char*, int, int> device_bus_id;
  Function<char*, int, int> device_name;
  Function<Context*, int> primary_retain;
  Function<int, unsigned*, int*> primary_state;
  Function<Context> context_push;
  Function<Context*> context_pop;
  Function<Context*> context_get;
  Function<int*> context_device;
  Function<unsigned, const PointerAttribute*, void* const*, const void*> pointer_attributes;
  Function<void**, std::size_t> allocate;
  Function<void*> free;
  Function<void*, unsigned char, std::size_t, Stream> set_async;
  Function<void*, std::size_t, unsigned> host_register;
  Function<void*> host_unregister;
  Function<IpcHandle*, const void*> ipc_get;
  Function<void**, IpcHandle, unsigned> ipc_open;
  Function<void*> ipc_close;
  Function<int*> exchange_capture_mode;
  Function<Stream*, unsigned> stream_create;
  Function<Stream> stream_destroy;
  Function<Stream> stream_synchronize;
  Function<Stream, Context*> stream_context;
  Function<Event*, unsigned> event_create;
  Function<Event> event_destroy;
  Function<Event, Stream> event_record;
  Function<Event> event_query;
  Function<void*, const void*, std::size_t, Stream> copy_async;
  Function<const Copy2d*, Stream> copy_2d_async;
  /// Its pointer is null before CUDA 12.8.
  Function<void* const*, const void* const*, const std::size_t*, std::size_t,
           const BatchAttributes*, const std::size_t*, std::size_t, std::size_t*, Stream>
      copy_batch_async;
};

/// Returns the driver if this process has loaded it, and else null.
const Api* loaded_api();
/// Loads and initialises the driver if that is needed. Throws `unsupported` if there is none.
const Api& api();

Error error(Result result, std::string_view what);
inline void check(Result result, std::string_view what) {
  if (result != success) throw error(result, what);
}

}  // namespace farpoint::device::cuda
