#include "device/sharing.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/fork.hpp"
#include "device/cuda.hpp"
#include "device/driver.hpp"

namespace farpoint::device {
namespace {

/// The allocations that this process has mapped, by handle. Many segments may lie in one, and the
/// driver maps each only once for a process.
struct Mappings {
  struct Entry {
    std::byte* start;
    int ordinal;
    unsigned users;
  };
  std::mutex mutex;
  std::map<std::string, Entry> by_handle;
};

Mappings& mappings() {
  static Mappings& all = *new Mappings;
  return all;
}

/// Prefers the GPU that holds the memory. Any other needs peer access to that one.
int gpu_to_map_on(const std::string& bus_id) {
  const std::vector<std::string> ids = bus_ids();
  std::optional<int> chosen;
  for (int ordinal = 0; ordinal < std::ssize(ids); ++ordinal) {
    if ((!chosen || ids[ordinal] == bus_id) && in_use(ordinal)) chosen = ordinal;
  }
  if (!chosen)
    throw Error(errc::unsupported, "this process used no GPU when it opened the segment");
  return *chosen;
}

void unmap(const std::string& handle) {
  std::unique_lock lock(mappings().mutex);
  const auto entry = mappings().by_handle.find(handle);
  if (--entry->second.users != 0) return;
  const Mappings::Entry last = mappings().by_handle.extract(entry).mapped();
  lock.unlock();
  const UseDevice device(last.ordinal);
  cuda::api().ipc_close(last.start);
}

}  // namespace

std::optional<IpcKey> share(std::span<const std::byte> bytes) {
  const std::byte* const pointer = bytes.data();
  const std::optional<Allocation> allocation = find(pointer);
  if (!allocation || !allocation->shareable || allocation->managed ||
      std::to_address(bytes.end()) > std::to_address(allocation->bytes.end()))
    return std::nullopt;
  const UseDevice device(allocation->ordinal);
  cuda::IpcHandle handle{};
  if (cuda::api().ipc_get(&handle, allocation->bytes.data()) != cuda::success) return std::nullopt;
  return IpcKey{{handle.bytes.begin(), handle.bytes.end()},
                static_cast<std::uint64_t>(pointer - allocation->bytes.data()),
                bus_ids().at(allocation->ordinal)};
}

SharedMemory map(const IpcKey& key, std::uint64_t size) {
  constexpr unsigned enable_peer_access = 1;
  cuda::IpcHandle handle{};
  if (key.handle.size() != sizeof handle)
    throw Error(errc::bad_record, "its CUDA IPC handle has the wrong size");
  const int ordinal = gpu_to_map_on(key.bus_id);
  Mappings::Entry entry{};
  {
    const std::scoped_lock lock(mappings().mutex);
    auto known = mappings().by_handle.find(key.handle);
    if (known == mappings().by_handle.end()) {
      std::ranges::copy(key.handle, handle.bytes.begin());
      const UseDevice device(ordinal);
      void* start = nullptr;
      cuda::check(cuda::api().ipc_open(&start, handle, enable_peer_access),
                  "CUDA IPC, which needs one IPC namespace and peer access between the GPUs, "
                  "cannot map the segment");
      known = mappings()
                  .by_handle
                  .emplace(key.handle, Mappings::Entry{static_cast<std::byte*>(start), ordinal, 0})
                  .first;
    }
    ++known->second.users;
    entry = known->second;
  }
  const std::shared_ptr<std::byte> whole(
      entry.start, [name = key.handle, generation = fork_generation()](std::byte* /*start*/) {
        if (fork_generation() == generation) unmap(name);
      });
  const std::optional<Allocation> mapped = find(entry.start);
  if (mapped && (key.offset > mapped->bytes.size() || size > mapped->bytes.size() - key.offset))
    throw Error(errc::bad_record, "the segment lies outside its allocation on the GPU");
  return {{whole, entry.start + key.offset}, entry.ordinal};
}

bool pin(std::span<std::byte> pages, int ordinal) {
  constexpr unsigned portable = 1;
  const UseDevice device(ordinal);
  return cuda::api().host_register(pages.data(), pages.size(), portable) == cuda::success;
}

void unpin(std::span<std::byte> pages, int ordinal) {
  const UseDevice device(ordinal);
  cuda::api().host_unregister(pages.data());
}

}  // namespace farpoint::device
