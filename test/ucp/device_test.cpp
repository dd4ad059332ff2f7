// CUDA memory, from threads that have any GPU current, or none.

#include <dlfcn.h>

#include <array>
#include <atomic>

#include "device/driver.hpp"
#include "ucp/compat/cuda.hpp"
#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

constexpr const char* cuda_rows = "cuda_copy,cuda_ipc";
constexpr int on_host = -1;

/// A region of zeroes on the host or on a GPU. Using it leaves no CUDA context current.
class Placed {
 public:
  explicit Placed(int gpu)
      : host_(gpu == on_host ? region_size : 0),
        device_(gpu == on_host ? nullptr : device::allocate(gpu, region_size)) {}
  /// Calls that function of the driver on the current GPU. The bytes are not zeroed.
  explicit Placed(const char* allocator) {
    void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
    // The last argument is the default stream for pooled memory, and "global" for managed memory.
    const auto allocate =
        reinterpret_cast<int (*)(std::byte**, std::size_t, std::size_t)>(dlsym(driver, allocator));
    const auto release = reinterpret_cast<int (*)(std::byte*)>(dlsym(driver, "cuMemFree_v2"));
    std::byte* bytes = nullptr;
    REQUIRE(allocate(&bytes, region_size, 1) == 0);
    device_.reset(bytes, release);
    REQUIRE(reinterpret_cast<int (*)()>(dlsym(driver, "cuCtxSynchronize"))() == 0);
  }

  std::span<std::byte> first(std::size_t size = region_size) {
    return {device_ ? device_.get() : host_.data(), size};
  }
  Bytes read(std::size_t size) {
    Bytes bytes(size);
    device::copy(bytes, first(size));
    return bytes;
  }
  void write(const Bytes& bytes) { device::copy(first(bytes.size()), bytes); }

 private:
  Bytes host_;
  std::shared_ptr<std::byte> device_;
};

// No thread of this process ever has a context current. The arguments are the row and the GPU.
TEST_ROLE("ucp.device-owner") {
  const ucp::Context context(context_options(row(args.at(0))));
  const ucp::Worker worker(context, {.progress_thread = true});
  Placed region(std::stoi(args.at(1)));
  const ucp::Memory memory(context, region.first());
  parent.send(to_text(worker.address()));
  parent.send(to_text(memory.pack()));
  parent.send_value(memory.address());
  const ucp::Endpoint back(worker, to_bytes(parent.receive()));
  while (const auto command = parent.next()) {
    const auto size = parent.receive_value<std::size_t>();
    if (command == "read") parent.send(to_text(region.read(size)));
    if (command == "return a message") {
      finish(worker.recv(region.first(size), 1));
      finish(back.send(region.first(size), 2));
    }
  }
  for (int gpu = 0; args.at(1) == std::to_string(on_host) && gpu < device::count(); ++gpu)
    ROLE_CHECK(!device::in_use(gpu));
}

/// A connection to a process that exposes a region on the host or on a GPU.
struct OwnerLink {
  OwnerLink(const Row& row, int gpu)
      : owner("ucp.device-owner", {.args = {row.name, std::to_string(gpu)}}),
        context(context_options(row)),
        worker(context, {.progress_thread = true}),
        address(to_bytes(owner.receive())),
        endpoint(worker, address),
        packed_key(to_bytes(owner.receive())),
        base(owner.receive_value<std::uint64_t>()),
        key(endpoint.unpack(packed_key)) {
    owner.send(to_text(worker.address()));
    finish(endpoint.flush());
  }

  void tell(const std::string& command, std::size_t size) {
    owner.send(command);
    owner.send_value(size);
  }
  Bytes read(std::size_t size) {
    tell("read", size);
    return to_bytes(owner.receive());
  }

  Peer owner;
  ucp::Context context;
  ucp::Worker worker;
  Bytes address;
  ucp::Endpoint endpoint;
  Bytes packed_key;
  std::uint64_t base;
  ucp::RemoteKey key;
};

void require_refusal(const std::function<void()>& attempt, const std::string& cause) {
  REQUIRE(error_of(attempt) == errc::unsupported);
  REQUIRE_THAT(message_of(attempt), contains(cause));
}

/// Returns false if this UCX is one that must refuse a put and a get of device memory, and does.
bool can_put(OwnerLink& link, std::span<std::byte> bytes) {
  if (!ucx_older_than(16)) return true;
  require_refusal([&] { finish(link.endpoint.put(bytes, link.base, link.key)); }, "UCX 1.16");
  require_refusal([&] { finish(link.endpoint.get(bytes, link.base, link.key)); }, "UCX 1.16");
  return false;
}

void check_message(OwnerLink& link, Placed& local, const Bytes& sent) {
  local.write(sent);
  link.tell("return a message", sent.size());
  finish(link.endpoint.send(local.first(sent.size()), 1));
  local.write(Bytes(sent.size()));
  finish(link.worker.recv(local.first(sent.size()), 2));
  REQUIRE((local.read(sent.size()) == sent));
}

void check_put_and_get(OwnerLink& link, Placed& local, const Bytes& sent) {
  const auto bytes = local.first(sent.size());
  local.write(sent);
  finish(link.endpoint.put(bytes, link.base, link.key));
  finish(link.endpoint.flush());
  REQUIRE((link.read(sent.size()) == sent));
  local.write(Bytes(sent.size()));
  const ucp::Memory memory(link.context, bytes);
  finish(link.endpoint.get(bytes, link.base, link.key, {.memory = &memory}));
  REQUIRE((local.read(sent.size()) == sent));
}

/// Calls `check` for memory in each place on each side, with each GPU current and with none.
void in_every_place(const Row& row,
                    const std::function<void(OwnerLink&, Placed&, bool, const Bytes&)>& check) {
  const int last = device::count() - 1;
  unsigned seed = 0;
  for (const int remote : {on_host, last}) {
    OwnerLink link(row, remote);
    for (const int place : {on_host, last, 0}) {
      Placed local(place);
      for (const int current : {on_host, 0, last}) {
        std::optional<device::UseDevice> use;
        if (current != on_host) use.emplace(current);
        for (const std::size_t size : {8, 100'000}) {
          CAPTURE(remote, place, current, size);
          check(link, local, remote != on_host || place != on_host, pattern(size, ++seed));
          REQUIRE(device::current().value_or(on_host) == current);
        }
      }
    }
    link.owner.finish();
  }
}

MATRIX_TEST("messages go between the host and GPUs, whichever GPU is current", "[device][short]",
            .layer = Layer::thin, .feature = "device messages", .rows = cuda_rows) {
  in_every_place(row, [](OwnerLink& link, Placed& local, bool, const Bytes& sent) {
    check_message(link, local, sent);
  });
}

MATRIX_TEST("puts and gets go between the host and GPUs, whichever GPU is current",
            "[device][short]", .layer = Layer::thin, .feature = "device rma", .rows = cuda_rows) {
  in_every_place(row, [](OwnerLink& link, Placed& local, bool on_gpu, const Bytes& sent) {
    if (!on_gpu || can_put(link, local.first(sent.size()))) check_put_and_get(link, local, sent);
  });
  if (ucx_older_than(16)) ucx_cannot("its puts and gets copy device memory with the CPU");
}

MATRIX_TEST("a flush, a fence and a close wait for the copies between GPUs", "[device][short]",
            .layer = Layer::thin, .feature = "device rma", .rows = "cuda_ipc") {
  constexpr std::size_t block = region_size / 4;
  const device::UseDevice use(0);
  OwnerLink link(row, 0);
  Placed local(0);
  if (!can_put(link, local.first())) {
    ucx_cannot("its puts and gets copy device memory with the CPU");
    return;
  }
  // The owner's copies are not delayed, so it sees a put that has not landed.
  const ScopedEnv slow("SIMULATED_CUDA_DELAY_US", "5000");
  const auto put_all = [&](const Bytes& sent) {
    local.write(sent);
    for (std::size_t at = 0; at < region_size; at += block) {
      const auto bytes = local.first().subspan(at, block);
      REQUIRE_FALSE(link.endpoint.put_implicit(bytes, link.base + at, link.key).failed());
    }
  };
  put_all(pattern(region_size, 1));
  finish(link.endpoint.flush());
  CHECK((link.read(region_size) == pattern(region_size, 1)));

  put_all(pattern(region_size, 2));
  finish(link.worker.flush());
  CHECK((link.read(region_size) == pattern(region_size, 2)));

  // A get into host memory takes another lane, on which it could overtake the puts.
  put_all(pattern(region_size, 3));
  link.worker.fence();
  Bytes word(8);
  finish(link.endpoint.get(word, link.base + region_size - 8, link.key));
  CHECK(word == pattern(8, 3 + region_size - 8));
  finish(link.endpoint.flush());

  put_all(pattern(region_size, 4));
  auto flush = link.endpoint.flush();
  finish(link.endpoint.close());
  CHECK((link.read(region_size) == pattern(region_size, 4)));
  CHECK(status_of(flush).ok());
}

MATRIX_TEST("a handler on the progress thread may be the first to use a GPU", "[device][short]",
            .layer = Layer::thin, .feature = "device messages", .rows = "cuda_ipc") {
  Placed target(device::count() - 1);
  const Bytes sent = pattern(100'000);
  std::atomic<bool> received = false;
  const ucp::Context context(context_options(row));
  const ucp::Worker receiver(context, {.progress_thread = true});
  receiver.on_active_message(ask_id, [&](ucp::ActiveMessage& message) {
    message.recv(target.first()).then([&](std::error_code error, std::size_t) {
      received = !error;
    });
  });
  const ucp::Worker sender(context);
  const ucp::Endpoint endpoint(sender, receiver.address());
  finish(endpoint.send_active(ask_id, {}, sent, {.protocol = ucp::Protocol::rendezvous}));
  REQUIRE(progress_until(sender, [&] { return received.load(); }));
  REQUIRE((target.read(sent.size()) == sent));
}

MATRIX_TEST("pooled and managed memory are sent and received", "[device][short]",
            .layer = Layer::thin, .feature = "device messages", .rows = "cuda_ipc") {
  OwnerLink link(row, 0);
  const device::UseDevice use(0);
  for (const char* const allocator : {"cuMemAllocAsync", "cuMemAllocManaged"}) {
    Placed local(allocator);
    for (const std::size_t size : {8, 100'000}) {
      CAPTURE(allocator, size);
      check_message(link, local, pattern(size, size));
      if (!ucx_older_than(16)) check_put_and_get(link, local, pattern(size, size + 1));
    }
  }
}

MATRIX_TEST("an atomic on device memory that no NIC reaches is refused, and harms nobody",
            "[device][short]", .layer = Layer::thin, .feature = "device atomics",
            .rows = "cuda_ipc") {
  OwnerLink link(row, 0);
  const ucp::Endpoint plain(link.worker, link.address, {ucp::ErrorHandling::none});
  const ucp::RemoteKey key = plain.unpack(link.packed_key);
  require_refusal([&] { finish(plain.fetch({.operand = 1}, link.base, key)); }, "device memory");
  finish(plain.flush());
  REQUIRE(link.read(8) == Bytes(8));
  ucx_cannot("only a NIC does atomics on device memory");
}

TEST_CASE("a NIC reaches device memory only through a lane whose domain registered it") {
  using ucp::compat::nic_reaches;
  using ucp::compat::Reach;
  const std::string lanes =
      "# lane[0]:  2:rc_mlx5/mlx5_0:1.0 md[1]  -> md[4]/ib/sysdev[2] amo#0 am\n"
      "# lane[1]:  3:dc_mlx5/mlx5_1:1.0 md[2]  -> md[5]/ib/sysdev[3] rma_bw#0\n"
      "# lane[2]:  7:cuda_ipc/cuda.0 md[6]     -> md[6]/cuda_ipc/sysdev[1] rma_bw#1\n";
  CHECK(nic_reaches(lanes, 1U << 4U, Reach::atomics));
  CHECK(nic_reaches(lanes, 1U << 5U, Reach::rma));
  CHECK_FALSE(nic_reaches(lanes, 1U << 5U, Reach::atomics));
  CHECK_FALSE(nic_reaches(lanes, 1U << 6U | 1U << 1U, Reach::rma));
}

// The driver is loaded after UCX, as in a program that imports its framework late.
TEST_ROLE("ucp.without-cuda") {
  const ucp::Context context(context_options(row("tcp")));
  const ucp::Worker worker(context);
  const ucp::Endpoint endpoint(worker, worker.address());
  const auto memory = ucp::Memory::allocate(context, region_size);
  const ucp::RemoteKey key = endpoint.unpack(memory.pack());
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr)
    dlopen(build_path("test/device/simulator/libcuda.so.1").c_str(), RTLD_LAZY);
  Placed placed(0);
  const auto bytes = placed.first(4096);
  Bytes host(8);
  const std::array pieces{iovec{bytes.data(), 8}, iovec{&bytes[64], 8}};
  const std::array mixed{iovec{host.data(), 8}, iovec{bytes.data(), 8}};
  for (const std::function<void()>& attempt : std::vector<std::function<void()>>{
           [&] { const ucp::Memory registered(context, bytes); },
           [&] { finish(endpoint.put(bytes, memory.address(), key)); },
           [&] { finish(endpoint.get(bytes, memory.address(), key)); },
           [&] { finish(endpoint.send(bytes, 1)); }, [&] { finish(endpoint.send(pieces, 1)); },
           [&] { finish(endpoint.send_stream(bytes)); },
           [&] { finish(endpoint.recv_stream(bytes)); },
           [&] { finish(endpoint.send_active(1, {}, bytes)); },
           [&] { finish(worker.recv(bytes, 1)); }}) {
    ROLE_CHECK(error_of(attempt) == errc::unsupported);
    ROLE_CHECK(message_of(attempt).find("no CUDA") != std::string::npos);
  }
  ROLE_CHECK(endpoint.send(mixed, 1).status() == errc::invalid_argument);
  finish(endpoint.put(host, memory.address(), key));
  finish(endpoint.flush());
}

TEST_CASE("a UCX without CUDA refuses a device pointer that comes without a type", "[device]") {
  REQUIRE_NOTHROW(Peer("ucp.without-cuda").finish());
}

}  // namespace
}  // namespace farpoint::test
