#include <future>

#include "base/format.hpp"
#include "contenders.hpp"
#include "measure/initiator.hpp"

namespace farpoint::tools {
namespace {

/// The owner's half of `Operation::ping_pong`.
class Echo {
 public:
  explicit Echo(Node node)
      : node_(std::move(node)),
        endpoint_(node_.connect("initiator").wait()),
        answer_(endpoint_.open("answers").wait().at(0)) {}

  void answer(const Channel& parent, std::span<const std::byte> block) {
    for (;;) {
      if (next_.wait_for(std::chrono::milliseconds(10))) {
        next_.wait();
        endpoint_.put(block, answer_, {.notify = "pong"});
        next_ = node_.next_notification();
      } else if (parent.ready()) {
        return endpoint_.flush().wait();
      }
    }
  }

 private:
  Node node_;
  Endpoint endpoint_;
  RemoteAddress answer_;
  Request<Notification> next_ = node_.next_notification();
};

class NodeContender final : public ForkedContender {
 public:
  NodeContender(const Workload& workload, Setup setup, Path path)
      : ForkedContender(workload), setup_(setup), path_(path) {
    start_peer([this](const Channel& parent) { own_segments(parent); });
  }
  ~NodeContender() override {
    initiator_.reset();
    answers_.reset();
    node_.reset();
    end_peer();
  }

  void connect() override {
    channel().receive();
    node_.emplace(options("initiator"));
    initiator_.emplace(*node_, node_->connect("owner").wait(), "blocks", workload(), local());
    const std::string_view wanted = setup_ == Setup::tcp ? "tcp" : "shm";
    if (const Route taken = initiator_->segment().route(); taken.transport != wanted) {
      throw make_error(errc::unreachable, "Farpoint took {} in place of {}: {}", taken.transport,
                       wanted, taken.reason);
    }
  }

  double take_turn(Operation operation, const Budget& budget) override {
    if (operation != Operation::put_twice) return ForkedContender::take_turn(operation, budget);
    // The second thread has its own segment, so that the two share no cache lines.
    auto other = std::async(std::launch::async, [&] {
      pin(std::array{measuring_cpus()[1]});
      const Initiator second(*node_, node_->connect("owner").wait(), "more", workload(), local());
      return mean_seconds(budget,
                          [&](std::uint64_t count) { return timed(count, [&] { second.put(); }); });
    });
    const double own = ForkedContender::take_turn(Operation::put, budget);
    return 1 / (1 / own + 1 / other.get());
  }

  Duration run(Operation operation, std::uint64_t iterations) override {
    const Initiator& self = *initiator_;
    if (operation == Operation::put) return timed(iterations, [&] { self.put(); });
    if (operation == Operation::get) return timed(iterations, [&] { self.get(); });
    if (operation == Operation::put_each) return timed(iterations, [&] { self.put_each(); });
    if (operation == Operation::ping_pong) {
      if (!answers_) answers_ = node_->allocate("answers", workload().block_size);
      return timed(iterations, [&] { ping_pong(); });
    }
    Duration total{};
    for (std::uint64_t i = 0; i < iterations; ++i) {
      total += timed(1, [&] { self.endpoint().put(self.build()); });
      self.endpoint().flush().wait();
    }
    return total;
  }

  void verify(Operation operation) override {
    ForkedContender::verify(operation);
    if (answers_ && !std::ranges::equal(answers_->bytes(), initiator_->first_block()))
      throw Error(errc::io_error, "wrong data: the peer's answer is not what was put");
  }

  std::string note() const override { return std::string(to_string(initiator_->segment().path())); }

 private:
  NodeOptions options(const char* name) const {
    return {.name = name,
            .rendezvous = store_.url(),
            .transports = setup_ == Setup::tcp ? "tcp" : "shm,tcp",
            .devices = "lo",
            .path = path_};
  }

  void own_segments(const Channel& parent) const {
    const Node node(options("owner"));
    // This process's copy of the local pages is ordinary memory, and otherwise unused.
    const Segment segment = setup_ == Setup::same_host_heap
                                ? node.expose("blocks", local())
                                : node.allocate("blocks", workload().extent);
    const Segment more = node.allocate("more", workload().extent);
    std::optional<Echo> echo;
    serve(parent, "", segment.bytes(), [&](Operation operation) {
      if (operation != Operation::ping_pong) return;
      if (!echo) echo.emplace(node);
      echo->answer(parent, segment.bytes().subspan(workload().remote[0], workload().block_size));
    });
  }

  void ping_pong() const {
    const Endpoint& endpoint = initiator_->endpoint();
    endpoint.put(initiator_->first_block(), initiator_->first_address(), {.notify = "ping"});
    Request<Notification> pong = node_->next_notification();
    // Waiting for a notification has no timeout, so flush now and then to detect a dead peer.
    while (!pong.wait_for(std::chrono::seconds(1))) endpoint.flush().wait();
    pong.wait();
  }

  ScratchStore store_;
  Setup setup_;
  Path path_;
  std::optional<Node> node_;
  std::optional<Initiator> initiator_;
  std::optional<Segment> answers_;
};

class Variant final : public Contender {
 public:
  Variant(std::unique_ptr<Contender> inner, Operation instead, double factor)
      : inner_(std::move(inner)), instead_(instead), factor_(factor) {}

  void connect() override { inner_->connect(); }
  void prepare(Operation /*operation*/) override { inner_->prepare(instead_); }
  double take_turn(Operation /*operation*/, const Budget& budget) override {
    return factor_ * inner_->take_turn(instead_, budget);
  }
  void verify(Operation /*operation*/) override { inner_->verify(instead_); }

 private:
  std::unique_ptr<Contender> inner_;
  Operation instead_;
  double factor_;
};

}  // namespace

std::unique_ptr<ForkedContender> make_node(const Workload& workload, Setup setup, Path path) {
  return std::make_unique<NodeContender>(workload, setup, path);
}

std::unique_ptr<Contender> make_variant(std::unique_ptr<Contender> inner, Operation instead,
                                        double factor) {
  return std::make_unique<Variant>(std::move(inner), instead, factor);
}

}  // namespace farpoint::tools
