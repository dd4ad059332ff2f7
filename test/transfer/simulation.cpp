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

/// One end of the connection. It reads a payload only when the frame is delivered, and like UCX it
/// may go on doing so after a lane has begun to close.
class Simulation::End final : public Connection {
 public:
  struct Packet {
    FrameHeader header;
    std::string body;
    Pieces payload;
    std::shared_ptr<std::string> copy{};
    std::shared_ptr<void> kept{};
  };

  End(EventLoop& loop, const Options& options)
      : Connection(loop, options.limits, {"shm"}), arena_(options.arena) {}

  std::size_t received = 0;

  Fd take_shared_memory() override {
    return arena_ == nullptr ? Fd() : Fd(dup(arena_->file().get()));
  }

  /// Gives the oldest frame to `receiver`, or after the last the news that this end has closed.
  bool deliver_to(End& receiver) {
    if (sent_.empty()) {
      if (!shut_ || std::exchange(told_, true)) return false;
      receiver.fail(Error(errc::peer_lost, "the other end has closed"));
      return true;
    }
    const Packet packet = std::move(sent_.front());
    sent_.pop_front();
    const std::string payload = read_payload(packet);
    if (sent_.empty()) wake_closer();
    receiver.receive({packet.header, bytes_of_text(packet.body), payload.size()}, payload);
    return true;
  }

  void receive(const Frame& frame, std::string_view payload) {
    if (shut_ || failure()) return;
    received += frame.body.size() + payload.size();
    Pieces targets;
    if (!payload.empty()) locate_payload(frame, targets);
    for (const iovec& target : targets) {
      if (target.iov_base != nullptr) std::memcpy(target.iov_base, payload.data(), target.iov_len);
      payload.remove_prefix(target.iov_len);
    }
    deliver(frame);
  }

 private:
  static std::string read_payload(const Packet& packet) {
    std::string payload;
    for (const iovec& piece : packet.payload)
      payload.append(static_cast<const char*>(piece.iov_base), piece.iov_len);
    return payload;
  }
  void copy_payloads() override {
    for (Packet& packet : sent_) {
      packet.copy = std::make_shared<std::string>(read_payload(packet));
      packet.payload = {{packet.copy->data(), packet.copy->size()}};
    }
  }
  void keep_until_sent(std::shared_ptr<void> owner) override { kept_ = std::move(owner); }
  std::byte* reserve(std::size_t capacity) override {
    building_.resize(capacity);
    return reinterpret_cast<std::byte*>(building_.data());
  }
  void transmit(const FrameHeader& header, std::size_t size, const Pieces& payload) override {
    FARPOINT_ASSERT(size <= building_.size());
    if (!shut_)
      sent_.push_back({header, building_.substr(0, size), payload, {}, std::exchange(kept_, {})});
  }
  bool released() const override { return sent_.empty(); }
  void shut_down() override { shut_ = true; }

  const Arena* arena_;
  std::string building_;
  std::shared_ptr<void> kept_;
  std::deque<Packet> sent_;
  bool shut_ = false;
  bool told_ = false;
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
}

Simulation::~Simulation() { shut_down(); }

std::shared_ptr<Export> Simulation::expose(const std::string& name, std::span<std::byte> bytes,
                                           std::uint64_t arena_offset) {
  auto segment = std::make_shared<Export>();
  const auto regions = std::make_shared<RegionList>();
  regions->add(std::make_shared<Region>(bytes, "*", Access::read_write, std::span<Domain>()));
  segment->regions = regions;
  segment->info.name = name;
  segment->info.length = bytes.size();
  segment->info.location = "*";
  segment->info.arena_offset = arena_offset;
  owner.target.exports.add(segment);
  exposed_[name] = segment;
  return segment;
}

std::shared_ptr<Link> Simulation::connect() {
  initiator_end_ = std::make_shared<End>(initiator.loop, options_);
  owner_end_ = std::make_shared<End>(owner.loop, options_);
  initiator_end_->peer = owner.context.self;
  owner_end_->peer = initiator.context.self;
  owner_end_->on_new_lane = [this](Connection& connection, const Frame& frame) {
    owner.acceptor->receive(connection, frame);
  };
  auto link = initiator.links.make_link(initiator_end_, {}, [](Link& /*link*/) {});
  settle();
  if (!link->connected()) throw Error(link->failure().value_or(Error(errc::timed_out, "no link")));
  return link;
}

std::shared_ptr<Import> Simulation::open(Link& link, const std::string& name) {
  std::shared_ptr<Import> import;
  const std::uint64_t id = link.imports().begin(
      name, [&](const std::shared_ptr<ImportedSegment>& opened, const auto& /*error*/) {
        if (opened) import = {opened, opened->regions.data()};
      });
  link.imports().ask(id, exposed_.at(name)->info);
  settle();
  link.imports().forget(id);
  if (!import) throw Error(errc::not_found, "cannot open " + name);
  return import;
}

bool Simulation::deliver(Side to) {
  if (!owner_end_) return false;
  return to == Side::owner ? initiator_end_->deliver_to(*owner_end_)
                           : owner_end_->deliver_to(*initiator_end_);
}

void Simulation::inject(Side to, const Frame& frame) {
  (to == Side::owner ? owner_end_ : initiator_end_)
      ->receive(frame, std::string(frame.payload, 'x'));
}

std::size_t Simulation::bytes_delivered() const {
  return initiator_end_->received + owner_end_->received;
}

bool Simulation::copy() {
  UnlockedCopy* const waiting = initiator.loop.take_copy();
  if (waiting != nullptr) waiting->copied(waiting->copy());
  return waiting != nullptr;
}

void Simulation::cut() { initiator_end_->fail(Error(errc::peer_lost, "the wire was cut")); }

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
