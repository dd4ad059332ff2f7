// Finds out whether the process has loaded the driver, and finds the driver's entry points.

#include <dlfcn.h>
#include <link.h>

#include "base/format.hpp"
#include "device/cuda.hpp"
#include "device/driver.hpp"

namespace farpoint::device {
namespace {

constexpr const char* driver_name = "libcuda.so.1";

constinit std::atomic<const cuda::Api*> found_api = nullptr;
constinit std::atomic<unsigned long long> loads_seen = 0;
constinit void* const always_look = &found_api;

std::string last_library() {
  std::string name;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* last) {
        *static_cast<std::string*>(last) = info->dlpi_name;
        return 0;
      },
      &name);
  return name;
}

/// Counts the libraries that have ever been loaded.
unsigned long long loads_so_far() {
  unsigned long long count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* loads) {
        *static_cast<unsigned long long*>(loads) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

const std::string& last_at_start() {
  static const std::string& name = *new std::string(last_library());
  return name;
}

[[gnu::constructor]] void note_last_at_start() { last_at_start(); }

/// Returns null if the library lacks an entry point, as a driver from before CUDA 11 does.
const cuda::Api* bind(void* library) {
  auto api = std::make_unique<cuda::Api>();
  bool complete = true;
  const auto find = [&](auto& function, const char* name) {
    function.pointer = reinterpret_cast<decltype(function.pointer)>(dlsym(library, name));
    complete &= function.pointer != nullptr;
  };
  find(api->init, "cuInit");
  find(api->error_string, "cuGetErrorString");
  find(api->device_count, "cuDeviceGetCount");
  find(api->device_get, "cuDeviceGet");
  find(api->device_bus_id, "cuDeviceGetPCIBusId");
  find(api->device_name, "cuDeviceGetName");
  find(api->primary_retain, "cuDevicePrimaryCtxRetain");
  find(api->primary_state, "cuDevicePrimaryCtxGetState");
  find(api->context_push, "cuCtxPushCurrent_v2");
  find(api->context_pop, "cuCtxPopCurrent_v2");
  find(api->context_get, "cuCtxGetCurrent");
  find(api->context_device, "cuCtxGetDevice");
  find(api->pointer_attributes, "cuPointerGetAttributes");
  find(api->allocate, "cuMemAlloc_v2");
  find(api->free, "cuMemFree_v2");
  find(api->set_async, "cuMemsetD8Async");
  find(api->host_register, "cuMemHostRegister_v2");
  find(api->host_unregister, "cuMemHostUnregister");
  find(api->ipc_get, "cuIpcGetMemHandle");
  find(api->ipc_open, "cuIpcOpenMemHandle_v2");
  find(api->ipc_close, "cuIpcCloseMemHandle");
  find(api->exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find(api->stream_create, "cuStreamCreate");
  find(api->stream_destroy, "cuStreamDestroy_v2");
  find(api->stream_synchronize, "cuStreamSynchronize");
  find(api->stream_context, "cuStreamGetCtx");
  find(api->event_create, "cuEventCreate");
  find(api->event_destroy, "cuEventDestroy_v2");
  find(api->event_record, "cuEventRecord");
  find(api->event_query, "cuEventQuery");
  find(api->copy_async, "cuMemcpyAsync");
  find(api->copy_2d_async, "cuMemcpy2DAsync_v2");
  if (!complete) return nullptr;

  // The batched copy changed its arguments in CUDA 13, so it is asked for by version.
  cuda::Function<const char*, void*, int, std::uint64_t, int*> by_version;
  find(by_version, "cuGetProcAddress_v2");
  if (complete) by_version("cuMemcpyBatchAsync", &api->copy_batch_async.pointer, 12080, 0, nullptr);
  // Two threads may get here at once. The one that loses frees its table.
  const cuda::Api* first = nullptr;
  return found_api.compare_exchange_strong(first, api.get()) ? api.release() : first;
}

}  // namespace

constinit std::atomic<void* const*> detail::load_sign = &always_look;
constinit std::atomic<std::uint64_t> cuda::calls = 0;

bool detail::look_for_driver() { return cuda::loaded_api() != nullptr; }

const cuda::Api* cuda::loaded_api() {
  if (const Api* const known = found_api.load(std::memory_order_acquire)) return known;
  const unsigned long long loads = loads_so_far();
  if (loads == loads_seen) return found_api;
  void* const library = dlopen(driver_name, RTLD_LAZY | RTLD_NOLOAD);
  const Api* const api = library == nullptr ? nullptr : bind(library);
  loads_seen = loads;
  return api;
}

const cuda::Api& cuda::api() {
  static const Api& initialised = []() -> const Api& {
    void* const library = dlopen(driver_name, RTLD_LAZY);
    if (library == nullptr) {
      throw make_error(errc::unsupported,
                       "CUDA cannot be used: {}; install NVIDIA's driver, or give the container a "
                       "GPU",
                       dlerror());  // NOLINT(concurrency-mt-unsafe): it is per thread
    }
    const Api* const found = bind(library);
    if (found == nullptr) throw Error(errc::unsupported, "the CUDA driver is older than CUDA 11");
    if (const Result result = found->init(0); result != success)
      throw Error(errc::unsupported, error(result, "CUDA cannot be used").what());
    return *found;
  }();
  return initialised;
}

Error cuda::error(Result result, std::string_view what) {
  const char* text = nullptr;
  found_api.load()->error_string(result, &text);
  return make_error(result == out_of_memory ? errc::resource_limit : errc::io_error,
                    "{}: {} (CUDA error {})", what, text == nullptr ? "unknown" : text,
                    static_cast<int>(result));
}

OwnLibraries::OwnLibraries() : last_before_(last_library()) {}

// The dynamic linker appends each library to a list, so nothing has been loaded while the entry
// that is last now has no successor. That entry must stay, so this holds its library. It holds none
// that the program may want to unload.
OwnLibraries::~OwnLibraries() {
  const std::string last = last_library();
  if (last == last_before_ && last != last_at_start()) return;
  void* const library = dlopen(last.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  link_map* entry = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &entry) != 0) return;
  detail::load_sign =
      cuda::loaded_api() != nullptr ? &always_look : reinterpret_cast<void* const*>(&entry->l_next);
}

}  // namespace farpoint::device
