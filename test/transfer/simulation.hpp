// The real data plane of two nodes, on an in-memory connection and a fake clock, in one thread.
// Nothing happens until the test takes a step, so a sequence of steps always has the same result.
//
//   Simulation sim;
//   sim.expose("kv", memory);
//   const auto link = sim.connect();
//   const auto import = sim.open(*link, "kv");
//   ... post operations on link->pipeline() ...
//   sim.initiator.loop.run();      // The initiator packs a frame.
//   sim.deliver(Side::owner);      // The owner applies it.
//   sim.settle();                  // All else happens that needs no time to pass.
#pragma once

#include "transfer/initiator/initiator.hpp"
#include "transfer/target/acceptor.hpp"

namespace farpoint::detail {

enum class Side { initiator, owner };

struct SimulatedNode {
  SimulatedNode(const std::string& name, std::uint64_t incarnation, std::int64_t budget);

  EventLoop loop;
  NodeContext context;
  Target target;
  std::shared_ptr<Acceptor> acceptor = std::make_shared<Acceptor>(target);
  Initiator links{context};
};

class Simulation {
 public:
  static constexpr Duration timeout = std::chrono::seconds(10);

  /// The defaults are small, so that short transfers fill frames, windows and the inbox.
  struct Options {
    Connection::Limits limits{.frame = 1100, .window = 3000};
    std::int64_t inbox_budget = 1000;
    /// The owner's shared memory, for the mapped path. The test must run in its `live_during`.
    const Arena* arena = nullptr;
  };

  Simulation() : Simulation(Options{}) {}
  explicit Simulation(const Options& options);
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation();

  /// `arena_offset` is that of an allocation from `Options::arena`, or else 0.
  std::shared_ptr<Export> expose(const std::string& name, std::span<std::byte> bytes,
                                 std::uint64_t arena_offset = 0);
  // These two settle, and throw if they do not succeed. There is one link at a time.
  std::shared_ptr<Link> connect();
  std::shared_ptr<Import> open(Link& link, const std::string& name);

  /// Delivers the next frame to that side or, after the last, the news that the other has closed.
  /// A payload is read only now. Returns false if there is nothing to deliver.
  bool deliver(Side to);
  /// Delivers a frame that nobody has sent, with a payload of filler.
  void inject(Side to, const Frame& frame);
  /// Counts the bodies and payloads that have been delivered, in both directions.
  std::size_t bytes_delivered() const;
  /// Makes the oldest copy of the mapped path. Returns false if none waits.
  bool copy();
  /// Breaks the initiator's end of the connection, and loses the replies on their way to it.
  void cut();
  /// Takes steps until nothing more can happen without the clock.
  void settle();

  Deadline now() const { return initiator.loop.now(); }
  /// Moves the clock. A node's timers fire when its loop next runs.
  void advance(Duration time);
  /// Fails the links and lets them close. Returns whether both nodes have let go of them.
  bool shut_down();

  SimulatedNode initiator;
  SimulatedNode owner;

 private:
  class End;

  Options options_;
  std::map<std::string, std::shared_ptr<Export>> exposed_;
  std::shared_ptr<End> initiator_end_;
  std::shared_ptr<End> owner_end_;
};

}  // namespace farpoint::detail
