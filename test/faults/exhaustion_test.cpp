// A process that can start no more threads, or get no more memory.

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "faults/faults.hpp"

namespace farpoint::test {
namespace {

void check_names(const Error& error, const std::string& limit) {
  CHECK(error.code() == errc::resource_limit);
  CHECK(mentions(error, limit));
}

/// From now on the process can start no thread, because of the named limit.
void forbid_threads(ProcessState& /*state*/, const std::string& limit) {
  if (limit == "RLIMIT_NPROC") {
    // The limit does not bind a process whose real user is root.
    ensure(getuid() != 0 || setresuid(65534, 0, 0) == 0, "the process becomes another user");
    return set_limit(RLIMIT_NPROC, 1);
  }
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1024 * MiB);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
  set_limit(RLIMIT_AS, usage_of(getpid()).address_space + 256 * MiB);
}

TEST_CASE("a call that cannot start a thread names the limit, and the node goes on", "[faults]") {
  if (sanitized) not_applicable("a sanitizer needs threads and address space of its own");
  const std::string limit = GENERATE("RLIMIT_NPROC", "RLIMIT_AS");
  const Job job(tcp_carried());
  const Node owner(job.options("owner"));
  const Segment segment = owner.allocate("data", 64);
  NodeOptions options = job.options("starved");
  options.token = "secret";
  const Strings unprivileged{"setpriv", "--bounding-set=-sys_admin,-sys_resource"};
  NodeProcess starved(options, {.prefix = getuid() == 0 ? permitted(unprivileged) : Strings()});
  starved.open("owner");
  starved.run([](ProcessState& state, const std::string& name) { forbid_threads(state, name); },
              limit);

  // The first waits for the name to appear in the store, and the second looks up a host.
  for (const char* name : {"absent", "localhost:1"}) {
    check_names(thrown([&] {
                  starved.run([](ProcessState& state,
                                 const std::string& peer) { result(state.node->connect(peer)); },
                              name);
                }),
                limit);
  }
  check_names(thrown([&] {
                starved.run([](ProcessState& state) { result(state.node->barrier("step", 2)); });
              }),
              limit);
  check_names(
      thrown([&] {
        starved.run([](ProcessState& state) { state.ep.flush().then([](const Request<>&) {}); });
      }),
      limit);
  options.rendezvous = "none";
  check_names(thrown([&] {
                starved.run([](ProcessState&, const NodeOptions& with) { const Node node(with); },
                            options);
              }),
              limit);
  round_trip(starved, 64, 1);
}

/// Takes all the memory that the process can still get, until it is destroyed.
class AllMemory {
 public:
  AllMemory() {
    set_limit(RLIMIT_AS, usage_of(getpid()).address_space + 4 * MiB);
    for (std::size_t size = MiB; size >= sizeof(void*);
         size -= std::max<std::size_t>(size / 8, 8)) {
      while (void* const block = std::malloc(size))  // NOLINT(*-no-malloc)
        last_ = new (block) void*(last_);
    }
  }
  AllMemory(const AllMemory&) = delete;
  AllMemory& operator=(const AllMemory&) = delete;
  ~AllMemory() {
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    while (last_ != nullptr)
      std::free(std::exchange(last_, *static_cast<void**>(last_)));  // NOLINT(*-no-malloc)
  }

 private:
  void* last_ = nullptr;
};

VARIANT_TEST("a process without memory gets resource_limit, and its node goes on serving",
             "[faults]", .feature = "failure", .rows = "shm,tcp", .paths = "carried") {
  if (sanitized) not_applicable("a sanitizer has its own allocator");
  const Job job(variant);
  const Node node(job.options("user"));
  const Pages pages(MiB);
  const Segment segment = node.expose("data", pages.bytes());
  // With one arena, the node's threads have no memory of their own to fall back on.
  NodeProcess starved(job.options("starved"), {.env = {"MALLOC_ARENA_MAX=1"}});
  starved.create("data", MiB, {.backing = Backing::heap});
  starved.open("user");
  auto refused = starved.start([](ProcessState& state) {
    Request<Notification> go = state.node->next_notification();
    Bytes block(8);
    Batch batch;
    std::array<std::optional<Error>, 4> errors;
    const auto attempt = [&](std::size_t index, const auto& call) {
      try {
        for (int i = 0; i < 100'000; ++i) call();
      } catch (const Error& error) {
        errors.at(index) = error;
      }
    };
    {
      const AllMemory taken;
      state.bytes()[MiB - 1] = std::byte{1};
      ensure(go.wait_for(scaled(hang_limit)), "the node serves its peer");
      attempt(0, [&] { state.ep.put(block, state.remote.at(0)); });
      attempt(1, [&] { batch.add(block, state.remote.at(0)); });
      attempt(2, [&] { std::ignore = state.node->recv(1, block); });
      attempt(3, [&] { std::ignore = state.ep.open("data"); });
      state.ep.flush().wait();
    }
    for (const auto& error : errors)
      ensure(error && error->code() == errc::resource_limit, "every call is refused");
    return std::string(errors[0]->what());
  });
  const Endpoint ep = result(node.connect("starved"));
  const RemoteSegment data = result(ep.open("data"));
  std::byte taken{};
  REQUIRE(eventually([&] {
    result(ep.get({&taken, 1}, data.at(MiB - 1)));
    return taken == std::byte{1};
  }));
  round_trip(ep, data, MiB, 1);
  for (int i = 0; i < 1000; ++i) ep.notify(std::string(1000, 'x'));
  CHECK(outcome(ep.flush()) == ok);

  CHECK(refused.get().find("RLIMIT_AS") != std::string::npos);
  round_trip(starved, MiB, 2);
}

TEST_CASE("a finished request that is kept costs little memory", "[faults]") {
  if (sanitized) not_applicable("a sanitizer has its own allocator");
  const Pair pair(tcp_carried());
  constexpr std::size_t count = 5000;
  std::vector<Request<>> kept;
  kept.reserve(count);
  const Bytes block(8);
  const std::size_t before = mallinfo2().uordblks;
  for (std::size_t i = 0; i < count; ++i)
    kept.emplace_back(pair.ep.put(block, pair.data.at(0))).wait();
  // The thread that ends the operations keeps up to 1 MiB of them for reuse.
  CHECK(mallinfo2().uordblks - before < 200 * count + MiB + 256 * KiB);
}

}  // namespace
}  // namespace farpoint::test
