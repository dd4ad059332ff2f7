// The simulated driver's memory: plain, managed, pooled and virtual, and its IPC handles.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <map>
#include <mutex>
#include <string>

#include "state.hpp"

namespace simulator {
namespace {

enum class Kind { plain, imported, managed, pooled, reserved };

/// The program sees `base`, which faults unless the memory is managed. The bytes are at `shadow`.
struct Allocation {
  Kind kind;
  Address base;
  std::size_t size;
  char* shadow;
  int fd;
  Context* context;
  std::uint64_t id;
};

struct IpcHandle {
  int pid;
  int fd;
  std::size_t size;
  std::uint64_t id;
  std::array<char, 40> rest;
};

struct Memory {
  std::mutex mutex;
  std::map<Address, Allocation> allocations;
  std::uint64_t ids = 0;
  std::atomic<std::uint64_t> pinned_bytes = 0;
};

Memory& memory() {
  static Memory& made = *new Memory;
  return made;
}

// NOLINTNEXTLINE(performance-no-int-to-ptr)
char* pointer_to(Address address) { return reinterpret_cast<char*>(address); }

std::optional<Allocation> find(Address address) {
  const std::scoped_lock lock(memory().mutex);
  auto next = memory().allocations.upper_bound(address);
  if (next == memory().allocations.begin()) return {};
  const Allocation& found = (--next)->second;
  return address < found.base + found.size ? std::optional(found) : std::nullopt;
}

Result map(Kind kind, Address* address, int fd, std::size_t size) {
  void* const shadow = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  void* const base = kind == Kind::managed
                         ? shadow
                         : mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (shadow == MAP_FAILED || base == MAP_FAILED) return out_of_memory;
  *address = reinterpret_cast<Address>(base);
  const std::scoped_lock lock(memory().mutex);
  memory().allocations[*address] = {kind, *address,  size,          static_cast<char*>(shadow),
                                    fd,   current(), ++memory().ids};
  return ok;
}

Result allocate(Kind kind, Address* address, std::size_t size) {
  if (current() == nullptr) return invalid_context;
  if (forbidden_by_capture()) return capture_unsupported;
  if (size == 0) return invalid_value;
  if (size > std::size_t{8} << 30U) return out_of_memory;
  const int fd = memfd_create("simulated-gpu", MFD_CLOEXEC);
  if (fd < 0 || ftruncate(fd, static_cast<off_t>(size)) != 0) return out_of_memory;
  const Result result = map(kind, address, fd, size);
  // New memory is not zeroed.
  if (result == ok) *reachable(*address, 1) = 'x';
  return result;
}

Result unmap(Address address) {
  const auto found = find(address);
  if (!found) return invalid_value;
  drain_all();
  {
    const std::scoped_lock lock(memory().mutex);
    memory().allocations.erase(found->base);
  }
  if (found->kind != Kind::managed) munmap(pointer_to(found->base), found->size);
  munmap(found->shadow, found->size);
  close(found->fd);
  return ok;
}

Result attribute(void* out, int which, const std::optional<Allocation>& found) {
  enum {
    context = 1,
    memory_type = 2,
    buffer_id = 7,
    is_managed = 8,
    ordinal = 9,
    fit_for_ipc = 10,
    range_start = 11,
    range_size = 12,
    handle_types = 14,
    pool = 17,
  };
  const auto is = [&](Kind kind) { return found && found->kind == kind; };
  switch (which) {
    case context:
      return give(out,
                  found && !is(Kind::pooled) && !is(Kind::reserved) ? found->context : nullptr);
    case memory_type:
      return give(out, found ? 2 : 0);
    case buffer_id:
      return give(out, found ? found->id : 0);
    case is_managed:
      return give(out, is(Kind::managed) ? 1 : 0);
    case ordinal:
      return give(out, found ? found->context->ordinal : -2);
    case fit_for_ipc:
      return give(out, is(Kind::plain));
    case range_start:
      return give(out, found ? found->base : 0);
    case range_size:
      return give(out, found ? found->size : 0);
    case handle_types:
    case pool:
      return give(out, std::uint64_t{0});
    default:
      return invalid_value;
  }
}

}  // namespace

char* reachable(Address address, std::size_t size) {
  const auto found = find(address);
  if (!found) return pointer_to(address);
  const bool inside = address + size <= found->base + found->size;
  return inside ? found->shadow + (address - found->base) : nullptr;
}

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): the driver's names.
extern "C" {

Result cuMemAlloc_v2(Address* address, std::size_t size) {
  return allocate(Kind::plain, address, size);
}
Result cuMemAllocManaged(Address* address, std::size_t size, unsigned) {
  return allocate(Kind::managed, address, size);
}
Result cuMemAllocAsync(Address* address, std::size_t size, Stream*) {
  return allocate(Kind::pooled, address, size);
}
Result cuMemFree_v2(Address address) { return unmap(address); }

// A reserved range is backed as a whole from the start, so mapping a handle into it does nothing.
Result cuMemAddressReserve(Address* address, std::size_t size, std::size_t, Address,
                           std::uint64_t) {
  return allocate(Kind::reserved, address, size);
}
Result cuMemAddressFree(Address address, std::size_t) { return unmap(address); }
Result cuMemGetAllocationGranularity(std::size_t* size, const void*, int) {
  return give(size, std::size_t{2} << 20U);
}
Result cuMemCreate(std::uint64_t* handle, std::size_t, const char* properties, std::uint64_t) {
  // The second field lists the ways in which it may be shared, and none is simulated.
  int shared_by = 0;
  std::memcpy(&shared_by, properties + sizeof(int), sizeof shared_by);
  return shared_by == 0 ? give(handle, std::uint64_t{1}) : not_supported;
}
Result cuMemMap(Address address, std::size_t size, std::size_t, std::uint64_t, std::uint64_t) {
  return find(address) && reachable(address, size) != nullptr ? ok : invalid_value;
}
Result cuMemUnmap() { return ok; }
Result cuMemRelease() { return ok; }
Result cuMemSetAccess() { return ok; }
Result cuMemRetainAllocationHandle() { return invalid_value; }

Result cuMemGetAddressRange_v2(Address* base, std::size_t* size, Address address) {
  if (current() == nullptr) return invalid_context;
  const auto found = find(address);
  if (!found) return not_found;
  if (base != nullptr) *base = found->base;
  if (size != nullptr) *size = found->size;
  return ok;
}
Result cuPointerGetAttribute(void* out, int which, Address address) {
  if (!initialised()) return not_initialised;
  const auto found = find(address);
  return found ? attribute(out, which, found) : invalid_value;
}
Result cuPointerGetAttributes(unsigned count, const int* which, void** out, Address address) {
  if (!initialised()) return not_initialised;
  const auto found = find(address);
  for (unsigned i = 0; i < count; ++i) attribute(out[i], which[i], found);
  return ok;
}
Result cuPointerSetAttribute(const void*, int, Address) { return ok; }

Result cuMemHostRegister_v2(void*, std::size_t size, unsigned) {
  if (current() == nullptr) return invalid_context;
  if (forbidden_by_capture()) return capture_unsupported;
  memory().pinned_bytes += size;
  return ok;
}
Result cuMemHostUnregister(void*) { return ok; }
/// For tests: how much host memory has ever been registered.
std::uint64_t simulated_cuda_pinned_bytes() { return memory().pinned_bytes; }

Result cuIpcGetMemHandle(IpcHandle* handle, Address address) {
  if (current() == nullptr) return invalid_context;
  const auto found = find(address);
  if (!found || found->kind != Kind::plain) return invalid_value;
  return give(handle, IpcHandle{getpid(), found->fd, found->size, found->id, {}});
}
Result cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned) {
  if (current() == nullptr || handle.pid == getpid()) return invalid_context;
  if (setting("SIMULATED_CUDA_IPC", 1) == 0) return map_failed;
  const std::string path =
      "/proc/" + std::to_string(handle.pid) + "/fd/" + std::to_string(handle.fd);
  const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  return fd < 0 ? map_failed : map(Kind::imported, address, fd, handle.size);
}
Result cuIpcCloseMemHandle(Address address) {
  return current() == nullptr ? invalid_context : unmap(address);
}

Result cuMemExportToShareableHandle() { return not_supported; }
Result cuMemGetAllocationPropertiesFromHandle() { return not_supported; }
Result cuMemImportFromShareableHandle() { return not_supported; }
Result cuMemPoolDestroy() { return not_supported; }
Result cuMemPoolExportPointer() { return not_supported; }
Result cuMemPoolExportToShareableHandle() { return not_supported; }
Result cuMemPoolImportFromShareableHandle() { return not_supported; }
Result cuMemPoolImportPointer() { return not_supported; }
Result cuMemPoolSetAccess() { return not_supported; }
Result cuMemRangeGetAttribute() { return not_supported; }
}
// NOLINTEND(readability-identifier-naming, readability-named-parameter)

}  // namespace simulator
