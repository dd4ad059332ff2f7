// Threads, sleeping and waking, callbacks and coroutines.

#include <sched.h>
#include <sys/epoll.h>
#include <ucp/api/ucp.h>

#include <atomic>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>

#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;
using ucp::ErrorHandling;
using ucp::ThreadMode;

enum class Sharing { context, serialized_worker, multi_worker, progress_thread };

MATRIX_TEST("threads that share a context or a worker lose no operation", "[threads]",
            .layer = Layer::thin, .feature = "threads", .except = gpu_rows) {
  const Sharing sharing = GENERATE(Sharing::context, Sharing::serialized_worker,
                                   Sharing::multi_worker, Sharing::progress_thread);
  CAPTURE(sharing);
  const bool serialized = sharing == Sharing::serialized_worker;
  Session s(row, {.errors = ErrorHandling::none,
                  .worker = {.thread_mode = serialized ? ThreadMode::serialized : ThreadMode::multi,
                             .progress_thread = sharing == Sharing::progress_thread}});
  constexpr unsigned threads = 3;
  constexpr unsigned rounds = 20;
  std::mutex own_lock;
  const auto work = [&](unsigned index) {
    ucp::Endpoint endpoint = s.endpoint;
    ucp::RemoteKey key = s.key;
    if (sharing == Sharing::context) {
      const ucp::Worker worker(s.context);
      endpoint = ucp::Endpoint(worker, row.self() ? worker.address() : s.address,
                               {.error_handling = ErrorHandling::none});
      key = endpoint.unpack(s.packed_key);
    }
    const std::uint64_t slot = s.base + std::uint64_t{4096} * (index + 1);
    for (unsigned round = 0; round < rounds; ++round) {
      Bytes sent = pattern(4096, index + round);
      Bytes got(sent.size());
      const ucp::Memory memory(s.context, sent);
      std::unique_lock lock(own_lock, std::defer_lock);
      if (serialized) lock.lock();
      finish(endpoint.fetch({.operand = 1}, s.base, key));
      finish(endpoint.put(sent, slot, key, {.memory = &memory}));
      finish(endpoint.flush());
      finish(endpoint.get(got, slot, key));
      ROLE_CHECK(got == sent);
    }
  };
  std::vector<std::future<void>> running(threads);
  for (unsigned i = 0; i < threads; ++i) running[i] = std::async(std::launch::async, work, i);
  for (auto& thread : running) thread.get();
  std::uint64_t total = 0;
  std::memcpy(&total, s.region(0, 8).data(), 8);
  REQUIRE(total == std::uint64_t{threads} * rounds);
}

MATRIX_TEST("a progress thread runs callbacks on its CPU with nobody waiting", "[threads]",
            .layer = Layer::thin, .feature = "threads", .except = self_and_gpu_rows) {
  const int cpu = sched_getcpu();
  const Bytes sent = pattern(100'000);
  Bytes got(sent.size());
  std::atomic<bool> done = false;
  Session s(row, {.worker = {.cpus = {static_cast<unsigned>(cpu)}, .progress_thread = true}});
  REQUIRE(s.worker.thread_mode() == ThreadMode::multi);
  s.worker.recv(got, 1).then([&](std::error_code error, ucp::TagInfo) {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    ROLE_CHECK(!error && CPU_COUNT(&allowed) == 1 && CPU_ISSET(cpu, &allowed));
    done = true;
  });
  s.endpoint.send(sent, reflect | 1);
  REQUIRE(eventually([&] { return done.load(); }));
  REQUIRE((got == sent));
}

TEST_CASE("a callback may drop the last handle of its own worker", "[threads]") {
  const bool threaded = GENERATE(false, true);
  const ucp::Context context(context_options(row("self")));
  ucp::Worker worker(context, {.progress_thread = threaded});
  std::promise<void> released;
  std::atomic<bool> ended = false;
  worker.recv({}, 2).then([&](std::error_code error, ucp::TagInfo) {
    ROLE_CHECK(error == errc::cancelled);
    ended = true;
  });
  worker.recv({}, 1).then([&](std::error_code, ucp::TagInfo) {
    released.get_future().wait();
    worker = {};
  });
  ucp::Endpoint(worker, worker.address(), {.error_handling = ErrorHandling::none}).send({}, 1);
  released.set_value();
  if (!threaded) worker.progress();
  REQUIRE(eventually([&] { return ended.load(); }));
}

MATRIX_TEST("an armed worker wakes the caller's epoll loop when a message comes", "",
            .layer = Layer::thin, .feature = "wakeup", .except = self_and_gpu_rows) {
  const bool edge = GENERATE(false, true);
  Session s(row, {.errors = ErrorHandling::none,
                  .worker = {.events = {.tx = true, .rx = true, .edge_triggered = edge}}});
  const Fd epoll(epoll_create1(0));
  epoll_event event{.events = EPOLLIN, .data = {}};
  REQUIRE(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, s.worker.event_fd(), &event) == 0);

  auto echo = s.worker.recv({}, 1);
  s.peer().stop();
  s.endpoint.send({}, reflect | 1);
  REQUIRE(s.until([&] { return s.worker.progress() == 0 && s.worker.arm(); }));
  REQUIRE_FALSE(echo.done());
  s.peer().resume();
  const auto limit = static_cast<int>(patience() / 1ms);
  do {
    REQUIRE(epoll_wait(epoll.get(), &event, 1, limit) == 1);
    while (s.worker.progress() != 0 || !s.worker.arm()) {
    }
  } while (!echo.done());
  REQUIRE(echo.status().ok());
}

TEST_CASE("an idle worker sleeps until its time is up or it is signalled", "[threads]") {
  int data = 0;
  const ucp::Worker worker(ucp::Context(context_options(row("tcp"))), {.user_data = &data});
  REQUIRE(worker.user_data() == &data);
  REQUIRE(progress_until(worker, [&] { return !worker.wait(1ms); }));
  REQUIRE(worker.progress() == 0);
  worker.signal();
  REQUIRE(worker.wait(patience()));

  const std::jthread waker([&] { worker.signal(); });
  REQUIRE(worker.wait(patience()));
}

TEST_CASE("native handles work with UCP's own calls") {
  const Session s(row("tcp"), {.worker = {.thread_mode = ThreadMode::multi, .name = "mine"}});
  ucp_worker_attr_t worker{};
  worker.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE | UCP_WORKER_ATTR_FIELD_NAME;
  REQUIRE(ucp_worker_query(s.worker.native(), &worker) == UCS_OK);
  REQUIRE(worker.thread_mode == UCS_THREAD_MODE_MULTI);
  REQUIRE(std::string(worker.name) == "mine");

  const auto memory = ucp::Memory::allocate(s.context, 8);
  ucp_mem_attr_t mapped{};
  mapped.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
  REQUIRE(ucp_mem_query(memory.native(), &mapped) == UCS_OK);
  REQUIRE(mapped.address == memory.bytes().data());

  const Bytes sent = pattern(8);
  Bytes got(8);
  REQUIRE(ucp_put_nbi(s.endpoint.native(), sent.data(), 8, s.base, s.key.native()) >= UCS_OK);
  finish(s.endpoint.flush());
  auto get = s.endpoint.get(got, s.base, s.key);
  REQUIRE(ucp_request_check_status(get.native()) == UCS_INPROGRESS);
  finish(std::move(get));
  REQUIRE(got == sent);
}

struct Detached {
  struct promise_type {
    static Detached get_return_object() { return {}; }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() {}
    static void unhandled_exception() { std::terminate(); }
  };
};

Detached converse(Session* s, Strings* log) {
  const Bytes sent = to_bytes("ping");
  Bytes got(4);
  co_await s->endpoint.send(sent, reflect | 1);
  log->push_back(std::to_string((co_await s->worker.recv(got, 1)).size) + to_text(got));
  co_await s->endpoint.apply({.operand = 5}, s->base, s->key);
  log->push_back(std::to_string(co_await s->endpoint.fetch({}, s->base, s->key)));
  co_await s->endpoint.close();
  try {
    co_await s->endpoint.flush();
  } catch (const Error& error) {
    log->push_back(error.code().message());
  }
}

TEST_CASE("a coroutine awaits requests, and gets their values and errors") {
  Session s(row("tcp"), {.errors = ErrorHandling::none});
  Strings log;
  converse(&s, &log);
  REQUIRE(s.until([&] { return log.size() == 3; }));
  REQUIRE(log == Strings{"4ping", "5", "closed"});
}

}  // namespace
}  // namespace farpoint::test
