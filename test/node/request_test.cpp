#include <atomic>
#include <coroutine>
#include <future>
#include <thread>

#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

/// A node that is connected to itself.
struct Loop {
  explicit Loop(const NodeOptions& options) : node(options), ep(result(node.connect("loop"))) {}
  Node node;
  Endpoint ep;
};

/// Carries a value, or what was thrown instead, from another thread to the test's.
template <class T>
class Mailbox {
 public:
  void post(const std::function<T()>& make) const {
    const auto promise = promise_;
    try {
      promise->set_value(make());
    } catch (...) {
      promise->set_exception(std::current_exception());
    }
  }
  T take() const {
    auto future = promise_->get_future();
    ensure(future.wait_for(scaled(hang_limit)) == std::future_status::ready,
           "the continuation runs");
    return future.get();
  }

 private:
  std::shared_ptr<std::promise<T>> promise_ = std::make_shared<std::promise<T>>();
};

TEST_CASE("asking for a request's status does not change the request", "[node]") {
  const Job job;
  const Loop loop(job.options("loop"));
  Request<Notification> next = loop.node.next_notification();
  CHECK_FALSE(next.done());
  CHECK_FALSE(next.wait_for(0s));
  CHECK_FALSE(next.wait_for(10ms));
  CHECK(next.status() == std::errc::operation_in_progress);

  Request<Notification> moved;
  CHECK_FALSE(moved.valid());
  CHECK(thrown([&] { moved.wait(); }).code() == errc::invalid_argument);
  moved = std::move(next);
  loop.ep.notify("now");
  CHECK(outcome(moved) == ok);
  moved.cancel();
  CHECK(moved.wait().payload == "now");
  CHECK(moved.wait().payload == "now");
}

TEST_CASE("waiting for a message has no deadline", "[node]") {
  const Job job;
  NodeOptions options = job.options("loop");
  options.timeout = 500ms;
  const Node node(options);
  Bytes into(8);
  Request<Message> receive = node.recv(1, into);
  Request<Notification> next = node.next_notification();
  CHECK(outcome(node.connect("nobody")) == errc::not_found);
  CHECK_FALSE(receive.wait_for(200ms));
  CHECK_FALSE(next.done());
}

VARIANT_TEST("a transfer finishes while nobody waits", "[node]", .feature = "requests",
             .except = "self") {
  Pair pair(variant, 12 * MiB);
  const Bytes block = pattern(12 * MiB, 1);
  pair.ep.put(block, pair.data.at(0), {.notify = "landed"});
  CHECK(pair.next_notification() == "landed");
  CHECK(pair.holds(block));
  CHECK(outcome(pair.ep.flush()) == ok);
}

VARIANT_TEST("cancel stops a transfer and leaves its link alive", "[node]", .feature = "requests",
             .except = "self,shm+ib", .paths = "carried,tcp direct") {
  Pair pair(variant, 128 * MiB);
  const Pages source(128 * MiB);
  fill_pattern(source.bytes().last(MiB), 1);
  const std::uint64_t word = 1;

  pair.owner.stop();
  Request<> under_way = pair.ep.put(source.bytes(), pair.data.at(0));
  under_way.cancel();
  pair.owner.resume();
  CHECK(outcome(under_way) == errc::cancelled);
  CHECK(pair.word(128 * MiB - 8) == 0);

  pair.owner.stop();
  Request<std::uint64_t> ahead = pair.ep.fetch_add(pair.data.at(0), word);
  pair.ep.fence();
  Request<> queued = pair.ep.put(bytes_of(word), pair.data.at(8));
  queued.cancel();
  CHECK(outcome(queued) == errc::cancelled);
  pair.owner.resume();

  CHECK(outcome(ahead) == ok);
  CHECK(outcome(pair.ep.flush()) == ok);
  CHECK(pair.word(0) == 1);
  CHECK(pair.word(8) == 0);
}

TEST_CASE("cancel from another thread ends a wait", "[node][threads]") {
  const Job job;
  const Loop loop(job.options("loop"));
  const auto check = [](auto request) {
    auto waiter = std::async(std::launch::async, [&] { return outcome(request); });
    CHECK(waiter.wait_for(10ms) == std::future_status::timeout);
    request.cancel();
    CHECK(waiter.get() == errc::cancelled);
  };
  check(loop.node.next_notification());
  check(loop.node.connect("nobody"));
  check(loop.ep.open("nothing"));
  CHECK(outcome(loop.ep.flush()) == ok);
}

TEST_CASE("wait_all waits for every request, then throws the first failure", "[node]") {
  Pair pair(tcp_carried(), 4 * MiB);
  const Bytes block = pattern(4 * MiB, 1);
  std::vector<Request<>> requests;
  requests.push_back(pair.ep.put(block, pair.data.at(1)));
  requests.push_back(pair.ep.put(block, pair.data.at(0)));
  requests.push_back(pair.ep.put(block, RemoteAddress{}));
  CHECK(thrown([&] { wait_all(requests); }).code() == errc::out_of_bounds);
  CHECK(requests[1].status() == ok);
  CHECK(requests[2].status() == errc::invalid_argument);

  Request<std::uint32_t> added = pair.ep.fetch_add(pair.data.at(0), std::uint32_t{0});
  Request<> flushed = pair.ep.flush();
  wait_all(added, flushed);
  CHECK(added.status() == ok);
  CHECK(pair.holds(block));
}

VARIANT_TEST("continuations run in order on the callback thread, and may post and wait",
             "[node][threads]", .feature = "requests", .rows = "shm,tcp", .paths = "first") {
  Pair pair(variant, 64);
  const Mailbox<std::thread::id> first;
  const Mailbox<std::uint64_t> second;
  const Mailbox<std::error_code> third;

  Request<std::uint64_t> added = pair.ep.fetch_add(pair.data.at(0), std::uint64_t{5});
  added.then([&, first](Request<std::uint64_t> ended) {
    first.post([&] {
      ensure(ended.done() && ended.wait() == 0, "the continuation gets the value");
      result(pair.ep.fetch_add(pair.data.at(0), std::uint64_t{2}));
      return std::this_thread::get_id();
    });
  });
  added.then([&, second](const Request<std::uint64_t>&) {
    second.post([&] { return result(pair.connect().swap(pair.data.at(0), std::uint64_t{0})); });
  });
  pair.ep.put(Bytes(8), pair.data.at(64)).then([third](const Request<>& ended) {
    third.post([&] { return ended.status(); });
  });

  CHECK(first.take() != std::this_thread::get_id());
  CHECK(second.take() == 7);
  CHECK(third.take() == errc::out_of_bounds);
  CHECK(outcome(pair.ep.flush()) == ok);
}

TEST_CASE("a continuation that throws harms no other", "[node][threads]") {
  const LogLines log(LogLevel::warn);
  const Job job;
  const Loop loop(job.options("loop"));
  const Mailbox<bool> later;
  Request<> flushed = loop.ep.flush();
  flushed.then([](const Request<>&) { throw std::runtime_error("the program's own bug"); });
  flushed.then([later](const Request<>&) { later.post([] { return true; }); });
  CHECK(later.take());
  CHECK(log.count("the program's own bug") == 1);
}

TEST_CASE("continuations run on the executor when there is one", "[node][threads]") {
  const Mailbox<std::function<void()>> handed;
  const Job job;
  NodeOptions options = job.options("loop");
  options.executor = [handed](std::function<void()> task) { handed.post([&] { return task; }); };
  const Loop loop(options);

  std::string payload;
  loop.node.next_notification().then(
      [&](Request<Notification> ended) { payload = ended.wait().payload; });
  loop.ep.notify("hello");
  const std::function<void()> task = handed.take();
  CHECK(payload.empty());
  task();
  CHECK(payload == "hello");
}

VARIANT_TEST("a continuation may drop the last handle of its node", "[node][threads]",
             .feature = "requests", .rows = "shm,tcp", .paths = "first") {
  Pair pair(variant, 64);
  const Mailbox<bool> dropped;
  {
    auto node = std::make_shared<Node>(pair.options("brief"));
    auto segment = std::make_shared<Segment>(node->allocate("data", 64));
    node->next_notification().then([node, segment, dropped](const Request<Notification>&) mutable {
      segment.reset();
      node.reset();
      dropped.post([] { return true; });
    });
  }
  const Endpoint ep = result(pair.node.connect("brief"));
  const RemoteSegment data = result(ep.open("data"));
  // The node may end before it has acknowledged the notification. It has received it by then.
  const std::error_code notified = outcome(ep.notify("go"));
  CHECK((notified == ok || notified == errc::peer_lost));
  CHECK(dropped.take());
  CHECK(eventually([&] { return ep.status() == errc::peer_lost; }));
  CHECK(eventually([&] { return pair.node.peers().size() == 1; }));
}

struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name.
    Detached get_return_object() const { return {}; }
    std::suspend_never initial_suspend() const { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const {}
    void unhandled_exception() const { std::terminate(); }
  };
};

Detached copy_then_read_out_of_bounds(const Pair* pair, const Bytes* block, Bytes* back,
                                      Mailbox<std::error_code> end) {
  std::error_code code;
  try {
    co_await pair->node.next_notification();
    const RemoteSegment data = co_await pair->ep.open("data");
    Batch batch;
    batch.add(*block, data.at(0));
    // GCC 12 copies this temporary bit by bit, which a std::string would not survive.
    co_await pair->ep.put(batch, {.notify = "request 42"});
    co_await pair->ep.flush();
    co_await pair->ep.get(*back, data.at(0));
    co_await pair->ep.get(*back, data.at(1));
  } catch (const Error& error) {
    code = error.code();
  }
  end.post([code] { return code; });
}

VARIANT_TEST("co_await gives a request's value or throws its failure", "[node][threads]",
             .feature = "requests", .rows = "shm,tcp", .paths = "first") {
  Pair pair(variant, MiB);
  const Bytes block = pattern(MiB, 1);
  Bytes back(MiB);
  const Mailbox<std::error_code> end;
  copy_then_read_out_of_bounds(&pair, &block, &back, end);
  pair.owner.run(
      [](ProcessState& state) { result(result(state.node->connect("user")).notify("go")); });
  CHECK(end.take() == errc::out_of_bounds);
  CHECK(same(back, block));
  CHECK(pair.next_notification() == "request 42");
}

VARIANT_TEST("close reports a dropped failure and ends only that endpoint", "[node]",
             .feature = "requests", .rows = "shm,tcp", .paths = "first") {
  Pair pair(variant, 64);
  const Endpoint closing = pair.connect();
  const std::uint64_t word = 9;
  closing.put(bytes_of(word), pair.data.at(0));
  closing.put(bytes_of(word), pair.data.at(64));
  CHECK(closing.status() == ok);
  CHECK(outcome(closing.close()) == errc::out_of_bounds);
  CHECK(pair.word(0) == 9);

  CHECK(closing.status() == errc::closed);
  CHECK(outcome(closing.put(bytes_of(word), pair.data.at(8))) == errc::closed);
  CHECK(outcome(closing.notify("late")) == errc::closed);
  CHECK(outcome(closing.open("data")) == errc::closed);
  CHECK(result(pair.ep.fetch_add(pair.data.at(8), word)) == 0);
}

TEST_CASE("with_failover borrows no buffer once it has thrown", "[node]") {
  Pair pair(tcp_carried(), 32 * MiB);
  Bytes into(32 * MiB);
  Request<> posted;

  SECTION("the transfer throws") {
    const auto transfer = [&](const Endpoint& ep, const RemoteSegment& data) -> Request<> {
      posted = ep.get(into, data.at(0));
      throw std::out_of_range("the program's own failure");
    };
    CHECK_THROWS_AS(with_failover(pair.node, "owner", "data", transfer), std::out_of_range);
    REQUIRE(posted.done());
    CHECK(posted.status() == ok);
  }
  SECTION("the flush times out before a message that nobody receives") {
    const auto transfer = [&](const Endpoint& ep, const RemoteSegment& /*data*/) {
      Request<> notified = ep.notify("first");
      posted = ep.send(7, into, {.timeout = scaled(1500ms)});
      return notified;
    };
    const Error error = thrown(
        [&] { with_failover(pair.node, "owner", "data", transfer, {.timeout = scaled(500ms)}); });
    CHECK(error.code() == errc::timed_out);
    REQUIRE(posted.done());
    CHECK(posted.status() == errc::timed_out);
  }
}

TEST_CASE("a failure that no flush reports is logged", "[node]") {
  const LogLines log(LogLevel::warn);
  Pair pair(shm_mapped(), 64);
  const RemoteSegment tiny = pair.add("tiny", 1);
  pair.connect().put(Bytes(8), tiny.at(0));
  CHECK(eventually([&] { return log.count("tiny") == 1; }));
}

}  // namespace
}  // namespace farpoint::test
