// Order, fences, cancellation and failure, with no threads, sockets or real time.

#include "transfer/model.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "support/test.hpp"
#include "transfer/simulation.hpp"

namespace farpoint::detail {
namespace {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

unsigned number_in(const char* variable, unsigned otherwise) {
  const std::string text = environment(variable);
  return text.empty() ? otherwise : std::stoul(text);
}

/// Keeps the warnings about failures that nobody observed out of the test's output.
struct SilentLog {
  SilentLog() {
    set_log_sink([](LogLevel /*level*/, std::string_view /*line*/) {});
  }
  SilentLog(const SilentLog&) = delete;
  SilentLog& operator=(const SilentLog&) = delete;
  ~SilentLog() { set_log_sink({}); }
};

TEST_CASE("random schedules keep every promise of the model") {
  const unsigned first = number_in("FARPOINT_TEST_MODEL_SEED", 1);
  const unsigned count = number_in("FARPOINT_TEST_MODEL_SCHEDULES", 5000);
  test::allow(std::chrono::seconds(60) + count * std::chrono::milliseconds(10));
  const SilentLog silent;
  Model model;
  unsigned seed = first;
  std::string broken;
  model.arena().live_during([&] {
    while (seed - first < count && (broken = model.run(seed)).empty()) ++seed;
  });
  INFO("FARPOINT_TEST_MODEL_SEED=" << seed << "\n" << broken);
  REQUIRE(broken.empty());

  // A generator that never reached these would pass whatever the code did.
  if (count < 5000) return;
  for (const char* kind : {"put", "get", "atomic", "notify", "send", "flush"}) {
    for (const errc code :
         {errc::cancelled, errc::withdrawn, errc::peer_lost, errc::timed_out, errc::closed}) {
      const std::string outcome = kind + (' ' + make_error_code(code).message());
      INFO(outcome);
      CHECK(model.outcomes().contains(outcome));
    }
    CHECK(model.outcomes().at(kind + std::string(" ok")) > count / 10);
  }
}

/// One Endpoint on a simulated link whose channel sends long blocks without a copy.
struct SimulatedEndpoint {
  std::shared_ptr<OperationOf<void>> make(Kind kind) const {
    return std::make_shared<OperationOf<void>>(link->pipeline(), kind, Simulation::timeout);
  }
  void post(const std::shared_ptr<OperationOf<void>>& operation) {
    link->pipeline().post(*operation, operation, endpoint);
    sim.initiator.loop.run();
  }
  std::shared_ptr<OperationOf<void>> put(std::size_t size) {
    auto operation = make(Kind::put);
    operation->set_block({local.data(), 0, size}, import);
    post(operation);
    return operation;
  }

  SilentLog silent;
  std::vector<std::byte> local = std::vector<std::byte>(eager_message_size + 1, std::byte{1});
  std::vector<std::byte> remote = std::vector<std::byte>(local.size());
  Simulation sim{
      {.limits = {.frame = 1100, .window = 100'000, .payload = 1100, .detach_from = 600}}};
  std::shared_ptr<Export> segment = sim.expose("segment", remote);
  std::shared_ptr<Link> link = sim.connect();
  std::shared_ptr<Import> import = sim.open(*link, "segment");
  std::shared_ptr<EndpointState> endpoint = sim.initiator.links.make_endpoint(link);
};

TEST_CASE_METHOD(SimulatedEndpoint,
                 "a cancelled put keeps its buffer until its frames are acknowledged") {
  const auto sent_whole = put(local.size());
  const auto sent_in_part = put(local.size());
  const auto queued = put(local.size());
  for (const auto& operation : {queued, sent_in_part, sent_whole}) cancel_request(*operation);
  CHECK(queued->done());
  CHECK_FALSE(sent_in_part->done());
  CHECK_FALSE(sent_whole->done());

  sim.settle();
  REQUIRE((sent_in_part->done() && sent_whole->done()));
  CHECK(queued->error()->code() == errc::cancelled);
  CHECK(sent_in_part->error()->code() == errc::cancelled);
  CHECK_FALSE(sent_whole->error());
  CHECK(link->connected());
}

TEST_CASE_METHOD(SimulatedEndpoint,
                 "a put times out at its deadline, and ends once its channel has closed") {
  const auto operation = put(1000);
  sim.advance(Simulation::timeout - Duration(1));
  sim.initiator.loop.run();
  CHECK(link->connected());

  sim.advance(Duration(1));
  sim.initiator.loop.run();
  CHECK_FALSE(link->connected());
  CHECK_FALSE(operation->done());
  sim.settle();
  REQUIRE(operation->done());
  CHECK(operation->error()->code() == errc::timed_out);
}

TEST_CASE_METHOD(
    SimulatedEndpoint,
    "a long message that was sent whole is still cancelled if its receive is dropped") {
  const auto send = make(Kind::send);
  send->set_message(7, local);
  post(send);
  sim.settle();
  const auto receive = sim.owner.target.inbox.receive(7, ~0ULL, remote);
  while (sim.deliver(Side::initiator)) sim.initiator.loop.run();
  REQUIRE((send->held() && send->queue() == nullptr));

  cancel_request(*send);
  cancel_request(*receive);
  sim.settle();
  REQUIRE(send->done());
  CHECK(send->error()->code() == errc::cancelled);
  CHECK_FALSE(sim.owner.target.inbox.probe(7, ~0ULL));
  CHECK_FALSE(sim.initiator.links.flush(Simulation::timeout)->error);
}

TEST_CASE_METHOD(SimulatedEndpoint, "the rows of a page share a record on the wire") {
  const auto operation = make(GENERATE(Kind::put, Kind::get));
  const auto table = std::make_shared<PageTable>(PageTable{{}, 32, 16, 64});
  for (std::uint64_t i = 0; i < 16; ++i) table->pages.push_back({i * 512, (15 - i) * 2048, 16});
  const auto batch = std::make_shared<Blocks>();
  batch->runs = {{import,
                  std::make_shared<Region>(local, "*", Access::read_write, std::span<Domain>()), 0,
                  table}};
  batch->bytes = 8192;
  operation->set_blocks(batch);
  const std::size_t before = sim.bytes_delivered();
  post(operation);
  sim.settle();
  REQUIRE((operation->done() && !operation->error()));
  // A record for each row would double the bytes of a put, and triple those of a get.
  CHECK(sim.bytes_delivered() - before < 8192 * 3 / 2);
}

TEST_CASE_METHOD(SimulatedEndpoint, "the owner refuses the repeats that leave its segment") {
  const RecordKind kind = GENERATE(RecordKind::put, RecordKind::get);
  const std::uint64_t pitch = GENERATE(std::uint64_t{30'000}, UINT64_MAX - 7, UINT64_MAX / 2 + 1);
  std::string body;
  for (const Record& record :
       {Record(RecordKind::repeat, 6, pitch, 0), Record(kind, import->handle, 8, 8)})
    body += text_of(bytes_of(record));
  if (kind == RecordKind::put) body.append(48, 'x');
  sim.inject(Side::owner, {{other_end(link->epoch()), 1, FrameType::work}, bytes_of_text(body)});
  const std::vector<Traffic> traffic = sim.owner.context.meters.read();
  CHECK(traffic.at(0).operations == 6);
  CHECK(traffic.at(0).errors == (pitch == UINT64_MAX - 7 ? 4 : 3));
}

TEST_CASE_METHOD(SimulatedEndpoint, "a flush of the node does not lift a fence that has failed") {
  const auto failed = make(Kind::put);
  failed->fail(Error(errc::out_of_bounds, "it is too long"));
  post(failed);
  CHECK(sim.initiator.links.flush(Simulation::timeout)->error);
  const auto pending = put(8);
  post(make(Kind::fence));
  sim.initiator.links.flush(Simulation::timeout)->observed = true;
  sim.settle();

  const auto fenced = put(8);
  REQUIRE(fenced->error());
  CHECK(fenced->error()->code() == errc::out_of_bounds);
}

TEST_CASE_METHOD(SimulatedEndpoint,
                 "a pending flush of the node does not pass on a failure that was seen") {
  const auto slow = put(local.size());
  const auto slower = put(local.size());
  const auto cancelled = put(8000);
  const auto flush = sim.initiator.links.flush(Simulation::timeout);
  cancel_request(*cancelled);
  REQUIRE((cancelled->done() && !flush->done()));

  const auto notification = make(Kind::notify);
  notification->set_notification("after the cancel");
  post(notification);
  sim.settle();
  CHECK((notification->done() && !notification->error()));
}

TEST_CASE_METHOD(SimulatedEndpoint, "an illegal step of an operation stops a test") {
  const auto held = put(1000);
  const auto dies = [](const std::function<void()>& step) {
    const pid_t child = fork();
    if (child == 0) {
      const rlimit no_core{};
      setrlimit(RLIMIT_CORE, &no_core);
      std::signal(SIGABRT, SIG_DFL);
      close(STDERR_FILENO);
      step();
      _exit(0);
    }
    int status = 0;
    return waitpid(child, &status, 0) == child && WIFSIGNALED(status) &&
           WTERMSIG(status) == SIGABRT;
  };
  CHECK(dies([&] { held->enter(Stage::sending); }));
  CHECK(dies([&] { held->finish(sim.initiator.loop); }));
  CHECK_FALSE(dies([&] {
    held->release();
    held->finish(sim.initiator.loop);
  }));
}

}  // namespace
}  // namespace farpoint::detail
