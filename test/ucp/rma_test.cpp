// Memory, keys, put, get and atomics.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "ucp/allocations.hpp"
#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

using ucp::Atomic;
using ucp::AtomicOp;
using ucp::ErrorHandling;

MATRIX_TEST("puts and gets move every byte, with a request, a completion or neither", "[short]",
            .layer = Layer::thin, .feature = "rma", .except = gpu_rows) {
  Session s(row, {.errors = GENERATE(ErrorHandling::peer, ErrorHandling::none)});
  unsigned seed = 0;
  for (const std::size_t size : {0, 1, 8, 5000, 200'000}) {
    CAPTURE(size);
    const std::uint64_t at = s.base + region_size - size;
    Bytes sent = pattern(size, ++seed);
    Bytes got(size);
    finish(s.endpoint.put(sent, at, s.key));
    finish(s.endpoint.flush());
    REQUIRE((s.region(region_size - size, size) == sent));
    finish(s.endpoint.get(got, at, s.key));
    REQUIRE((got == sent));

    sent = pattern(size, ++seed);
    REQUIRE_FALSE(s.endpoint.put_implicit(sent, at, s.key).failed());
    finish(s.worker.flush());
    REQUIRE_FALSE(s.endpoint.get_implicit(got, at, s.key).failed());
    finish(s.endpoint.flush());
    REQUIRE((got == sent));

    sent = pattern(size, ++seed);
    const ucp::Memory source(s.context, sent);
    const ucp::Memory target(s.context, got);
    Counter counter;
    counter.posted(s.endpoint.put(sent, at, s.key, {.memory = &source}, counter));
    counter.posted(s.endpoint.flush(counter));
    REQUIRE(s.until([&] { return counter.pending == 0; }));
    counter.posted(s.endpoint.get(got, at, s.key, {.memory = &target}, counter));
    REQUIRE(s.until([&] { return counter.pending == 0; }));
    REQUIRE(counter.failed == 0);
    REQUIRE((got == sent));
  }

  const Bytes first = pattern(50'000, 1);
  const Bytes second = pattern(8, 2);
  s.endpoint.put_implicit(first, s.base, s.key);
  s.worker.fence();
  s.endpoint.put_implicit(second, s.base + 49'992, s.key);
  finish(s.endpoint.flush());
  REQUIRE(s.region(49'992, 8) == second);
}

MATRIX_TEST("a key refuses an access outside its range, and no byte changes", "",
            .layer = Layer::thin, .feature = "rma", .except = gpu_rows) {
  Session s(row);
  const auto key = s.endpoint.unpack(s.packed_key, {.address = s.base + 64, .size = 64});
  Bytes bytes = pattern(16);
  for (const std::uint64_t at : {s.base + 63, s.base + 113, s.base + 128, ~std::uint64_t{7}}) {
    REQUIRE(s.endpoint.put(bytes, at, key).status() == errc::out_of_bounds);
    REQUIRE(s.endpoint.get_implicit(bytes, at, key) == errc::out_of_bounds);
  }
  const Atomic one{.operand = 1};
  REQUIRE(s.endpoint.apply(one, s.base + 128, key).status() == errc::out_of_bounds);
  REQUIRE(s.endpoint.fetch(one, s.base + 68, key).status() == errc::misaligned);
  REQUIRE(s.endpoint.apply({.size = 2}, s.base + 64, key).status() == errc::invalid_argument);
  REQUIRE(s.endpoint.put(bytes, s.base, {}).status() == errc::closed);

  const ucp::Memory half(s.context, std::span(bytes).first(8));
  REQUIRE(s.endpoint.put_implicit(bytes, s.base, s.key, {.memory = &half}) == errc::out_of_bounds);
  const ucp::Endpoint other(s.worker, s.address, {ErrorHandling::none});
  REQUIRE_THAT(message_of([&] { other.put(bytes, s.base + 64, key).wait(); }),
               contains("another endpoint"));

  finish(s.endpoint.flush());
  REQUIRE(s.region(0, 256) == Bytes(256));
  REQUIRE(bytes == pattern(16));
}

std::uint64_t model(const Atomic& atomic, std::uint64_t value) {
  switch (atomic.op) {
    case AtomicOp::add:
      return value + atomic.operand;
    case AtomicOp::swap:
      return atomic.operand;
    case AtomicOp::compare_swap:
      return value == atomic.expected ? atomic.operand : value;
    case AtomicOp::bit_and:
      return value & atomic.operand;
    case AtomicOp::bit_or:
      return value | atomic.operand;
    default:
      return value ^ atomic.operand;
  }
}

MATRIX_TEST("every atomic works in 32 and 64 bits, fetching or not", "", .layer = Layer::thin,
            .feature = "atomics", .except = gpu_rows) {
  const ErrorHandling errors = GENERATE(ErrorHandling::none, ErrorHandling::peer);
  SessionOptions options{.errors = errors};
  if (errors == ErrorHandling::peer) options.overrides = atomics_with_error_handling();
  Session s(row, options);
  std::uint64_t noise = 1;
  for (const std::size_t size : {4, 8}) {
    const std::uint64_t mask = size == 4 ? 0xffff'ffff : ~std::uint64_t{0};
    const std::uint64_t at = s.base + 16 * size;
    std::uint64_t value = 0;
    for (int form = 0; form < 3; ++form) {
      for (const AtomicOp op :
           {AtomicOp::swap, AtomicOp::add, AtomicOp::bit_and, AtomicOp::bit_or, AtomicOp::bit_xor,
            AtomicOp::compare_swap, AtomicOp::compare_swap}) {
        CAPTURE(errors, size, form, op);
        const bool hit = noise % 4 == 1;  // Alternates, so one compare-swap in two succeeds.
        noise = noise * 0x5851f42d4c957f2d + 2;
        const Atomic atomic{op, noise, hit ? value : value ^ 1, size};
        if (form == 0) {
          finish(s.endpoint.apply(atomic, at, s.key));
        } else if (form == 1) {
          REQUIRE(finish(s.endpoint.fetch(atomic, at, s.key)) == value);
        } else {
          Counter counter;
          std::uint64_t previous = ~value;
          counter.posted(s.endpoint.fetch(atomic, at, s.key, previous, counter));
          REQUIRE(s.until([&] { return counter.pending == 0; }));
          REQUIRE(previous == value);
        }
        value = model(atomic, value) & mask;
        finish(s.endpoint.flush());
        std::uint64_t stored = 0;  // With 4 bytes, the upper half must stay untouched.
        std::memcpy(&stored, s.region(16 * size, 8).data(), 8);
        REQUIRE(stored == value);
      }
    }
  }
}

MATRIX_TEST("with error handling an atomic works, or from UCX 1.16 is refused harmlessly",
            "[short]", .layer = Layer::thin, .feature = "atomics + error handling",
            .except = self_and_gpu_rows) {
  Session s(row);
  const auto add = [&] { finish(s.endpoint.fetch({.operand = 7}, s.base, s.key)); };
  if (ucx_older_than(16)) {
    add();
    REQUIRE(s.region(0, 1) == Bytes{std::byte{7}});
    return;
  }
  REQUIRE(error_of(add) == errc::unsupported);
  REQUIRE_THAT(message_of(add), contains("ErrorHandling::none") && contains("PROTO_ENABLE"));
  finish(s.endpoint.put(pattern(8), s.base, s.key));
  finish(s.endpoint.flush());
  REQUIRE(s.region(0, 8) == pattern(8));
  ucx_cannot("it has no atomics with error handling, unless PROTO_ENABLE is n");
}

TEST_CASE("with PROTO_ENABLE=n puts and gets work, except that UCX 1.22 refuses them") {
  Session s(row("tcp"), {.overrides = {{"PROTO_ENABLE", "n"}}});
  Bytes bytes(8);
  const ucp::Status expected = on_ucx_1_22() ? errc::unsupported : ucp::Status();
  REQUIRE(status_of(s.endpoint.put(bytes, s.base, s.key)) == expected);
  REQUIRE(status_of(s.endpoint.get(bytes, s.base, s.key)) == expected);
}

MATRIX_TEST("a put lands, and a get returns, while the target makes no progress", "",
            .layer = Layer::thin, .feature = "one-sided", .rows = "shm,rc_v,rc_x,dc_x") {
  // With error handling, UCX 1.22 sends a get over shared memory as a message.
  Session s(row, {.errors = row.name == "shm" ? ErrorHandling::none : ErrorHandling::peer});
  s.stall();
  const Bytes sent = pattern(100'000);
  Bytes got(sent.size());
  finish(s.endpoint.put(sent, s.base, s.key));
  finish(s.endpoint.flush());
  REQUIRE((s.region(0, sent.size()) == sent));
  finish(s.endpoint.get(got, s.base, s.key));
  REQUIRE((got == sent));
}

MATRIX_TEST("rc carries the data when tcp wires it up", "", .layer = Layer::thin,
            .feature = "one-sided", .rows = "rc_v") {
  // A keep-alive would go over tcp, and the next flush would then wait for the stalled peer.
  Session s(row, {.overrides = {{"TLS", "\\rc_verbs,tcp:aux"},
                                {"KEEPALIVE_INTERVAL", "2000000000s"},
                                {"NET_DEVICES", row.ucx_devices + ",lo"}}});
  REQUIRE(s.endpoint.transports() == Strings{"rc_verbs"});
  REQUIRE(std::ranges::count(s.endpoint.lanes(), "tcp", &ucp::Lane::transport) == 1);
  s.stall();
  for (const std::size_t size : {8, 4096, 200'000}) {
    const Bytes sent = pattern(size, size);
    Bytes got(size);
    finish(s.endpoint.put(sent, s.base, s.key));
    finish(s.endpoint.flush());
    finish(s.endpoint.get(got, s.base, s.key));
    REQUIRE((got == sent && s.region(0, size) == sent));
  }
}

MATRIX_TEST("a key gives a local pointer only to memory that is mapped here", "",
            .layer = Layer::thin, .feature = "rma", .rows = "shm,tcp") {
  Session s(row);
  std::byte* const local = s.key.local_pointer(s.base + 8);
  REQUIRE((local != nullptr) == (row.name == "shm"));
  REQUIRE(s.key.local_pointer(s.base + region_size) == nullptr);
  if (local == nullptr) return;
  *local = std::byte{42};
  REQUIRE(s.region(8, 1) == Bytes{std::byte{42}});
}

MATRIX_TEST("a key may be dropped with puts pending, and a callback may close everything", "",
            .layer = Layer::thin, .feature = "rma", .except = gpu_rows) {
  Session s(row);
  Bytes sent = pattern(region_size);
  ucp::Memory memory(s.context, sent);
  ucp::RemoteKey dropped = s.endpoint.unpack(s.packed_key);
  for (std::size_t at = 0; at < sent.size(); at += 4096) {
    const auto block = std::span(sent).subspan(at, 4096);
    REQUIRE_FALSE(s.endpoint.put_implicit(block, s.base + at, dropped, {&memory}).failed());
  }
  dropped = {};
  std::optional<std::error_code> flushed;
  s.worker.flush().then([&](std::error_code error) {
    flushed = error;
    s.key = {};
    memory = {};
    s.endpoint.close(ucp::CloseMode::force);
    s.endpoint = {};
  });
  REQUIRE(s.until([&] { return flushed.has_value(); }));
  REQUIRE(flushed == std::error_code());
  REQUIRE((s.region(0, sent.size()) == sent));
}

MATRIX_TEST("operations without a callback allocate nothing", "", .layer = Layer::thin,
            .feature = "no allocation", .rows = "self,shm,tcp,rc_v") {
  Session s(row, {.errors = ErrorHandling::none});
  Bytes bytes = pattern(20'000);
  const auto word = std::span(bytes).first(8);
  Counter counter;
  int handled = 0;
  s.worker.on_active_message(9, [&](ucp::ActiveMessage&) { ++handled; });
  const auto round = [&] {
    auto receive = s.worker.recv(word, 77);
    receive.cancel();
    finish(s.endpoint.put(bytes, s.base, s.key));
    finish(s.endpoint.get(bytes, s.base, s.key));
    finish(s.endpoint.fetch({.operand = 1}, s.base, s.key));
    finish(s.endpoint.send(word, 78));
    finish(s.endpoint.send_active(row.self() ? 9 : ask_id, word));
    counter.posted(s.endpoint.put(word, s.base, s.key, {}, counter));
    s.endpoint.put_implicit(bytes, s.base, s.key);
    finish(s.endpoint.flush());
  };
  round();  // A worker's pools grow on first use.
  const std::size_t before = allocations();
  const Bytes counted(1);
  const std::size_t after = allocations();
  REQUIRE(after == before + 1);
  const std::size_t start = allocations();
  for (int i = 0; i < 100; ++i) round();
  const std::size_t made = allocations() - start;
  REQUIRE(made == 0);
  REQUIRE(handled == (row.self() ? 101 : 0));
  REQUIRE(s.until([&] { return counter.pending == 0; }));
  REQUIRE(counter.failed == 0);
}

MATRIX_TEST("memory may be empty, or a read-only mapping of a file", "", .layer = Layer::thin,
            .feature = "read-only memory", .except = gpu_rows) {
  Session s(row);
  const auto empty = ucp::Memory::allocate(s.context, 0);
  const auto nothing = s.endpoint.unpack(empty.pack(), {.address = empty.address(), .size = 0});
  REQUIRE(s.endpoint.put({}, empty.address(), nothing).status().ok());

  const TempDir dir;
  const Bytes content = pattern(50'000);
  write_file(dir / "file", to_text(content));
  const Fd file(open((dir / "file").c_str(), O_RDONLY));
  void* const mapping = mmap(nullptr, content.size(), PROT_READ, MAP_SHARED, file.get(), 0);
  REQUIRE(mapping != MAP_FAILED);
  const std::shared_ptr<void> unmap(mapping, [&](void* at) { munmap(at, content.size()); });
  ucp::Memory memory;
  const auto attempt = [&] {
    memory = ucp::Memory::read_only(s.context, {static_cast<std::byte*>(mapping), content.size()});
  };
  if (row.ucx_devices != "lo") {  // The row has a NIC.
    REQUIRE(error_of(attempt) == errc::unsupported);
    REQUIRE_THAT(message_of(attempt), contains("MAP_PRIVATE"));
    ucx_cannot("it registers all memory with a NIC for writing");
    return;
  }
  attempt();
  REQUIRE(memory.type() == ucp::MemoryType::host);
  finish(s.endpoint.put(memory.bytes(), s.base, s.key, {.memory = &memory}));
  finish(s.endpoint.flush());
  REQUIRE((s.region(0, content.size()) == content));
}

TEST_ROLE("ucp.little-locked-memory") {
  const ucp::Context context(context_options(row(args.at(0))));
  const rlimit limit{.rlim_cur = 1 << 20, .rlim_max = 1 << 20};
  ROLE_CHECK(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
  constexpr uid_t nobody = 65534;  // The limit does not bind root.
  ROLE_CHECK(geteuid() != 0 || setuid(nobody) == 0);
  Bytes bytes(4 << 20);
  const auto attempt = [&] { const ucp::Memory memory(context, bytes); };
  parent.send_value(error_of(attempt).value());
  parent.send(message_of(attempt));
  parent.wait_closed();
}

MATRIX_TEST("too little locked memory names the limit, its value and how to raise it", "",
            .layer = Layer::thin, .feature = "rma", .rows = "rc_v,rc_x") {
  Peer peer("ucp.little-locked-memory", {.args = {row.name}});
  CHECK(peer.receive_value<int>() == static_cast<int>(errc::resource_limit));
  REQUIRE_THAT(peer.receive(),
               contains("RLIMIT_MEMLOCK") && contains("is 1") && contains("ulimit -l"));
}

MATRIX_TEST("device memory is put, got, sent and received without the CPU touching it", "[device]",
            .layer = Layer::thin, .feature = "device memory", .rows = gpu_rows) {
  Session s(row);
  const ucp::MemoryType type = memory_type(row);
  const auto first = ucp::Memory::allocate(s.context, region_size, {.type = type});
  const auto second = ucp::Memory::allocate(s.context, region_size, {.type = type});
  REQUIRE(ucp::Memory(s.context, first.bytes()).type() == type);

  const Bytes sent = pattern(region_size);
  auto send = s.endpoint.send(sent, reflect | 1);
  finish(s.worker.recv({first.bytes(), type}, 1));
  finish(std::move(send));
  const auto put = [&] { finish(s.endpoint.put(first.bytes(), s.base, s.key, {&first})); };
  if (type == ucp::MemoryType::cuda && ucx_older_than(16)) {
    REQUIRE(error_of(put) == errc::unsupported);
    ucx_cannot("its puts and gets copy device memory with the CPU");
    return;
  }
  put();
  finish(s.endpoint.flush());
  finish(s.endpoint.get(second.bytes(), s.base, s.key, {.memory = &second}));
  Bytes got(region_size);
  send = s.endpoint.send({second.bytes(), type}, reflect | 2);
  finish(s.worker.recv(got, 2));
  finish(std::move(send));
  REQUIRE((got == sent));
}

TEST_CASE("without device support, device memory gives an error that says so") {
  Session s(row("tcp"));
  REQUIRE(s.context.supports(ucp::MemoryType::host));
  REQUIRE_FALSE(s.context.supports(ucp::MemoryType::cuda));
  // Like a device pointer, this faults if the CPU touches it.
  void* const page = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const std::span device(static_cast<std::byte*>(page), 4096);
  constexpr auto cuda = ucp::MemoryType::cuda;
  for (const std::function<void()>& attempt : std::vector<std::function<void()>>{
           [&] { const ucp::Memory memory(s.context, device, {.type = cuda}); },
           [&] { ucp::Memory::allocate(s.context, 4096, {.type = cuda}); },
           [&] { s.endpoint.put(device, s.base, s.key, {.type = cuda}).wait(); },
           [&] { s.endpoint.get(device, s.base, s.key, {.type = cuda}).wait(); },
           [&] {
             s.endpoint.send({device, cuda}, 1).wait();
           },
           [&] {
             s.endpoint.send_active(1, {}, {device, cuda}).wait();
           },
           [&] {
             s.worker.recv({device, cuda}, 1).wait();
           }}) {
    REQUIRE(error_of(attempt) == errc::unsupported);
    REQUIRE_THAT(message_of(attempt), contains("no CUDA"));
  }
  munmap(page, 4096);
}

}  // namespace
}  // namespace farpoint::test
