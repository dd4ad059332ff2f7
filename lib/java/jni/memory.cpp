// The native methods for segments, registered memory and grants.

#include <sys/mman.h>

#include <cerrno>

#include "request.hpp"

namespace farpoint::java {
namespace {

Fields describe(const Segment& segment) {
  return Fields(
      box(segment), segment.metadata(),
      Fields::list(segment.regions(), [](std::span<std::byte> bytes) { return bytes.size(); }),
      Fields::list(segment.regions(), [](std::span<std::byte> bytes) {
        return reinterpret_cast<std::uintptr_t>(bytes.data());
      }));
}

Fields describe(const Memory& memory) { return Fields(box(memory), memory.location()); }

SegmentOptions segment_options(Reader& in) {
  return {.access = static_cast<Access>(in.number()),
          .location = in.text(),
          .atomics = static_cast<AtomicAgent>(in.number()),
          .hidden = in.flag(),
          .unlisted = in.flag(),
          .metadata = in.text()};
}

std::vector<std::size_t> read_numbers(Reader& in) {
  std::vector<std::size_t> numbers(in.number());
  for (std::size_t& number : numbers) number = in.number();
  return numbers;
}

/// Reads what Regions.java wrote: the sizes, and then the addresses if there are no buffers.
std::vector<std::span<std::byte>> read_regions(jobjectArray buffers, Reader& in) {
  const std::vector<std::size_t> sizes = read_numbers(in);
  std::vector<std::byte*> starts;
  if (buffers != nullptr) starts = addresses_of(attached(), buffers);
  for (const std::size_t address : read_numbers(in))
    starts.push_back(reinterpret_cast<std::byte*>(address));
  std::vector<std::span<std::byte>> regions(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) regions[i] = {starts[i], sizes[i]};
  return regions;
}

/// A second mapping of a region's pages, which Java's buffers may use after the segment is gone.
struct Alias {
  // With an old size of 0, mremap maps the pages of a shared mapping a second time.
  Alias(void* pages, std::size_t length)
      : start(mremap(pages, 0, length, MREMAP_MAYMOVE)), size(length) {
    if (start != MAP_FAILED) return;
    throw Error(errno == ENOMEM ? errc::resource_limit : errc::unsupported,
                "cannot give a buffer for this segment, which needs host memory: " +
                    std::generic_category().message(errno));
  }
  Alias(const Alias&) = delete;
  Alias& operator=(const Alias&) = delete;
  ~Alias() { munmap(start, size); }
  void* start;
  std::size_t size;
};

void add_grants(const Natives& natives) {
  natives.add("grant", [](Segment& segment) {
    const Grant grant = segment.grant();
    return Fields(box(grant), grant.id());
  });
  natives.add("landed", [](Grant& grant, std::uint64_t transfers, jlong timeout) {
    return pending(grant.landed(transfers, {duration(timeout)}));
  });
  natives.add("count", [](Grant& grant) { return grant.count(); });
  natives.add("revoke", [](Grant& grant, jlong timeout) {
    return pending(grant.revoke({duration(timeout)}));
  });
  natives.add("startRevoking", [](Grant& grant) { std::ignore = grant.revoke(); });
}

}  // namespace

void add_memory_natives(JNIEnv* env) {
  const Natives natives(env, node_api_class);
  natives.add("allocate", [](Node& node, ByteArray name, Reader sizes, Reader in) {
    return describe(node.allocate(name.text, read_numbers(sizes), segment_options(in)));
  });
  natives.add("expose",
              [](Node& node, ByteArray name, jobjectArray buffers, Reader regions, Reader in) {
                SegmentOptions options = segment_options(in);
                if (buffers != nullptr) options.keep_alive = global_reference(buffers);
                return describe(node.expose(name.text, read_regions(buffers, regions), options));
              });
  natives.add("exposeFile", [](Node& node, ByteArray name, ByteArray file, Reader in) {
    return describe(node.expose_file(name.text, file.text, segment_options(in)));
  });
  natives.add("register", [](Node& node, jobjectArray buffers, Reader regions, ByteArray location) {
    return describe(
        node.register_memory(read_regions(buffers, regions), {.location = location.text}));
  });
  natives.add("memoryOf", [](Segment& segment) { return describe(Memory(segment)); });
  natives.add("startWithdrawing", [](Segment& segment) { std::ignore = segment.withdraw(); });
  natives.add("publish", [](Segment& segment, jlong timeout) {
    return pending(segment.publish({duration(timeout)}));
  });
  natives.add("withdraw", [](Segment& segment, jlong timeout) {
    return pending(segment.withdraw({duration(timeout)}));
  });
  natives.add("route", [](RemoteSegment& segment, ByteArray location) {
    const auto rail = [](auto& each) { return Fields(each.local_device, each.remote_device); };
    const Route route = segment.route(location.text);
    return Fields(route.path, route.transport, route.reason, Fields::list(route.rails, rail),
                  route.staged);
  });
  natives.add("alias", [](jlong address, std::size_t size) {
    return box(std::make_shared<Alias>(reinterpret_cast<void*>(address), size));
  });
  natives.add("aliasAddress",
              [](std::shared_ptr<Alias>& alias) { return reinterpret_cast<jlong>(alias->start); });
  natives.add("detachAlias", [](std::shared_ptr<Alias>& alias) {
    return mmap(alias->start, alias->size, PROT_READ | PROT_WRITE,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
  });
  add_grants(natives);
}

}  // namespace farpoint::java
