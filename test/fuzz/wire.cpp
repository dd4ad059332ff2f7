// Feeds frames to both ends of a link that has work in flight: first to a real node's, in shared
// memory, and then to a simulated one whose connection has payloads, as a socket has.
//
// The input is a list of frames, each a Head and the bytes that it counts. Padding lets a short
// input make a frame of any length that a channel carries.

#include <cstdlib>

#include "farpoint/base/log.hpp"
#include "node/core.hpp"
#include "transfer/simulation.hpp"

namespace {

namespace fp = farpoint;
using namespace farpoint::detail;

constexpr std::size_t longest_body = std::size_t{68} << 10U;
constexpr std::size_t longest_payload = std::size_t{256} << 10U;

struct Head {
  FrameType type;
  std::uint8_t sequence;
  std::uint16_t length;
  std::uint32_t padding;
};

struct Victim {
  Victim() { fp::set_log_level(fp::LogLevel::off); }

  // These are on the heap, where the sanitizer guards their ends.
  std::vector<std::byte> open = std::vector<std::byte>(longest_payload);
  std::vector<std::byte> fixed = std::vector<std::byte>(200);
  std::vector<std::byte> into = std::vector<std::byte>(40'000);
  std::vector<std::byte> message = std::vector<std::byte>(eager_message_size + 1);
  fp::Node node{
      {.name = "victim", .rendezvous = "mem://wire", .transports = "self,tcp", .devices = "lo"}};
  fp::Segment first = node.expose("open", open, {.unlisted = true});
  fp::Segment second =
      node.expose("fixed", fixed, {.access = fp::Access::read_only, .unlisted = true});
};

using Operations = std::array<std::shared_ptr<OperationOf<void>>, 2>;

/// Sends a get and a long message, feeds the input in place of the true answers, and fails the
/// link.
Operations feed(Victim& victim, const std::shared_ptr<EndpointState>& endpoint,
                std::shared_ptr<Import> open, Bytes input,
                const std::function<void(Side, const Frame&)>& deliver) {
  Link& link = *endpoint->link;
  const auto make = [&](Operation::Kind kind) {
    return std::make_shared<OperationOf<void>>(link.pipeline(), kind, std::chrono::seconds(5));
  };
  Operations operations{make(Operation::Kind::send), make(Operation::Kind::get)};
  operations[0]->set_message(0, victim.message);
  operations[1]->set_block({victim.into.data(), 8, victim.into.size()}, std::move(open));
  for (const auto& operation : operations) link.pipeline().post(*operation, operation, endpoint);
  link.pipeline().send();

  while (const auto head = take<Head>(input)) {
    const Bytes given = input.first(std::min<std::size_t>(head->length, input.size()));
    input = input.subspan(given.size());
    const std::size_t size = given.size() + head->padding % (longest_body - given.size() + 1);
    std::string body(text_of(given));
    body.resize(size, 'x');
    // The copy has no spare capacity, so the sanitizer sees a read past the frame.
    const std::vector<char> exact(body.begin(), body.end());
    Frame frame{{link.epoch(), head->sequence, head->type}, std::as_bytes(std::span(exact))};
    // The payload is as long as the records say, or one byte off if the padding's top bit is set.
    const Frame unbounded{frame.header, frame.body, longest_payload};
    for (FrameReader reader(unbounded); reader.next();) {
      if (reader.record().detached() && reader.record().kind() != RecordKind::get)
        frame.payload += reader.record().length();
    }
    frame.payload += head->padding >> 31U;
    // The frames that either side may send go to the owner if their sequence is odd.
    const bool to_owner = head->type < FrameType::refuse ||
                          (head->type >= FrameType::ping && head->sequence % 2 != 0);
    if (to_owner) frame.header.lane = other_end(frame.header.lane);
    deliver(to_owner ? Side::owner : Side::initiator, frame);
  }
  link.fail(fp::Error(fp::errc::cancelled, "the input has ended"));
  return operations;
}

void feed_real_node(Victim& victim, Bytes input) {
  const fp::Endpoint ep = victim.node.connect("victim").wait();
  const fp::RemoteSegment open = ep.open("open").wait();
  const fp::RemoteSegment fixed = ep.open("fixed").wait();
  const auto& [core, endpoint] = Handles::of(ep);
  Operations operations;
  {
    // Holding the lock keeps the true answers from coming first.
    const Reactor::Change change(core->reactor());
    Link& link = *endpoint->link;
    const auto incoming = core->engine().acceptor().links().back();
    operations = feed(victim, endpoint, Handles::of(open).share(*Handles::of(open).only), input,
                      [&](Side to, Frame frame) {
                        frame.payload = 0;
                        to == Side::owner ? incoming->receive(frame)
                                          : link.receive(link.lanes().control(), frame);
                      });
  }
  for (const auto& operation : operations) core->reactor().wait(*operation, fp::Deadline::max());
}

void feed_simulation(Victim& victim, Bytes input) {
  Simulation sim({.limits = {.frame = longest_body,
                             .window = 1U << 20U,
                             .payload = longest_payload,
                             .detach_from = 32U << 10U}});
  sim.expose("open", victim.open);
  sim.expose("fixed", victim.fixed)->info.access = fp::Access::read_only;
  const auto link = sim.connect();
  auto open = sim.open(*link, "open");
  sim.open(*link, "fixed");
  // This receive takes the first message that the input sends, and pulls it if it is long.
  sim.owner.target.inbox.receive(0, 0, victim.message);
  const Operations operations =
      feed(victim, sim.initiator.links.make_endpoint(link), std::move(open), input,
           std::bind_front(&Simulation::inject, &sim));
  if (!sim.shut_down() || !operations[0]->done() || !operations[1]->done()) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static Victim& victim = *new Victim;
  feed_real_node(victim, std::as_bytes(std::span(data, size)));
  feed_simulation(victim, std::as_bytes(std::span(data, size)));
  if (std::ranges::count(victim.fixed, std::byte{0}) != std::ssize(victim.fixed)) std::abort();
  return 0;
}
