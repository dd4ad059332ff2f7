// A node that moves bytes to or from itself over a socket. Both ends are then work for its threads,
// whereas a sender and a receiver in two processes would fill two CPUs with one thread each.

#include "contenders.hpp"
#include "measure/initiator.hpp"

namespace farpoint::tools {
namespace {

class OwnThreads final : public Contender {
 public:
  OwnThreads(Workload workload, Setup setup, unsigned threads)
      : workload_(std::move(workload)), setup_(setup), threads_(threads) {}

  void connect() override {
    pin(measuring_cpus());  // The node's threads inherit this.
    node_.emplace(NodeOptions{.name = "self",
                              .rendezvous = store_.url(),
                              .encrypt = setup_ == Setup::tls,
                              .transports = "tcp",
                              .devices = "lo",
                              .threads = threads_});
    segment_ = node_->expose("blocks", remote_.bytes());
    initiator_.emplace(*node_, node_->connect("self").wait(), "blocks", workload_, local_.bytes());
  }

  void prepare(Operation operation) override {
    const bool put = operation == Operation::put;
    workload_.load(put ? Side::local : Side::remote, (put ? local_ : remote_).bytes());
    Workload::clear(put ? Side::remote : Side::local, (put ? remote_ : local_).bytes());
  }

  double take_turn(Operation operation, const Budget& budget) override {
    return mean_seconds(budget, [&](std::uint64_t count) {
      const Deadline start = Clock::now();
      for (std::uint64_t i = 0; i < count; ++i)
        operation == Operation::put ? initiator_->put() : initiator_->get();
      return Clock::now() - start;
    });
  }

  void verify(Operation /*operation*/) override {
    workload_.check(Side::local, local_.bytes());
    workload_.check(Side::remote, remote_.bytes());
  }

  std::string note() const override { return std::string(to_string(initiator_->segment().path())); }

 private:
  Workload workload_;
  Setup setup_;
  unsigned threads_;
  Pages local_{workload_.extent};
  Pages remote_{workload_.extent};
  ScratchStore store_;
  std::optional<Node> node_;
  std::optional<Segment> segment_;
  std::optional<Initiator> initiator_;
};

}  // namespace

std::unique_ptr<Contender> make_own_threads(const Workload& workload, Setup setup,
                                            unsigned threads) {
  return std::make_unique<OwnThreads>(workload, setup, threads);
}

}  // namespace farpoint::tools
