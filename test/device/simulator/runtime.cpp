// The calls of CUDA's runtime, libcudart.so.11.0, that UCX 1.14 to 1.16 make.

#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): CUDA's names.
extern "C" {

int cuInit(unsigned);
int cuGetErrorString(int, const char**);
int cuDeviceGetCount(int*);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxGetCurrent(void**);
int cuCtxSetCurrent(void*);
int cuEventCreate(void**, unsigned);
int cuEventDestroy_v2(void*);
int cuEventQuery(void*);
int cuEventRecord(void*, void*);
int cuMemHostRegister_v2(void*, std::size_t, unsigned);
int cuMemHostUnregister(void*);
int cuMemcpyAsync(void*, const void*, std::size_t, void*);
int cuStreamCreate(void**, unsigned);
int cuStreamDestroy_v2(void*);
int cuStreamSynchronize(void*);
}

namespace {

/// Unlike the driver, the runtime gives a thread that has no context the first GPU's.
template <class... Arguments>
int with_context(int (*call)(Arguments...), Arguments... arguments) {
  void* context = nullptr;
  if (const int result = cuInit(0); result != 0) return result;
  cuCtxGetCurrent(&context);
  if (context == nullptr && cuDevicePrimaryCtxRetain(&context, 0) == 0) cuCtxSetCurrent(context);
  return call(arguments...);
}

}  // namespace

extern "C" {

const char* cudaGetErrorString(int code) {
  const char* text = nullptr;
  cuGetErrorString(code, &text);
  return text;
}
int cudaGetDeviceCount(int* count) {
  const int result = cuInit(0);
  return result == 0 ? cuDeviceGetCount(count) : result;
}
int cudaEventCreateWithFlags(void** event, unsigned flags) {
  return with_context(cuEventCreate, event, flags);
}
int cudaEventDestroy(void* event) { return with_context(cuEventDestroy_v2, event); }
int cudaEventQuery(void* event) { return with_context(cuEventQuery, event); }
int cudaEventRecord(void* event, void* stream) {
  return with_context(cuEventRecord, event, stream);
}
int cudaHostRegister(void* bytes, std::size_t size, unsigned flags) {
  return with_context(cuMemHostRegister_v2, bytes, size, flags);
}
int cudaHostUnregister(void* bytes) { return with_context(cuMemHostUnregister, bytes); }
int cudaMemcpyAsync(void* to, const void* from, std::size_t size, int, void* stream) {
  return with_context(cuMemcpyAsync, to, from, size, stream);
}
int cudaStreamCreateWithFlags(void** stream, unsigned flags) {
  return with_context(cuStreamCreate, stream, flags);
}
int cudaStreamDestroy(void* stream) { return with_context(cuStreamDestroy_v2, stream); }
int cudaStreamSynchronize(void* stream) { return with_context(cuStreamSynchronize, stream); }
}
// NOLINTEND(readability-identifier-naming, readability-named-parameter)
