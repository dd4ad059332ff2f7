#include <csignal>
#include <deque>
#include <future>

#include "base/format.hpp"
#include "contenders.hpp"
#include "measure/initiator.hpp"

namespace farpoint::tools {
namespace {

bool is_echoed(Operation operation) {
  return operation == Operation::ping_pong || operation == Operation::notify_and_back;
}

/// The owner's half of `Operation::ping_pong` and `Operation::notify_and_back`.
class Echo {
 public:
  explicit Echo(Node node)
      : node_(std::move(node)),
        endpoint_(node_.connect("initiator").wait()),
        answer_(endpoint_.open("answers").wait().at(0)) {}

  void answer(const Channel& parent, Operation operation, std::span<const std::byte> block) {
    for (;;) {
      if (next_.wait_for(std::chrono::milliseconds(10))) {
        const Notification ping = next_.wait();
        operation == Operation::ping_pong ? endpoint_.put(block, answer_, {.notify = "pong"})
                                          : endpoint_.notify(ping.payload);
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

/// The queued puts of `Operation::get_behind_puts`, on an Endpoint of their own.
class Backlog {
 public:
  static constexpr std::uint64_t put_size = 1U << 20U;

  Backlog(const Node& node, pid_t owner)
      : owner_(owner),
        initiator_(node, node.connect("owner").wait(), "more", workload_, source_.bytes()) {
    workload_.load(Side::local, source_.bytes());
  }
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  /// After a failure, puts may still borrow the source.
  ~Backlog() {
    for (Request<>& put : puts_) put.wait_for(Duration::max());
  }

  /// Fills the queue if half of it has ended.
  void refill() {
    if (!puts_.empty() && !half_ended()) return;
    for (; !puts_.empty() && puts_.front().done(); puts_.pop_front()) puts_.front().wait();
    // A running owner can take each put as fast as it is posted, and then no queue would form.
    kill(owner_, SIGSTOP);
    while (puts_.size() < length)
      puts_.push_back(initiator_.endpoint().put(source_.bytes(), initiator_.first_address()));
    kill(owner_, SIGCONT);
    if (half_ended())
      throw Error(errc::io_error, "the puts ended too soon for a get to wait behind them");
  }

  /// Waits for the puts, and reads their bytes back to check them.
  void finish() const {
    initiator_.endpoint().flush().wait();
    Workload::clear(Side::local, source_.bytes());
    initiator_.get();
    workload_.check(Side::local, source_.bytes());
  }

 private:
  static constexpr std::size_t length = 4096;

  bool half_ended() const { return puts_[length / 2].done(); }

  pid_t owner_;
  Workload workload_ = Workload::whole(put_size);
  Pages source_{put_size};
  Initiator initiator_;
  std::deque<Request<>> puts_;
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
    const std::string_view wanted = over_tcp() ? "tcp" : "shm";
    if (const Route taken = initiator_->segment().route(); taken.transport != wanted) {
      throw make_error(errc::unreachable, "Farpoint took {} in place of {}: {}", taken.transport,
                       wanted, taken.reason);
    }
  }

  double take_turn(Operation operation, const Budget& budget) override {
    if (operation == Operation::get_behind_puts) return get_behind_puts(budget);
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
    if (is_echoed(operation)) {
      if (!answers_) answers_ = node_->allocate("answers", workload().block_size);
      return timed(iterations,
                   [&] { operation == Operation::ping_pong ? ping_pong() : notify_and_back(); });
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
    if (operation == Operation::ping_pong &&
        !std::ranges::equal(answers_->bytes(), initiator_->first_block()))
      throw Error(errc::io_error, "wrong data: the peer's answer is not what was put");
  }

  std::string note() const override { return std::string(to_string(initiator_->segment().path())); }

 private:
  bool over_tcp() const { return setup_ == Setup::tcp || setup_ == Setup::tls; }

  NodeOptions options(const char* name) const {
    return {.name = name,
            .rendezvous = store_.url(),
            .encrypt = setup_ == Setup::tls,
            .transports = over_tcp() ? "tcp" : "shm,tcp",
            .devices = "lo",
            .path = path_};
  }

  void own_segments(const Channel& parent) const {
    const Node node(options("owner"));
    // This process's copy of the local pages is ordinary memory, and otherwise unused.
    const Segment segment = setup_ == Setup::same_host_heap
                                ? node.expose("blocks", local())
                                : node.allocate("blocks", workload().extent);
    const Segment more = node.allocate("more", std::max(workload().extent, Backlog::put_size));
    std::optional<Echo> echo;
    serve(parent, "", segment.bytes(), [&](Operation operation) {
      if (!is_echoed(operation)) return;
      if (!echo) echo.emplace(node);
      echo->answer(parent, operation,
                   segment.bytes().subspan(workload().remote[0], workload().block_size));
    });
  }

  double get_behind_puts(const Budget& budget) const {
    Backlog backlog(*node_, peer_pid());
    const double mean = mean_seconds(budget, [&](std::uint64_t count) {
      Duration total{};
      for (std::uint64_t i = 0; i < count; ++i) {
        backlog.refill();
        total += timed(1, [&] { initiator_->get(); });
      }
      return total;
    });
    backlog.finish();
    return mean;
  }

  void ping_pong() const {
    initiator_->endpoint().put(initiator_->first_block(), initiator_->first_address(),
                               {.notify = "ping"});
    await_answer();
  }

  void notify_and_back() const {
    const std::span<const std::byte> block = initiator_->first_block();
    const std::string_view payload(reinterpret_cast<const char*>(block.data()), block.size());
    initiator_->endpoint().notify(payload);
    if (await_answer().payload != payload)
      throw Error(errc::io_error, "wrong data: the peer's answer is not what was sent");
  }

  Notification await_answer() const {
    Request<Notification> pong = node_->next_notification();
    // Waiting for a notification has no timeout, so flush now and then to detect a dead peer.
    while (!pong.wait_for(std::chrono::seconds(1))) initiator_->endpoint().flush().wait();
    return pong.wait();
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
