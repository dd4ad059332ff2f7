// The simulated driver's devices and contexts.

#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#include "state.hpp"

namespace simulator {
namespace {

constexpr int installed_devices = 2;
constexpr int first_bus = 0x40;

std::atomic<pid_t> initialised_in = 0;
std::array<Context, installed_devices> contexts{{{.ordinal = 0}, {.ordinal = 1}}};
thread_local std::array<Context*, 32> stack;
thread_local std::size_t depth = 0;

/// The installed device behind each ordinal.
const std::vector<int>& visible() {
  static const std::vector<int>& devices = *[] {
    const char* const listed = std::getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream text(listed == nullptr ? "0,1" : listed);
    auto* const found = new std::vector<int>;
    for (int device = 0; text >> device && device >= 0 && device < installed_devices &&
                         found->size() < contexts.size();
         text.ignore())
      found->push_back(device);
    return found;
  }();
  return devices;
}

Result check_device(int ordinal) {
  if (!initialised()) return not_initialised;
  return ordinal >= 0 && ordinal < std::ssize(visible()) ? ok : invalid_device;
}

int driver_version() { return setting("SIMULATED_CUDA_VERSION", 13000); }

}  // namespace

bool initialised() { return initialised_in == getpid(); }

Context* current() { return depth == 0 ? nullptr : stack.at(depth - 1); }

int setting(const char* name, int otherwise) {
  const char* const text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoi(text);
}

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): the driver's names.
extern "C" {

Result cuInit(unsigned) {
  if (visible().empty()) return no_device;
  pid_t nobody = 0;
  initialised_in.compare_exchange_strong(nobody, getpid());
  return initialised() ? ok : not_initialised;
}
Result cuDriverGetVersion(int* version) { return give(version, driver_version()); }
Result cuGetErrorString(int code, const char** text) {
  return give(text, code == invalid_context  ? "invalid device context"
                    : code == not_supported  ? "operation not supported"
                    : code == no_device      ? "no CUDA-capable device is detected"
                    : code == out_of_memory  ? "out of memory"
                    : code == map_failed     ? "mapping of buffer object failed"
                    : code == invalid_handle ? "invalid resource handle"
                                             : "invalid argument");
}

Result cuDeviceGetCount(int* count) {
  return initialised() ? give(count, static_cast<int>(visible().size())) : not_initialised;
}
Result cuDeviceGet(int* device, int ordinal) {
  return check_device(ordinal) == ok ? give(device, ordinal) : check_device(ordinal);
}
Result cuDeviceGetName(char* name, int size, int) {
  std::snprintf(name, size, "Simulated GPU");
  return ok;
}
Result cuDeviceGetPCIBusId(char* text, int size, int device) {
  std::snprintf(text, size, "0000:%02X:00.0", first_bus + visible().at(device));
  return ok;
}
Result cuDeviceGetUuid_v2(char* uuid, int device) {
  std::memset(uuid, 'a' + visible().at(device), 16);
  return ok;
}
Result cuDeviceGetUuid(char* uuid, int device) { return cuDeviceGetUuid_v2(uuid, device); }
Result cuDeviceTotalMem_v2(std::size_t* bytes, int) { return give(bytes, std::size_t{8} << 30U); }
Result cuDeviceGetAttribute(int* value, int which, int device) {
  enum { pci_bus = 33, unified_addressing = 41, major_capability = 75 };
  if (check_device(device) != ok) return check_device(device);
  return give(value, which == pci_bus              ? first_bus + visible().at(device)
                     : which == major_capability   ? 9
                     : which == unified_addressing ? 1
                                                   : 0);
}

Result cuDevicePrimaryCtxRetain(Context** context, int device) {
  if (check_device(device) != ok) return check_device(device);
  ++contexts.at(device).retained;
  return give(context, &contexts.at(device));
}
Result cuDevicePrimaryCtxRelease_v2(int device) {
  --contexts.at(device).retained;
  return ok;
}
Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  if (check_device(device) != ok) return check_device(device);
  *flags = 0;
  return give(active, contexts.at(device).retained > 0 ? 1 : 0);
}

Result cuCtxGetCurrent(Context** context) {
  return initialised() ? give(context, current()) : not_initialised;
}
Result cuCtxPushCurrent_v2(Context* context) {
  if (context == nullptr || depth == stack.size()) return invalid_context;
  stack.at(depth++) = context;
  return ok;
}
Result cuCtxPopCurrent_v2(Context** context) {
  if (current() == nullptr) return invalid_context;
  if (context != nullptr) *context = current();
  --depth;
  return ok;
}
Result cuCtxSetCurrent(Context* context) {
  cuCtxPopCurrent_v2(nullptr);
  return context == nullptr ? ok : cuCtxPushCurrent_v2(context);
}
Result cuCtxGetDevice(int* device) {
  return current() == nullptr ? invalid_context : give(device, current()->ordinal);
}
Result cuCtxGetId(Context* context, unsigned long long* id) {
  if (context == nullptr) context = current();
  return context == nullptr ? invalid_context : give(id, 1ULL + context->ordinal);
}
Result cuCtxGetApiVersion(Context* context, unsigned* version) {
  return context != nullptr || current() != nullptr ? give(version, 3020U) : invalid_context;
}
Result cuCtxSetFlags(unsigned) { return current() == nullptr ? invalid_context : ok; }
Result cuCtxSynchronize() {
  if (current() == nullptr) return invalid_context;
  drain_all();
  return ok;
}

Result cuMemcpyBatchAsync(const Address*, const Address*, const std::size_t*, std::size_t,
                          const int*, const std::size_t*, std::size_t, std::size_t*, Stream*);

Result cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t,
                           int* found) {
  *function = nullptr;
  if (name == std::string_view("cuCtxSetFlags")) *function = reinterpret_cast<void*>(cuCtxSetFlags);
  // Only the arguments that it had in CUDA 12 are simulated.
  if (name == std::string_view("cuMemcpyBatchAsync") && version >= 12080 && version < 13000 &&
      driver_version() >= version)
    *function = reinterpret_cast<void*>(cuMemcpyBatchAsync);
  if (found != nullptr) *found = *function == nullptr ? 1 : 0;
  return *function == nullptr ? not_found : ok;
}
Result cuGetProcAddress(const char* name, void** function, int version, std::uint64_t flags) {
  return cuGetProcAddress_v2(name, function, version, flags, nullptr);
}

// UCX's module also links to libnvidia-ml.so.1. These GPUs have no NVLink and no fabric.
constexpr int nvml_not_supported = 3;
const char* nvmlErrorString(int) { return "not simulated"; }
int nvmlInit_v2() { return ok; }
int nvmlShutdown() { return ok; }
int nvmlDeviceGetHandleByIndex_v2() { return ok; }
int nvmlDeviceGetFieldValues() { return nvml_not_supported; }
int nvmlDeviceGetGpuFabricInfo(void*, char* info) {
  constexpr std::size_t size = 28;  // That of nvmlGpuFabricInfo_t, whose state 0 means no fabric.
  std::memset(info, 0, size);
  return ok;
}
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return nvml_not_supported; }
}
// NOLINTEND(readability-identifier-naming, readability-named-parameter)

}  // namespace simulator
