// Puts and gets with CUDA memory on either side.

#include <numeric>
#include <random>

#include "device/gpu.hpp"

namespace farpoint::test {
namespace {

/// The offsets of so many blocks, with gaps between them and in a random order.
std::vector<std::uint64_t> scattered(std::size_t count, std::size_t size, unsigned seed) {
  std::vector<std::uint64_t> offsets(count);
  for (std::size_t i = 0; i < count; ++i) offsets[i] = i * (size + 64);
  std::ranges::shuffle(offsets, std::mt19937(seed));
  return offsets;
}

void check_both_ways(GpuPair& pair, const RemoteSegment& remote, std::span<std::byte> local,
                     const std::string& segment) {
  constexpr std::size_t count = 64;
  constexpr std::size_t size = 64 * KiB;
  const auto here = scattered(count, size, 1);
  const auto there = scattered(count, size, 2);
  Batch batch;
  const Bytes source = pattern(local.size(), 3);
  Bytes put(local.size());
  Bytes got(local.size());
  for (std::size_t i = 0; i < count; ++i) {
    batch.add(local.subspan(here[i], size), remote.at(there[i]));
    copy_to(put, there[i], std::span(source).subspan(here[i], size));
    copy_to(got, here[i], std::span(source).subspan(here[i], size));
  }
  upload(local, source);
  // The owner looks as soon as it has the notification.
  auto seen = pair.owner.start(
      [](ProcessState& state, const std::string& name) {
        result(state.node->next_notification());
        return checksum(download(state.bytes(name)));
      },
      segment);
  REQUIRE(outcome(pair.ep.put(batch, {.notify = "landed"})) == ok);
  CHECK(seen.get() == checksum(put));
  upload(local, Bytes(local.size()));
  REQUIRE(outcome(pair.ep.get(batch)) == ok);
  CHECK(same(download(local), got));

  // These are a word, an odd piece, and more than a chunk.
  for (const std::size_t length : {std::size_t{8}, std::size_t{301}, 3 * MiB + 1}) {
    upload(local, pattern(length, length));
    pair.ep.put(local.first(length), remote.at(8));
    pair.ep.fence();
    REQUIRE(outcome(pair.ep.get(local.last(length), remote.at(8))) == ok);
    CHECK(has_pattern(download(local.last(length)), length));
  }
}

constexpr std::size_t extent = 7 * MiB;

// These make each copy of the simulated driver end well after its call.
const ScopedEnv slow_copies("SIMULATED_CUDA_DELAY_US", "300");

VARIANT_TEST("bytes move rightly between host and CUDA memory on either side",
             "[device][short][verbs]", .rows = "shm,tcp,rc_v,rc_x,dc_x",
             .paths = "first,shm carried,tcp direct") {
  const auto [here, there] =
      GENERATE(std::pair(Kind::plain, Kind::plain), std::pair(Kind::plain, Kind::host),
               std::pair(Kind::host, Kind::plain));
  CAPTURE(here, there);
  const Buffer local(here, extent);
  GpuPair pair(variant, there, extent);
  const bool registered = variant.backing == Backing::allocated;
  const Memory memory = registered ? pair.node.register_memory(local.bytes()) : Memory();
  if (there == Kind::host) {
    check_both_ways(pair, pair.data, local.bytes(), "data");
  } else {
    check_both_ways(pair, pair.remote, local.bytes(), "gpu");
  }
}

VARIANT_TEST("managed, pooled and virtual memory take the staged way", "[device]",
             .rows = "shm,tcp", .paths = "first") {
  const Kind kind = GENERATE(Kind::managed, Kind::pooled, Kind::virtual_memory);
  CAPTURE(kind);
  const Buffer local(kind, extent);
  GpuPair pair(variant, kind, extent);
  CHECK(pair.remote.path() == Path::carried);
  CHECK(pair.remote.route().staged);
  check_both_ways(pair, pair.remote, local.bytes(), "gpu");
}

VARIANT_TEST("pages of many CUDA regions move under a grant, until it is revoked", "[device]",
             .rows = "shm,tcp", .paths = "first,shm carried") {
  const Kind here = GENERATE(Kind::plain, Kind::host);
  const std::array layers{Buffer(here, MiB), Buffer(here, MiB)};
  GpuPair pair(variant, Kind::plain, 4096);
  const std::uint64_t grant = pair.owner.run([](ProcessState& state) {
    const auto own = std::make_shared<std::array<Buffer, 2>>(
        std::array{Buffer(Kind::plain, 2 * MiB), Buffer(Kind::plain, 2 * MiB)});
    const Segment kv = state.node->expose("kv", std::array{own->at(0).bytes(), own->at(1).bytes()},
                                          {.keep_alive = own});
    for (const auto region : kv.regions()) upload(region, Bytes(region.size()));
    state.segments["kv"] = kv;
    const auto made = std::make_shared<Grant>(kv.grant());
    state.kept = made;
    return made->id();
  });
  const RemoteSegment kv = result(pair.ep.open("kv"));
  std::vector<std::uint64_t> forward(128);
  std::iota(forward.begin(), forward.end(), 0);
  const std::vector<std::uint64_t> backward(forward.rbegin(), forward.rend());
  Batch batch;
  batch.add_pages(pair.node.register_memory(std::array{layers[0].bytes(), layers[1].bytes()}), kv,
                  {.size = 512, .rows = 16}, {.indices = forward},
                  {.indices = backward, .offset = 512, .pitch = 1024});
  const Bytes source = pattern(MiB, 1);
  Bytes expected(2 * MiB);
  for (std::size_t row = 0; row < 2048; ++row) {
    copy_to(expected, backward[row / 16] * 16 * KiB + row % 16 * KiB + 512,
            std::span(source).subspan(row * 512, 512));
  }
  for (const Buffer& layer : layers) upload(layer.bytes(), source);

  auto seen = pair.owner.start([](ProcessState& state) {
    result(std::static_pointer_cast<Grant>(state.kept)->landed(1));
    return checksum(download(state.segments.at("kv").regions()[1]));
  });
  REQUIRE(outcome(pair.ep.put(batch, {.grant = grant})) == ok);
  CHECK(seen.get() == checksum(expected));
  upload(layers[1].bytes(), Bytes(MiB));
  REQUIRE(outcome(pair.ep.get(batch, {.grant = grant})) == ok);
  CHECK(same(download(layers[1].bytes()), source));

  auto revoked = pair.owner.start([](ProcessState& state) {
    const Grant& own = *std::static_pointer_cast<Grant>(state.kept);
    result(own.landed(3));
    result(own.revoke());
    for (const auto region : state.segments.at("kv").regions()) upload(region, Bytes(2 * MiB));
  });
  std::error_code code;
  for (int i = 0; i < 10'000 && !code; ++i) {
    Request<> first = pair.ep.put(batch, {.grant = grant});
    code = outcome(pair.ep.put(batch, {.grant = grant}));
    std::ignore = outcome(first);
  }
  CHECK(code == errc::withdrawn);
  revoked.get();
  CHECK(pair.owner.run([](ProcessState& state) {
    return std::ranges::all_of(state.segments.at("kv").regions(),
                               [](auto region) { return same(download(region), Bytes(2 * MiB)); });
  }));
}

TEST_CASE("CUDA memory is staged under TLS", "[device]") {
  const ScopedEnv encrypt("FARPOINT_ENCRYPT", "1");
  const Buffer local(Kind::plain, extent);
  GpuPair pair(tcp_carried(), Kind::plain, extent);
  check_both_ways(pair, pair.remote, local.bytes(), "gpu");
}

VARIANT_TEST("route and the statistics say what carries CUDA memory", "[device]", .rows = "shm,tcp",
             .paths = "first") {
  const Buffer local(Kind::plain, MiB);
  GpuPair pair(variant, Kind::plain, MiB);
  const bool ipc = variant.family == "shm";
  REQUIRE(outcome(pair.ep.put(local.bytes(), pair.remote.at(0))) == ok);
  const Route route = pair.remote.route("cuda:0");
  CHECK(route.path == (ipc ? Path::mapped : Path::carried));
  CHECK(route.transport == (ipc ? "cuda_ipc" : "tcp"));
  CHECK(route.staged == !ipc);
  CHECK(pair.data.route("cuda:0").staged == !ipc);
  CHECK_FALSE(pair.data.route().staged);

  const std::vector<Traffic> traffic = pair.node.stats().traffic;
  const auto used = std::ranges::find(traffic, MiB, &Traffic::bytes_sent);
  REQUIRE(used != traffic.end());
  CHECK(used->transport == route.transport);
  CHECK(used->operations == 1);
  CHECK((used->reason.find("staged") != std::string::npos) == !ipc);
}

TEST_CASE("a GPU segment is staged, with one warning, if CUDA IPC cannot map it", "[device]") {
  require_simulator();
  const ScopedEnv no_ipc("SIMULATED_CUDA_IPC", "0");
  const LogLines log(LogLevel::warn);
  const Buffer local(Kind::plain, extent);
  GpuPair pair(shm_mapped(), Kind::plain, extent);
  pair.owner.run([](ProcessState& state) {
    state.segments["other"] = state.node->allocate("other", 64, {.location = "cuda:0"});
  });
  CHECK(result(pair.ep.open("other")).path() == Path::carried);
  CHECK(log.count("peer access") == 1);
  check_both_ways(pair, pair.remote, local.bytes(), "gpu");
}

TEST_CASE("a node reaches its own GPU segment", "[device]") {
  const Job job;
  const Buffer local(Kind::plain, MiB);
  const Node node(job.options("loop"));
  const Segment segment = node.allocate("gpu", MiB, {.location = "cuda:0"});
  CHECK(same(download(segment.bytes()), Bytes(MiB)));
  const Endpoint ep = result(node.connect("loop"));
  const RemoteSegment remote = result(ep.open("gpu"));
  CHECK(remote.path() == Path::mapped);
  upload(local.bytes(), pattern(MiB, 1));
  REQUIRE(outcome(ep.put(local.bytes(), remote.at(0))) == ok);
  CHECK(has_pattern(download(segment.bytes()), 1));
}

VARIANT_TEST("any thread may post CUDA memory, whichever device is current", "[device][threads]",
             .rows = "shm,tcp", .paths = "first") {
  constexpr std::size_t threads = 3;
  constexpr std::size_t share = 256 * KiB;
  const Buffer local(Kind::plain, threads * share);
  GpuPair pair(variant, Kind::plain, threads * share);
  in_parallel(threads, [&](std::size_t thread) {
    std::optional<device::UseDevice> current;
    if (thread != 0) current.emplace(static_cast<int>(thread) % device::count());
    void* before = nullptr;
    call_driver("cuCtxGetCurrent", &before);
    const Endpoint ep = pair.connect();
    const std::span mine = local.bytes().subspan(thread * share, share);
    for (std::uint64_t round = 1; round <= 10; ++round) {
      upload(mine, pattern(share, round + thread));
      result(ep.put(mine, pair.remote.at(thread * share)));
      upload(mine, Bytes(share));
      result(ep.get(mine, pair.remote.at(thread * share)));
      ensure(has_pattern(download(mine), round + thread), "a get brings back what was put");
    }
    void* after = nullptr;
    call_driver("cuCtxGetCurrent", &after);
    ensure(before == after, "the thread's context stays as it was");
  });
  CHECK(same(pair.remote_bytes(), download(local.bytes())));
}

TEST_CASE("many pages between GPUs take few copies of the driver's", "[device]") {
  require_simulator();
  const bool batched = GENERATE(false, true);
  constexpr std::size_t count = 256;
  constexpr std::size_t size = 4 * KiB;
  const Buffer unused(Kind::plain, 8);
  GpuPair pair(shm_mapped(), Kind::plain, 2 * MiB);
  // Without a batched copy, only pages at even distances can share a call.
  std::vector<std::uint64_t> offsets = scattered(count, size, 1);
  if (!batched) std::ranges::sort(offsets);
  NodeProcess user(pair.options("gpu user"), {.env = {batched ? "SIMULATED_CUDA_VERSION=12080"
                                                              : "SIMULATED_CUDA_VERSION=12000"}});
  const std::uint64_t copies = user.run(
      [](ProcessState& state, const std::vector<std::uint64_t>& there) {
        const Buffer local(Kind::plain, count * size);
        upload(local.bytes(), pattern(count * size, 1));
        const Endpoint ep = result(state.node->connect("owner"));
        const RemoteSegment remote = result(ep.open("gpu"));
        Batch batch;
        for (std::size_t i = 0; i < count; ++i)
          batch.add(local.bytes().subspan(i * size, size), remote.at(there[i]));
        std::array<std::uint64_t, 2> counts{};
        call_driver("simulated_cuda_copies", counts.data());
        result(ep.put(batch));
        call_driver("simulated_cuda_copies", &counts[1]);
        return counts[1] - counts[0];
      },
      offsets);
  CHECK(copies == 1);
  const Bytes landed = pair.remote_bytes();
  const Bytes source = pattern(count * size, 1);
  for (std::size_t i = 0; i < count; ++i)
    REQUIRE(same(std::span(landed).subspan(offsets[i], size),
                 std::span(source).subspan(i * size, size)));
}

}  // namespace
}  // namespace farpoint::test
