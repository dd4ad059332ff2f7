#include "transfer/simulation.hpp"

#include <unistd.h>

namespace farpoint::detail {
namespace {

NodeInfo simulated_info(const std::string& name, std::uint64_t incarnation) {
  NodeInfo info;
  info.peer.name = name;
  info.peer.incarnation = incarnation;
  info.wire_version = wire_version;
  info.local_transports = {"shm"};
  return info;
}

}  // namespace

struct Simulation::Connection {
  struct Packet {
    FrameHeader header;
    std::string body;
    std::vector<ZeroCopyRecord> zero_copy;
  };
  struct End {
    MemoryChannel* channel = nullptr;
    std::deque<Packet> sent;
    bool closing = false;
    bool closed = false;
  };

  End& end(Side side) { return side == Side::initiator ? initiator : owner; }

  End initiator;
  End owner;
};

/// Like UCX, it goes on reading zero-copy data after `close`, until `closed` is true.
class Simulation::MemoryChannel final : public Channel {
 public:
  MemoryChannel(EventLoop& loop, const Options& options, std::shared_ptr<Connection> connection,
                Side side)
      : Channel(loop, options.limits),
        arena_(options.arena),
        connection_(std::move(connection)),
        end_(connection_->end(side)) {
    end_.channel = this;
  }
  ~MemoryChannel() override {
    end_.channel = nullptr;
    end_.closing = true;
  }

  using Channel::fail;
  using Channel::wake_owner;

  void send_zero_copy(const FrameHeader& header, std::span<const ZeroCopyRecord> records) override {
    if (!end_.closing) end_.sent.push_back({header, {}, {records.begin(), records.end()}});
  }
  Fd take_shared_memory() override {
    return arena_ == nullptr ? Fd() : Fd(dup(arena_->file().get()));
  }
  void close() override { end_.closing = true; }
  bool closed() const override { return end_.closed; }

 private:
  std::byte* reserve(std::size_t capacity) override {
    building_.resize(capacity);
    return reinterpret_cast<std::byte*>(building_.data());
  }
  void transmit(const FrameHeader& header, std::size_t size) override {
    FARPOINT_ASSERT(size <= building_.size());
    if (!end_.closing) end_.sent.push_back({header, building_.substr(0, size), {}});
  }

  const Arena* arena_;
  std::shared_ptr<Connection> connection_;
  Connection::End& end_;
  std::string building_;
};

SimulatedNode::SimulatedNode(const std::string& name, std::uint64_t incarnation,
                             std::int64_t budget)
    : context{.loop = loop,
              .self = simulated_info(name, incarnation),
              .timeout = Simulation::timeout},
      target{.node = context, .stats = [] { return Stats(); }, .budget = budget} {}

Simulation::Simulation(const Options& options)
    : initiator("initiator", 1, options.inbox_budget),
      owner("owner", 2, options.inbox_budget),
      options_(options) {
  advance(std::chrono::hours(1));
  initiator.context.connect_local = [this](std::uint64_t /*incarnation*/) {
    connection_ = std::make_shared<Connection>();
    owner.acceptor->adopt(
        std::make_unique<MemoryChannel>(owner.loop, options_, connection_, Side::owner));
    return std::make_unique<MemoryChannel>(initiator.loop, options_, connection_, Side::initiator);
  };
}

Simulation::~Simulation() { shut_down(); }

std::shared_ptr<Export> Simulation::expose(const std::string& name, std::span<std::byte> bytes,
                                           std::uint64_t arena_offset) {
  auto segment = std::make_shared<Export>();
  segment->bytes = bytes.data();
  segment->info.name = name;
  segment->info.length = bytes.size();
  segment->info.location = "*";
  segment->info.arena_offset = arena_offset;
  owner.target.exports.add(segment);
  exposed_[name] = segment;
  return segment;
}

std::shared_ptr<Link> Simulation::connect() {
  auto link = initiator.links.make_link(owner.context.self);
  link->connect([] {});
  settle();
  if (!link->connected()) throw Error(link->failure().value_or(Error(errc::timed_out, "no link")));
  return link;
}

std::shared_ptr<Import> Simulation::open(Link& link, const std::string& name) {
  std::shared_ptr<Import> import;
  const std::uint64_t id = link.imports().begin(
      name,
      [&](std::shared_ptr<Import> opened, const auto& /*error*/) { import = std::move(opened); });
  link.imports().ask(id, exposed_.at(name)->info);
  settle();
  link.imports().forget(id);
  if (!import) throw Error(errc::not_found, "cannot open " + name);
  return import;
}

bool Simulation::deliver(Side to) {
  if (!connection_) return false;
  Connection::End& sender = connection_->end(to == Side::owner ? Side::initiator : Side::owner);
  const Connection::End& receiver = connection_->end(to);
  const bool listens = !receiver.closing && !receiver.channel->failure();
  if (sender.sent.empty()) {
    if (!sender.closing || std::exchange(sender.closed, true)) return false;
    if (sender.channel != nullptr) sender.channel->wake_owner();
    if (listens) receiver.channel->fail(Error(errc::peer_lost, "the other end has closed"));
    return true;
  }
  Connection::Packet packet = std::move(sender.sent.front());
  sender.sent.pop_front();
  for (const auto& [record, data] : packet.zero_copy)
    packet.body.append(text_of(bytes_of(record))).append(text_of(data));
  if (listens) receiver.channel->on_frame({packet.header, bytes_of_text(packet.body)});
  return true;
}

bool Simulation::copy() {
  UnlockedCopy* const waiting = initiator.loop.take_copy();
  if (waiting != nullptr) waiting->copied(waiting->copy());
  return waiting != nullptr;
}

void Simulation::cut() {
  if (!connection_->initiator.closing)
    connection_->initiator.channel->fail(Error(errc::peer_lost, "the wire was cut"));
}

void Simulation::settle() {
  for (int steps = 0; steps < 100'000; ++steps) {
    if (!initiator.loop.run() && !owner.loop.run() && !deliver(Side::owner) &&
        !deliver(Side::initiator) && !copy())
      return;
  }
  assertion_failed(__FILE__, __LINE__, "the simulation settles");
}

void Simulation::advance(Duration time) {
  initiator.loop.set_now(now() + time);
  owner.loop.set_now(now());
}

bool Simulation::shut_down() {
  for (const auto& [epoch, link] : initiator.links.links())
    link->fail(Error(errc::cancelled, "the simulation has ended"));
  owner.target.inbox.cancel_all();
  settle();
  return initiator.links.links().empty() && owner.acceptor->links().empty();
}

}  // namespace farpoint::detail
