// Answering an active message after its handler has returned.

#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

// Arguments: the row. It asks twice, and reports the two answers.
TEST_ROLE("ucp.asker") {
  const ucp::Worker worker{ucp::Context(context_options(row(args.at(0))))};
  const ucp::Endpoint endpoint(worker, to_bytes(parent.receive()));
  std::string heard;
  worker.on_active_message(
      answer_id, [&](ucp::ActiveMessage& message) { heard = to_text(message.payload()); });
  finish(endpoint.send_active(ask_id, {}, {}, {.allow_reply = true}));
  finish(endpoint.send_active(ask_id, {}, {}, {.allow_reply = true}));
  Bytes tagged(6);
  finish(worker.recv(tagged, 1));
  ROLE_CHECK(progress_until(worker, [&] { return !heard.empty(); }));
  parent.send(heard + " " + to_text(tagged));
  ROLE_CHECK(progress_until(worker, [&] { return parent.ready(); }));
}

MATRIX_TEST("a reply endpoint answers later, and fails once UCX has freed its connection",
            "[short]", .layer = Layer::thin, .feature = "am", .rows = "shm,tcp,rc_v,rc_x") {
  const ucp::Worker worker{ucp::Context(context_options(row))};
  std::vector<ucp::ReplyEndpoint> senders;
  worker.on_active_message(
      ask_id, [&](ucp::ActiveMessage& message) { senders.push_back(message.reply_endpoint()); });
  const Bytes active = to_bytes("active");
  const Bytes tagged = to_bytes("tagged");
  // UCX gives the second asker's endpoint the memory of the first one's.
  for (const std::size_t first : {0, 2}) {
    Peer asker("ucp.asker", {.args = {row.name}});
    asker.send(to_text(worker.address()));
    REQUIRE(progress_until(worker, [&] { return senders.size() == first + 2; }));
    const ucp::ReplyEndpoint sender = senders.at(first);
    REQUIRE(sender == senders.back());
    if (first != 0) {
      REQUIRE(sender != senders.front());
      REQUIRE(senders.front().send_active(answer_id, {}).status() == errc::peer_lost);
    }
    finish(sender.send_active(answer_id, {}, active));
    finish(sender.send(tagged, 1));
    REQUIRE(progress_until(worker, [&] { return asker.ready(); }));
    REQUIRE(asker.receive() == "active tagged");

    asker.kill();
    REQUIRE(progress_until(worker, [&] { return sender.status().failed(); }));
    REQUIRE(sender.status() == errc::peer_lost);
    REQUIRE(sender.send(tagged, 1).status() == errc::peer_lost);
  }
}

TEST_CASE("a reply endpoint needs allow_reply, and ends with the Endpoint that it stands for") {
  Session s(row("self"));
  ucp::ReplyEndpoint sender;
  std::vector<std::error_code> errors;
  s.worker.on_active_message(answer_id, [&](ucp::ActiveMessage& message) {
    errors.push_back(error_of([&] { sender = message.reply_endpoint(); }));
  });
  REQUIRE(sender.send({}, 0).status() == errc::closed);
  finish(s.endpoint.send_active(answer_id, {}));
  finish(s.endpoint.send_active(answer_id, {}, {}, {.allow_reply = true}));
  REQUIRE(errors == std::vector<std::error_code>{errc::invalid_argument, {}});
  REQUIRE(sender.status().ok());
  finish(s.endpoint.close());
  REQUIRE(sender.send_active(answer_id, {}).status() == errc::closed);
}

}  // namespace
}  // namespace farpoint::test
