// Two ends of a connection that differ in error handling.

#include "farpoint/base/log.hpp"
#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

std::string mode_name(bool handles_errors) {
  return handles_errors ? "ErrorHandling::peer" : "ErrorHandling::none";
}

// Arguments: its mode's name, and `listener` or `address`. It connects, and ends when that fails.
TEST_ROLE("ucp.other-mode") {
  const ucp::Worker worker{ucp::Context(context_options(row("tcp")))};
  const ucp::EndpointOptions options{.error_handling = args.at(0) == mode_name(true)
                                                           ? ucp::ErrorHandling::peer
                                                           : ucp::ErrorHandling::none};
  parent.send(to_text(worker.address()));
  const ucp::Endpoint endpoint =
      args.at(1) == "listener"
          ? ucp::Endpoint(worker, {"127.0.0.1", parent.receive_value<std::uint16_t>()}, options)
          : ucp::Endpoint(worker, to_bytes(parent.receive()), options);
  parent.send("made");
  parent.expect("go");
  const auto answer = worker.recv({}, 2);
  endpoint.send_sync({}, 1);  // This needs a wire-up, in which UCX compares the modes.
  ROLE_CHECK(progress_until(worker, [&] { return endpoint.status().failed(); }));
  parent.send(endpoint.status().error().message());
  parent.send(message_of([&] { endpoint.flush().wait(); }));
  parent.wait_closed();
}

TEST_CASE("both ends are told when they differ in error handling", "[short]") {
  const bool handles_errors = GENERATE(true, false);
  const std::string way = GENERATE("address", "listener");
  CAPTURE(handles_errors, way);
  const ucp::EndpointOptions options{handles_errors ? ucp::ErrorHandling::peer
                                                    : ucp::ErrorHandling::none};
  ucp::Worker worker{ucp::Context(context_options(row("tcp")))};
  Peer peer(
      "ucp.other-mode",
      {.args = {mode_name(!handles_errors), way}, .env = {"FARPOINT_LOG=info"}, .capture = true});
  const Bytes address = to_bytes(peer.receive());
  std::optional<ucp::ConnectionRequest> waiting;
  ucp::Listener listener(worker, {"127.0.0.1", 0},
                         [&](ucp::ConnectionRequest request) { waiting = std::move(request); });
  way == "listener" ? peer.send_value(listener.address().port)
                    : peer.send(to_text(worker.address()));
  peer.expect("made");
  peer.send("go");
  REQUIRE(progress_until(worker, [&] { return waiting || worker.probe(1); }));

  INFO("the end that comes second finds the difference");
  try {
    waiting ? waiting->accept(options) : ucp::Endpoint(worker, address, options);
    FAIL("it connected");
  } catch (const Error& error) {
    CHECK(error.code() == errc::incompatible_peer);
    CHECK_THAT(error.what(), contains("this one has " + mode_name(handles_errors) +
                                      ", and the peer has " + mode_name(!handles_errors)) &&
                                 contains("the same mode on both"));
  }

  INFO("the other sees only that the connection has ended");
  listener = {};
  worker = {};  // Until then, a peer without error handling may notice nothing.
  const std::string code = peer.receive();
  CHECK_THAT(peer.receive(), contains("another ErrorHandling"));
  peer.finish();
  // To a client, a listener that does not answer looks like a closed port, which is no news.
  if (way == "listener" && code == "unreachable") return;
  CHECK(code == "peer_lost");
  CHECK_THAT(peer.err(),
             contains("may differ in error handling: this one has " + mode_name(!handles_errors)));
}

TEST_CASE("an endpoint fails with both modes' names if the peer then connects with another",
          "[short]") {
  const bool handles_errors = GENERATE(true, false);
  CAPTURE(handles_errors);
  const ucp::Worker worker{ucp::Context(context_options(row("tcp")))};
  Peer peer("ucp.other-mode", {.args = {mode_name(!handles_errors), "address"}, .capture = true});
  const Bytes address = to_bytes(peer.receive());
  peer.send(to_text(worker.address()));
  peer.expect("made");
  const ucp::Endpoint endpoint(
      worker, address, {handles_errors ? ucp::ErrorHandling::peer : ucp::ErrorHandling::none});
  auto call = endpoint.send_sync({}, 1);
  std::string log;
  set_log_sink([&](LogLevel, std::string_view line) { log += line; });
  peer.send("go");
  const bool ended =
      progress_until(worker, [&] { return peer.ready() && endpoint.status().failed(); });
  set_log_sink({});
  REQUIRE(ended);
  const std::string code = peer.receive();
  const std::string message = peer.receive();
  peer.finish();
  // Each request that arrives in time shows the difference. The other end may see only the close.
  CAPTURE(log, peer.err(), message);
  const auto names_both = [](bool own) {
    return contains("this one has " + mode_name(own) + ", and the peer has " + mode_name(!own));
  };
  REQUIRE((code == "incompatible_peer" || endpoint.status() == errc::incompatible_peer));
  if (code == "incompatible_peer") CHECK_THAT(peer.err(), names_both(!handles_errors));
  if (endpoint.status() == errc::incompatible_peer) CHECK_THAT(log, names_both(handles_errors));
  CHECK_THAT(message, contains("ErrorHandling"));
  if (handles_errors) CHECK(status_of(call) == endpoint.status());
}

// A tag receive waits, and the connections end before any message.
TEST_ROLE("ucp.turned-away") {
  const ucp::Context context(context_options(row("tcp")));
  const ucp::Worker server(context);
  const ucp::Worker worker(context);
  const auto answer = worker.recv({}, 1);
  std::optional<ucp::ConnectionRequest> waiting;
  const ucp::Listener listener(server, {"127.0.0.1", 0}, [&](ucp::ConnectionRequest request) {
    waiting = std::move(request);
  });
  const auto run_until = [&](const auto& condition) {
    ROLE_CHECK(progress_until(worker, [&] { return server.progress() == 0 && condition(); }));
  };
  for (const bool accepted : {false, true}) {
    const ucp::Endpoint client(worker, listener.address());
    run_until([&] { return waiting.has_value(); });
    if (accepted) {
      const ucp::Endpoint dropped = waiting.value().accept();
      auto flush = dropped.flush();
      run_until([&] { return flush.done(); });
    }
    waiting.reset();
    run_until([&] { return client.status().failed(); });
  }
}

TEST_CASE("a rejection or the end of a peer gives no warning of error handling", "[short]") {
  Peer peer("ucp.turned-away", {.env = {"FARPOINT_LOG=warn"}, .capture = true});
  peer.finish();
  CHECK_THAT(peer.err(), !contains("error handling"));
}

}  // namespace
}  // namespace farpoint::test
