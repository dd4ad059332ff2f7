// How Farpoint finds the CUDA driver, and what it asks of it.

#include "device/gpu.hpp"
#include "device/stream.hpp"

namespace farpoint::test {
namespace {

TEST_CASE("a driver that is loaded after the node is noticed, and none is loaded before",
          "[device]") {
  Pair pair(shm_mapped());
  NodeProcess user(pair.options("late"));
  user.open("owner");
  const bool loaded_early = user.run([](ProcessState& state) {
    result(state.ep.put(Bytes(8), state.remote.at(0)));
    const bool early = read_file("/proc/self/maps").find("libcuda.so") != std::string::npos;
    // This loads it as another library would, with no call to Farpoint.
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == nullptr)
      driver = dlopen(build_path("test/device/simulator/libcuda.so.1").c_str(), RTLD_NOW);
    ensure(driver != nullptr && device::driver_loaded(), "the driver is noticed");
    const Buffer local(Kind::plain, 8);
    upload(local.bytes(), pattern(8, 1));
    result(state.ep.put(local.bytes(), state.remote.at(0)));
    return early;
  });
  CHECK(has_pattern(pair.read(0, 8), 1));
  // UCX's own CUDA module loads it, where it can.
  CHECK(loaded_early == row("cuda_copy").absent.empty());
}

TEST_CASE("locations follow the driver and CUDA_VISIBLE_DEVICES", "[device]") {
  require_simulator();
  const Job job;
  const auto describe = [](ProcessState& state) {
    const Buffer last(Kind::plain, 8);
    const Segment segment =
        state.node->allocate("gpu", 8, {.location = "cuda:" + std::to_string(device::count() - 1)});
    return state.node->register_memory(last.bytes()).location() + ' ' +
           device::bus_ids().at(device::find(segment.bytes().data()).value().ordinal);
  };
  CHECK(NodeProcess(job.options("all")).run(describe) == "cuda:1 0000:41:00.0");
  CHECK(NodeProcess(job.options("one"), {.env = {"CUDA_VISIBLE_DEVICES=1"}}).run(describe) ==
        "cuda:0 0000:41:00.0");
  CHECK(NodeProcess(job.options("swapped"), {.env = {"CUDA_VISIBLE_DEVICES=1,0"}}).run(describe) ==
        "cuda:1 0000:40:00.0");
}

VARIANT_TEST("host memory is not registered with CUDA, and no context is made for it",
             "[device][verbs]", .rows = "shm,tcp,rc_v") {
  require_simulator();
  GpuPair pair(variant, Kind::plain, 64);
  NodeProcess user(pair.options("host user"));
  CHECK(user.run([](ProcessState& state) {
    load_driver();
    const Endpoint ep = result(state.node->connect("owner"));
    result(ep.put(Bytes(64), result(ep.open("gpu")).at(0)));
    return !device::in_use(0) && !device::in_use(1);
  }));
  CHECK(user.run([](ProcessState& state) {
    const device::UseDevice device(0);
    const auto pinned = reinterpret_cast<std::uint64_t (*)()>(
        dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "simulated_cuda_pinned_bytes"));
    const std::uint64_t before = pinned();
    const Segment segment = state.node->allocate("host", 4 * MiB);
    return pinned() - before;
  }) == 0);
}

TEST_CASE("copies at even distances are found", "[device]") {
  std::array<std::byte, 100> bytes{};
  const auto count = [&](std::initializer_list<std::array<std::size_t, 3>> list) {
    std::vector<device::Copy> copies;
    for (const auto& [to, from, size] : list)
      copies.push_back({&bytes.at(to), &bytes.at(from), size});
    return device::evenly_spaced(copies);
  };
  CHECK(count({{0, 50, 4}, {10, 54, 4}, {20, 58, 4}}) == 3);
  CHECK(count({{0, 50, 4}, {10, 54, 4}, {21, 58, 4}}) == 2);
  CHECK(count({{0, 50, 4}, {10, 54, 3}}) == 1);
  CHECK(count({{10, 50, 4}, {0, 54, 4}}) == 1);
  CHECK(count({{0, 50, 4}, {10, 50, 4}}) == 1);
}

}  // namespace
}  // namespace farpoint::test
