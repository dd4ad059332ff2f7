// Transfers of CUDA memory that wait for the GPU, are cancelled, or lose their segment or owner.

#include "device/gpu.hpp"

namespace farpoint::test {
namespace {

VARIANT_TEST("a transfer waits for a stream or an event, and holds up nothing else", "[device]",
             .rows = "shm,tcp", .paths = "first") {
  const bool by_event = GENERATE(false, true);
  const auto [kind, size] =
      GENERATE(std::pair(Kind::plain, MiB), std::pair(Kind::host, std::size_t{8}));
  const Buffer local(kind, size);
  const Buffer produced(Kind::plain, size);
  upload(produced.bytes(), pattern(size, 1));
  GpuPair pair(variant, Kind::plain, MiB);
  const RemoteSegment& remote = kind == Kind::host ? pair.data : pair.remote;

  HeldStream never;
  HeldStream stream;
  const device::UseDevice device(device::count() - 1);
  // A real driver would not return from a copy into pageable memory before the stream opens.
  if (kind == Kind::host) call_driver("cuMemHostRegister_v2", local.bytes().data(), size, 0U);
  call_driver("cuMemcpyAsync", local.bytes().data(), produced.bytes().data(), size,
              stream.native());
  void* event = nullptr;
  call_driver("cuEventCreate", &event, 2U);
  call_driver("cuEventRecord", event, stream.native());

  Request<> ahead =
      pair.connect().put(local.bytes(), remote.at(0), {.after = GpuWork::stream(never.native())});
  Request<> put =
      pair.ep.put(local.bytes(), remote.at(0),
                  {.notify = "layer",
                   .after = by_event ? GpuWork::event(event) : GpuWork::stream(stream.native())});
  Bytes other(8);
  CHECK(outcome(pair.ep.get(other, pair.remote.at(0))) == ok);
  CHECK_FALSE(put.wait_for(20ms));
  stream.open();
  CHECK(outcome(put) == ok);
  CHECK(pair.next_notification() == "layer");
  CHECK(has_pattern(kind == Kind::host ? pair.read(0, size) : pair.remote_bytes(), 1));

  ahead.cancel();
  CHECK(outcome(ahead) == errc::cancelled);
  const Error late = failure(pair.ep.put(
      local.bytes(), remote.at(0), {.timeout = 50ms, .after = GpuWork::stream(never.native())}));
  CHECK(late.code() == errc::timed_out);
  CHECK(mentions(late, "GPU"));
  CHECK(outcome(pair.ep.flush()) == ok);
  never.open();
  call_driver("cuEventDestroy_v2", event);
  if (kind == Kind::host) call_driver("cuMemHostUnregister", local.bytes().data());
}

VARIANT_TEST("transfers go on during the capture of a CUDA graph, and do not spoil it", "[device]",
             .rows = "shm,tcp", .paths = "first") {
  const Buffer local(Kind::plain, MiB);
  upload(local.bytes(), pattern(MiB, 1));
  GpuPair pair(variant, Kind::plain, MiB);
  void* stream = nullptr;
  void* graph = nullptr;
  {
    const device::UseDevice device(device::count() - 1);
    call_driver("cuStreamCreate", &stream, 1U);
  }
  call_driver("cuStreamBeginCapture_v2", stream, 0);
  CHECK(outcome(pair.ep.put(local.bytes(), pair.remote.at(0))) == ok);
  call_driver("cuStreamEndCapture", stream, &graph);
  call_driver("cuStreamDestroy_v2", stream);
  CHECK(has_pattern(pair.remote_bytes(), 1));
}

TEST_CASE(
    "a withdrawal waits until CUDA IPC is closed, and a kernel that delays that stops no link",
    "[device]") {
  require_simulator();
  const Buffer local(Kind::plain, MiB);
  GpuPair pair(shm_mapped(), Kind::plain, MiB);
  REQUIRE(pair.remote.path() == Path::mapped);
  HeldStream kernel;
  pair.owner.run(
      [](ProcessState& state) { state.requests.push_back(state.segments.at("gpu").withdraw()); });
  CHECK(eventually(
      [&] { return outcome(pair.ep.put(local.bytes(), pair.remote.at(0))) == errc::withdrawn; }));
  CHECK(outcome(pair.ep.put(local.bytes(), pair.data.at(0), {.notify = "still here"})) == ok);
  CHECK_FALSE(pair.owner.run([](ProcessState& state) { return state.requests[0].wait_for(20ms); }));
  kernel.open();
  CHECK(pair.owner.run([](ProcessState& state) { return outcome(state.requests[0]); }) == ok);
}

VARIANT_TEST("what cannot be done with CUDA memory is an error", "[device]", .rows = "shm,tcp",
             .paths = "first") {
  const Buffer local(Kind::plain, 2 * MiB);
  GpuPair pair(variant, Kind::plain, 4 * MiB);
  CHECK(outcome(pair.ep.send(1, local.bytes().first(8))) == errc::unsupported);
  CHECK(outcome(pair.node.recv(1, local.bytes())) == errc::unsupported);
  CHECK(outcome(pair.ep.fetch_add(pair.remote.at(0), std::uint64_t{1})) == errc::unsupported);
  CHECK(outcome(pair.ep.put({local.bytes().data() + 8, 2 * MiB}, pair.remote.at(0))) ==
        errc::out_of_bounds);
  CHECK(outcome(pair.ep.put(local.bytes(), pair.remote.at(3 * MiB))) == errc::out_of_bounds);
  CHECK(outcome(pair.ep.put(local.bytes(), pair.remote.at(0),
                            {.after = GpuWork::event(nullptr)})) == errc::invalid_argument);
  Bytes host(8);
  CHECK(error_of([&] { std::ignore = pair.node.expose("host", host, {.location = "cuda:0"}); }) ==
        errc::invalid_argument);
  CHECK(error_of([&] { std::ignore = pair.node.allocate("far", 8, {.location = "cuda:99"}); }) ==
        errc::not_found);
  CHECK(outcome(pair.ep.put(local.bytes(), pair.remote.at(0))) == ok);
}

VARIANT_TEST("a cancelled get of CUDA memory leaves its buffer alone once it has ended", "[device]",
             .rows = "shm,tcp", .paths = "first") {
  constexpr std::size_t size = 24 * MiB;
  const Buffer local(Kind::plain, size);
  GpuPair pair(variant, Kind::plain, size);
  pair.fill_remote(1);
  Request<> get = pair.ep.get(local.bytes(), pair.remote.at(0));
  get.cancel();
  const std::error_code code = outcome(get);
  CHECK((code == errc::cancelled || code == ok));
  upload(local.bytes(), Bytes(size));
  Bytes word(8);
  REQUIRE(outcome(pair.ep.get(word, pair.remote.at(0))) == ok);
  CHECK(same(download(local.bytes()), Bytes(size)));
}

VARIANT_TEST("nothing lands in a GPU segment once it is withdrawn", "[device][threads]",
             .rows = "shm,tcp", .paths = "first") {
  static constexpr std::size_t size = 4 * MiB;
  const Buffer local(Kind::plain, size);
  upload(local.bytes(), pattern(size, 1));
  GpuPair pair(variant, Kind::plain, size);
  auto withdrawn = pair.owner.start([](ProcessState& state) {
    result(state.node->next_notification());
    result(state.segments.at("gpu").withdraw());
    upload(state.bytes("gpu"), Bytes(size));
  });
  pair.ep.put(local.bytes(), pair.remote.at(0), {.notify = "begun"});
  std::error_code code;
  CHECK(eventually([&] {
    std::array puts{pair.ep.put(local.bytes(), pair.remote.at(0)),
                    pair.ep.put(local.bytes(), pair.remote.at(0))};
    std::ignore = outcome(puts[0]);
    return bool(code = outcome(puts[1]));
  }));
  CHECK(code == errc::withdrawn);
  withdrawn.get();
  CHECK(same(pair.remote_bytes(), Bytes(size)));
  CHECK(pair.ep.status() == ok);
}

VARIANT_TEST("a transfer of CUDA memory ends when either side is killed", "[device]",
             .rows = "shm,tcp", .paths = "first") {
  static constexpr std::size_t size = 8 * MiB;
  const Buffer local(Kind::plain, size);
  GpuPair pair(variant, Kind::plain, size);
  NodeProcess victim(pair.options("victim"));
  victim.run([](ProcessState& state) {
    const auto buffer = std::make_shared<Buffer>(Kind::plain, size);
    state.kept = buffer;
    state.ep = result(state.node->connect("owner"));
    state.remote = result(state.ep.open("gpu"));
    for (int i = 0; i < 16; ++i)
      state.requests.push_back(state.ep.put(buffer->bytes(), state.remote.at(0)));
    result(state.requests.front());
  });
  victim.kill();
  CHECK(outcome(pair.ep.get(local.bytes(), pair.remote.at(0))) == ok);

  std::vector<Request<>> puts(16);
  for (Request<>& put : puts) put = pair.ep.put(local.bytes(), pair.remote.at(0));
  pair.owner.kill();
  for (Request<>& put : puts) CHECK((outcome(put) == ok || put.status() == errc::peer_lost));
  CHECK(outcome(pair.ep.put(local.bytes(), pair.remote.at(0))) == errc::peer_lost);
}

}  // namespace
}  // namespace farpoint::test
