// Receives whose sender dies in the middle of its message.

#include <algorithm>

#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

// This is more than any transport's buffers hold, so a sender that does not progress stops midway.
constexpr std::size_t long_size = 12 << 20;
constexpr ucp::Tag greeting_tag = 1;
// On these rows a death is noticed soon, and a sender that does not progress is not taken for dead.
constexpr const char* quick_rows = "shm,tcp,rc_v,rc_x";

ucp::ContextOptions with_protocol(const Row& row, const std::string& protocol,
                                  const std::string& way = "") {
  ucp::ContextOptions options = context_options(row);
  if (way == "listener" && row.name == "shm") options.overrides["TLS"] = "shm,tcp";
  options.overrides["RNDV_THRESH"] = protocol == "rendezvous" ? "1k" : "inf";
  return options;
}

// Arguments: the row, the protocol, how it connects, and the tag.
TEST_ROLE("ucp.halting-sender") {
  const std::string& protocol = args.at(1);
  const ucp::Worker worker{ucp::Context(with_protocol(row(args.at(0)), protocol, args.at(2)))};
  parent.send(to_text(worker.address()));
  const ucp::Endpoint endpoint =
      args.at(2) == "listener"
          ? ucp::Endpoint(worker, {"127.0.0.1", parent.receive_value<std::uint16_t>()})
          : ucp::Endpoint(worker, to_bytes(parent.receive()));
  // A synchronous send completes the wire-up, so that a later message can start without progress.
  finish(endpoint.send_sync({}, greeting_tag));
  parent.send("connected");
  ROLE_CHECK(progress_until(worker, [&] { return parent.ready(); }));
  parent.expect("send");

  const Bytes bytes(long_size, std::byte{7});
  const ucp::Tag tag = std::stoull(args.at(3));
  auto sending =
      protocol == "stream" ? endpoint.send_stream(bytes)
      : protocol == "active"
          ? endpoint.send_active(ask_id, {}, bytes, {.protocol = ucp::Protocol::rendezvous})
      : protocol == "synchronous" ? endpoint.send_sync(bytes, tag)
                                  : endpoint.send(bytes, tag);
  ROLE_CHECK(!sending.done());
  parent.send("halted");
  parent.expect("resume");
  finish(std::move(sending));
  ROLE_CHECK(progress_until(worker, [&] { return parent.ready(); }));
}

/// A process that starts a long message to `worker`, and then stops progressing.
struct HaltingSender : Peer {
  /// `way` is `both ways` or `one way`, by workers' addresses, or `listener`.
  HaltingSender(const Row& row, const ucp::Worker& worker, const std::string& protocol,
                ucp::Tag tag, const std::string& way = "both ways")
      : Peer("ucp.halting-sender", {.args = {row.name, protocol, way, std::to_string(tag)}}) {
    const Bytes address = to_bytes(receive());
    ucp::Listener listener;
    if (way == "listener") {
      listener = {worker, {"127.0.0.1", 0}, [&](auto request) { endpoint = request.accept(); }};
      send_value(listener.address().port);
    } else {
      send(to_text(worker.address()));
    }
    if (way == "both ways") endpoint = ucp::Endpoint(worker, address);
    test::finish(worker.recv({}, greeting_tag));
    REQUIRE(progress_until(worker, [&] { return ready(); }));
    expect("connected");
    if (endpoint) test::finish(endpoint.flush());
  }

  void start() {
    send("send");
    expect("halted");
  }

  ucp::Endpoint endpoint;
};

MATRIX_TEST("a tag receive ends with peer_lost when its sender dies mid-message", "",
            .layer = Layer::thin, .feature = "tag", .rows = quick_rows) {
  const std::string protocol = GENERATE("eager", "rendezvous");
  const std::string posted = GENERATE("before the death", "before it is noticed", "afterwards");
  CAPTURE(protocol, posted);
  Bytes got(long_size);
  const ucp::Worker worker{ucp::Context(with_protocol(row, protocol))};
  HaltingSender sender(row, worker, protocol, 5);
  sender.start();
  REQUIRE(progress_until(worker, [&] { return worker.probe(5).has_value(); }));

  ucp::Request<ucp::TagInfo> receive;
  if (posted == "before the death") receive = worker.recv(got, 5);
  sender.kill();
  if (posted == "afterwards")
    REQUIRE(progress_until(worker, [&] { return sender.endpoint.status().failed(); }));
  if (posted != "before the death") receive = worker.recv(got, 5);
  // Some transports fetch a rendezvous message without the sender's help.
  const bool fetched = status_of(receive).ok() && got.back() == std::byte{7};
  if (!fetched) REQUIRE(receive.status().error() == errc::peer_lost);
}

MATRIX_TEST("a sender's death ends its own receive, and no other", "", .layer = Layer::thin,
            .feature = "tag", .rows = quick_rows) {
  // Only tcp tells of the death of a sender to which there is no endpoint.
  Strings ways{"both ways"};
  if (row.ucx_devices == "lo") ways.emplace_back("listener");
  if (row.name == "tcp") ways.emplace_back("one way");
  const std::string way = GENERATE_COPY(from_range(ways));
  CAPTURE(way);
  Bytes cut(long_size);
  Bytes whole(long_size);
  const ucp::Worker worker{ucp::Context(with_protocol(row, "eager", way))};
  HaltingSender victim(row, worker, "synchronous", 5, way);
  HaltingSender bystander(row, worker, "eager", 6, way);
  if (victim.endpoint)
    REQUIRE(std::ranges::any_of(victim.endpoint.lanes(), [&](const ucp::Lane& lane) {
      return lane.messages && row.expects(lane.transport);
    }));
  auto lost = worker.recv(cut, 5);
  auto delayed = worker.recv(whole, 6);
  auto unmatched = worker.recv({}, 7);
  victim.start();
  REQUIRE(progress_until(worker, [&] { return cut.front() == std::byte{7}; }));
  // Senders share one queue in shared memory, and one may find it full.
  while (worker.progress() != 0) {
  }
  bystander.start();
  REQUIRE(progress_until(worker, [&] { return whole.front() == std::byte{7}; }));

  victim.kill();
  REQUIRE(status_of(lost).error() == errc::peer_lost);
  REQUIRE_FALSE(delayed.done());
  bystander.send("resume");
  REQUIRE(delayed.wait(patience()).size == long_size);
  REQUIRE(whole.back() == std::byte{7});
  REQUIRE_FALSE(unmatched.done());
}

MATRIX_TEST("an active message's receive ends with peer_lost when its sender dies", "",
            .layer = Layer::thin, .feature = "am", .rows = quick_rows) {
  const bool noticed = GENERATE(false, true);
  CAPTURE(noticed);
  Bytes got(long_size);
  const ucp::Worker worker{ucp::Context(context_options(row))};
  std::unique_ptr<ucp::ActiveMessage> kept;
  worker.on_active_message(ask_id, [&](ucp::ActiveMessage& message) { kept = message.keep(); });
  HaltingSender sender(row, worker, "active", 0);
  sender.start();
  REQUIRE(progress_until(worker, [&] { return kept != nullptr; }));
  sender.kill();
  if (noticed) REQUIRE(progress_until(worker, [&] { return sender.endpoint.status().failed(); }));
  REQUIRE(status_of(kept->recv(got)).error() == errc::peer_lost);
}

MATRIX_TEST("a stream receive ends with peer_lost when its sender dies midway", "",
            .layer = Layer::thin, .feature = "stream", .rows = quick_rows) {
  Bytes got(long_size);
  const ucp::Worker worker{ucp::Context(context_options(row))};
  HaltingSender sender(row, worker, "stream", 0);
  auto receive = sender.endpoint.recv_stream(got, ucp::Fill::all);
  sender.start();
  REQUIRE(progress_until(worker, [&] { return got.front() == std::byte{7}; }));
  sender.kill();
  REQUIRE(status_of(receive).error() == errc::peer_lost);
}

}  // namespace
}  // namespace farpoint::test
