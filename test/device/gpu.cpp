#include "device/gpu.hpp"

namespace farpoint::test {
namespace {

std::byte* allocate_virtual(int ordinal, std::size_t size) {
  struct Location {
    int type = 1;
    int id;
  };
  const struct {
    int pinned = 1;
    int shared_by = 0;
    Location location;
    std::array<std::uint64_t, 2> rest{};
  } properties{.location = {.id = ordinal}};
  const struct {
    Location location;
    int read_write = 3;
  } access{.location = {.id = ordinal}};
  constexpr std::size_t piece = 2 * MiB;
  constexpr std::uint64_t none = 0;
  size = (size + piece - 1) / piece * piece;
  std::byte* start = nullptr;
  call_driver("cuMemAddressReserve", &start, size, none, none, none);
  // Each piece has a handle of its own, as in PyTorch's expandable segments.
  for (std::size_t offset = 0; offset < size; offset += piece) {
    std::uint64_t handle = 0;
    call_driver("cuMemCreate", &handle, piece, &properties, none);
    call_driver("cuMemMap", start + offset, piece, none, handle, none);
  }
  call_driver("cuMemSetAccess", start, size, &access, std::size_t{1});
  return start;
}

}  // namespace

void load_driver() {
  static const bool loaded =
      device::count() > 0 ||
      (dlopen(build_path("test/device/simulator/libcuda.so.1").c_str(), RTLD_NOW) != nullptr &&
       device::count() > 0);
  ensure(loaded, "there is a CUDA driver");
}

void require_simulator() {
  load_driver();
  if (dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), "simulated_cuda_pinned_bytes") ==
      nullptr)
    not_applicable("it needs the simulated driver");
}

// Virtual memory is kept until the process ends.
Buffer::Buffer(Kind kind, std::size_t size) : size_(size) {
  if (kind == Kind::host) {
    const Pages pages(size);
    start_ = {pages.keep_alive(), pages.bytes().data()};
    return;
  }
  load_driver();
  const int ordinal = device::count() - 1;
  const device::UseDevice device(ordinal);
  std::byte* start = nullptr;
  if (kind == Kind::plain) call_driver("cuMemAlloc_v2", &start, size);
  if (kind == Kind::managed) call_driver("cuMemAllocManaged", &start, size, 1U);
  if (kind == Kind::pooled) call_driver("cuMemAllocAsync", &start, size, nullptr);
  if (kind == Kind::virtual_memory) start = allocate_virtual(ordinal, size);
  call_driver("cuCtxSynchronize");
  start_ = {start, [kind, ordinal](std::byte* bytes) {
              const device::UseDevice owner(ordinal);
              if (kind != Kind::virtual_memory) call_driver("cuMemFree_v2", bytes);
            }};
  upload(bytes(), Bytes(size));
}

void upload(std::span<std::byte> to, std::span<const std::byte> from) {
  device::copy(to.first(from.size()), from);
}

Bytes download(std::span<const std::byte> from) {
  Bytes bytes(from.size());
  device::copy(bytes, from);
  return bytes;
}

HeldStream::HeldStream() {
  load_driver();
  const device::UseDevice device(device::count() - 1);
  call_driver("cuStreamCreate", &native_, 1U);
  void (*const hold)(void*) = [](void* flag) { static_cast<std::atomic_flag*>(flag)->wait(false); };
  call_driver("cuLaunchHostFunc", native_, hold, &open_);
}

HeldStream::~HeldStream() {
  open();
  call_driver("cuStreamSynchronize", native_);
  call_driver("cuStreamDestroy_v2", native_);
}

GpuPair::GpuPair(const Variant& chosen, Kind kind, std::size_t size) : Pair(chosen, size) {
  owner.run(
      [](ProcessState& state, Kind of, std::size_t bytes) {
        // The segment starts inside its allocation, as a tensor does.
        constexpr std::size_t before = 512;
        const auto buffer = std::make_shared<Buffer>(of, before + bytes);
        state.segments["gpu"] =
            state.node->expose("gpu", buffer->bytes().subspan(before), {.keep_alive = buffer});
      },
      kind, size);
  remote = result(ep.open("gpu"));
}

void GpuPair::fill_remote(std::uint64_t seed) {
  owner.run(
      [](ProcessState& state, std::uint64_t with) {
        upload(state.bytes("gpu"), pattern(state.bytes("gpu").size(), with));
      },
      seed);
}

Bytes GpuPair::remote_bytes() {
  return owner.run([](ProcessState& state) { return download(state.bytes("gpu")); });
}

}  // namespace farpoint::test
