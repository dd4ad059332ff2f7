// Feeds frames to both ends of a real link that has work in flight. Each is a type, a sequence
// number, a length and a body.

#include <cstdlib>

#include "farpoint/base/log.hpp"
#include "node/core.hpp"

namespace {

namespace fp = farpoint;
using namespace farpoint::detail;

struct Victim {
  Victim() { fp::set_log_level(fp::LogLevel::off); }

  // On the heap, where the sanitizer guards their ends.
  std::vector<std::byte> open = std::vector<std::byte>(200);
  std::vector<std::byte> fixed = std::vector<std::byte>(200);
  std::vector<std::byte> into = std::vector<std::byte>(24);
  std::vector<std::byte> message = std::vector<std::byte>(eager_message_size + 1);
  fp::Node node{
      {.name = "victim", .rendezvous = "mem://wire", .transports = "self,tcp", .devices = "lo"}};
  fp::Segment first = node.expose("open", open, {.unlisted = true});
  fp::Segment second =
      node.expose("fixed", fixed, {.access = fp::Access::read_only, .unlisted = true});
};

void feed(Link& link, Bytes input) {
  while (const auto head = take<std::array<std::uint8_t, 3>>(input)) {
    const auto [type, sequence, length] = *head;
    const Bytes body = input.first(std::min<std::size_t>(length, input.size()));
    input = input.subspan(body.size());
    const FrameHeader header{link.epoch(), sequence, 1, static_cast<FrameType>(type)};
    const std::vector<std::byte> copy(body.begin(), body.end());
    const Frame frame{header, copy};
    if (from_initiator(header.type)) {
      link.engine().acceptor().receive(frame, {IncomingLink::Medium::rings, 0});
    } else {
      link.receive(frame);
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static Victim& victim = *new Victim;
  const fp::Endpoint ep = victim.node.connect("victim").wait();
  const fp::RemoteSegment open = ep.open("open").wait();
  const fp::RemoteSegment fixed = ep.open("fixed").wait();
  const std::shared_ptr<Scope> scope = Handles::of(ep).scope;
  Link& link = scope->link();

  const auto get = std::make_shared<OperationOf<void>>(Operation::Kind::get);
  const auto send = std::make_shared<OperationOf<void>>(Operation::Kind::send);
  get->set_block({victim.into.data(), 8, victim.into.size()}, Handles::of(open).import);
  send->message = victim.message;
  {
    // The lock keeps the true answers from coming first.
    const Reactor::Change change(link.reactor());
    for (const auto& operation : {get, send}) {
      operation->timeout = std::chrono::seconds(5);
      scope->post(*operation, operation);
    }
    static_cast<Actor&>(link).settle();
    feed(link, std::as_bytes(std::span(data, size)));
    link.fail(fp::Error(fp::errc::cancelled, "the input has ended"));
  }
  for (const auto& operation : {get, send}) link.reactor().wait(*operation, fp::Deadline::max());
  if (std::ranges::count(victim.fixed, std::byte{0}) != std::ssize(victim.fixed)) std::abort();
  return 0;
}
