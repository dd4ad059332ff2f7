// Tagged messages, streams and active messages.

#include <array>

#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;
using ucp::ErrorHandling;
using ucp::Protocol;

// Empty, short, of several fragments, and a rendezvous.
constexpr std::array<std::size_t, 4> sizes{0, 8, 20'000, 300'000};

std::array<iovec, 3> in_pieces(Bytes& bytes) {
  const std::size_t cut = bytes.size() / 3;
  return {{{bytes.data(), cut}, {bytes.data() + cut, 0}, {bytes.data() + cut, bytes.size() - cut}}};
}

MATRIX_TEST("tagged messages of every size arrive whole, expected or not", "[short]",
            .layer = Layer::thin, .feature = "tag", .except = gpu_rows) {
  Session s(row, {.errors = GENERATE(ErrorHandling::peer, ErrorHandling::none)});
  for (const std::size_t size : sizes) {
    for (const bool expected : {true, false}) {
      CAPTURE(size, expected);
      const Bytes sent = pattern(size, expected ? 1 : 2);
      Bytes got(size + 10);
      ucp::Request<ucp::TagInfo> receive;
      if (expected) receive = s.worker.recv(got, 7);
      auto send = s.endpoint.send(sent, reflect | 7);
      if (!expected) {
        REQUIRE(s.until([&] { return s.worker.probe(7).has_value(); }));
        receive = s.worker.recv(got, 7);
      }
      REQUIRE(s.until([&] { return receive.done() && send.done(); }));
      const ucp::TagInfo info = receive.wait();
      REQUIRE(send.status().ok());
      REQUIRE(info.tag == 7);
      got.resize(info.size);
      REQUIRE((got == sent));
    }
  }
}

MATRIX_TEST("tag matching: masks, probes, claims, cancel, truncation, iov and synchronous sends",
            "", .layer = Layer::thin, .feature = "tag", .except = gpu_rows) {
  Session s(row);
  const auto arrive = [&](const Bytes& bytes, ucp::Tag tag) {
    auto send = s.endpoint.send(bytes, reflect | tag);
    REQUIRE(s.until([&] { return send.done() && s.worker.probe(tag); }));
  };
  Bytes got(100);

  INFO("a mask passes over other tags");
  REQUIRE_FALSE(s.worker.probe(0, 0));
  arrive(pattern(10), 0x1A);
  arrive(pattern(20), 0x2B);
  REQUIRE(s.worker.probe(0x20, 0xF0).value().size == 20);
  REQUIRE(finish(s.worker.recv(got, 0x20, 0xF0)).tag == 0x2B);

  INFO("a claimed message is out of matching, and is received once");
  auto claimed = s.worker.claim(0x1A).value();
  REQUIRE_FALSE(s.worker.probe(0x1A));
  REQUIRE(finish(claimed.recv(got)).size == claimed.info().size);
  REQUIRE((Bytes(got.begin(), got.begin() + 10) == pattern(10)));
  REQUIRE(claimed.recv(got).status() == errc::closed);

  INFO("a cancelled or dropped receive takes nothing");
  auto cancelled = s.worker.recv(got, 3);
  REQUIRE(error_of([&] { cancelled.wait(1ms); }) == errc::timed_out);
  cancelled.cancel();
  REQUIRE(status_of(cancelled) == errc::cancelled);
  s.worker.recv(got, 3);
  arrive(pattern(5), 3);
  REQUIRE(s.worker.claim(3));  // Dropped, and so discarded.
  REQUIRE_FALSE(s.worker.probe(3));

  INFO("a long message is an error, and writes nothing past the buffer");
  for (const std::size_t size : {std::size_t{50}, sizes.back()}) {
    got.assign(100, std::byte{0});
    arrive(pattern(size), 4);
    REQUIRE(error_of([&] { finish(s.worker.recv(std::span(got).first(10), 4)); }) ==
            errc::truncated);
    REQUIRE((Bytes(got.begin() + 10, got.end()) == Bytes(90)));
  }

  INFO("iov lists gather and scatter");
  for (const std::size_t size : sizes) {
    Bytes sent = pattern(size, 3);
    Bytes scattered(size);
    const auto from = in_pieces(sent);
    const auto to = in_pieces(scattered);
    auto receive = s.worker.recv(to, 5);
    auto send = s.endpoint.send(from, reflect | 5);
    REQUIRE(s.until([&] { return receive.done() && send.done(); }));
    REQUIRE(send.status().ok());
    REQUIRE(receive.wait().size == size);
    REQUIRE((scattered == sent));
  }

  INFO("a synchronous send outlasts a later round trip, until it is matched");
  auto synchronous = s.endpoint.send_sync(std::span(got).first(8), 6);
  arrive(pattern(1), 8);
  REQUIRE_FALSE(synchronous.done());
  s.have_received(6);
  REQUIRE(status_of(synchronous).ok());
}

MATRIX_TEST("a stream keeps its bytes in order, however they are cut", "", .layer = Layer::thin,
            .feature = "stream", .except = gpu_rows) {
  Session s(row, {.errors = GENERATE(ErrorHandling::peer, ErrorHandling::none)});
  Bytes sent = pattern(100'000);
  Bytes got(sent.size());
  const auto pieces = in_pieces(sent);
  auto send = s.endpoint.send_stream(pieces);
  const std::span<std::byte> room(got);
  REQUIRE(finish(s.endpoint.recv_stream(room.first(7), ucp::Fill::all)) == 7);
  REQUIRE(finish(s.endpoint.recv_stream(room.subspan(7), ucp::Fill::all)) == got.size() - 7);
  REQUIRE(status_of(send).ok());
  REQUIRE((got == sent));

  finish(s.endpoint.send_stream(std::span(sent).first(3)));
  REQUIRE(finish(s.endpoint.recv_stream(got)) == 3);

  auto waiting = s.endpoint.recv_stream(got);
  s.endpoint.close();
  REQUIRE(status_of(waiting) == errc::cancelled);
}

MATRIX_TEST("stream data is received in UCX's buffers, which outlive the endpoint", "[short]",
            .layer = Layer::thin, .feature = "stream", .except = gpu_rows) {
  std::vector<ucp::StreamData> pieces;
  Session s(row, {.worker = {.thread_mode = ucp::ThreadMode::multi}});
  REQUIRE_FALSE(s.endpoint.recv_stream_data());
  const Bytes sent = pattern(100'000);
  auto send = s.endpoint.send_stream(sent);
  Bytes got(7);
  auto first = s.endpoint.recv_stream(got, ucp::Fill::all);
  std::size_t size = got.size();
  REQUIRE(s.until([&] {
    if (auto data = s.endpoint.recv_stream_data()) {
      size += data->bytes().size();
      pieces.push_back(std::move(*data));
    }
    return size == sent.size() && send.done();
  }));
  REQUIRE(first.status().ok());
  finish(s.endpoint.close(row.self() ? ucp::CloseMode::graceful : ucp::CloseMode::force));
  REQUIRE(error_of([&] { s.endpoint.recv_stream_data(); }) == errc::closed);
  for (const ucp::StreamData& piece : pieces)
    got.insert(got.end(), piece.bytes().begin(), piece.bytes().end());
  REQUIRE((got == sent));
}

MATRIX_TEST("an active message that is kept can be received or dropped later", "",
            .layer = Layer::thin, .feature = "am", .except = gpu_rows) {
  Session s(row);
  std::unique_ptr<ucp::ActiveMessage> kept;
  int seen = 0;
  s.worker.on_active_message(answer_id, [&](ucp::ActiveMessage& message) {
    kept = message.keep();
    if (++seen == 1) kept.reset();
  });
  const Bytes header = pattern(5, 1);
  const Bytes body = pattern(300'000);
  int sent = 0;
  for (const Protocol protocol :
       {Protocol::rendezvous, Protocol::rendezvous, Protocol::eager, Protocol::rendezvous}) {
    auto request =
        s.endpoint.send_active(ask_id, header, body, {.protocol = protocol, .allow_reply = true});
    ++sent;
    REQUIRE(s.until([&] { return seen == sent && request.done(); }));
    REQUIRE(request.status().ok());
    if (sent <= 2) continue;
    CHECK(std::ranges::equal(kept->header(), header));
    Bytes back(kept->payload().begin(), kept->payload().end());
    back.resize(kept->size());
    REQUIRE(kept->rendezvous() == (protocol == Protocol::rendezvous));
    if (kept->rendezvous()) REQUIRE(finish(kept->recv(back)) == body.size());
    CHECK((back == body));
    CHECK(kept->reply(answer_id, {}).status() == errc::invalid_argument);
  }
}

MATRIX_TEST("active messages travel eagerly or by rendezvous, and a handler may send", "[short]",
            .layer = Layer::thin, .feature = "am", .except = gpu_rows) {
  Session s(row, {.errors = GENERATE(ErrorHandling::peer, ErrorHandling::none)});
  struct Answer {
    Bytes header;
    Bytes body;
    bool rendezvous = false;
    bool done = false;
    ucp::Status too_small;
  } answer;
  s.worker.on_active_message(answer_id, [&](ucp::ActiveMessage& message) {
    answer.header.assign(message.header().begin(), message.header().end());
    answer.body.assign(message.payload().begin(), message.payload().end());
    answer.rendezvous = message.rendezvous();
    answer.done = !message.rendezvous();
    if (answer.done) return;
    answer.too_small = message.recv({}).status();
    answer.body.resize(message.size());
    message.recv(answer.body).then([&](std::error_code error, std::size_t size) {
      answer.done = !error && size == answer.body.size();
    });
  });

  const Bytes header = pattern(s.worker.max_active_header(), 9);
  for (const std::size_t size : sizes) {
    for (const Protocol protocol : {Protocol::eager, Protocol::rendezvous}) {
      if (size == 0 && protocol == Protocol::rendezvous) continue;
      CAPTURE(size, protocol);
      answer = {};
      Bytes body = pattern(size);
      const auto pieces = in_pieces(body);
      const auto payload = size == sizes[2] ? ucp::ConstBuffer(pieces) : ucp::ConstBuffer(body);
      const auto head = size == sizes[1] ? std::span(header) : std::span(header).first(16);
      auto send = s.endpoint.send_active(ask_id, head, payload,
                                         {.protocol = protocol, .allow_reply = true});
      REQUIRE(s.until([&] { return answer.done && send.done(); }));
      REQUIRE(send.status().ok());
      REQUIRE((to_text(answer.header) == to_text(head) && answer.body == body));
      REQUIRE(answer.rendezvous == (protocol == Protocol::rendezvous));
      if (answer.rendezvous) REQUIRE(answer.too_small == errc::truncated);
    }
  }
  REQUIRE(s.endpoint.send_active(ask_id, pattern(header.size() + 1)).status() == errc::too_large);
  REQUIRE(s.endpoint.send_active(70'000, {}).status() == errc::invalid_argument);
}

MATRIX_TEST("a handler may remove itself, throw, and close its endpoint, but not wait", "",
            .layer = Layer::thin, .feature = "am", .except = gpu_rows) {
  Session s(row);
  int calls = 0;
  std::error_code waited;
  ucp::Request<> closing;
  s.worker.on_active_message(answer_id, [&, text = std::string(100, 'x')](ucp::ActiveMessage&) {
    s.worker.on_active_message(answer_id, {});
    ++calls;
    waited = error_of([&] { s.worker.recv({}, 99).wait(); });
    closing = s.endpoint.close(row.self() ? ucp::CloseMode::graceful : ucp::CloseMode::force);
    throw std::runtime_error("thrown on purpose: " + text.substr(99));
  });
  s.endpoint.send_active(ask_id, {}, {}, {.allow_reply = true});
  s.endpoint.send_active(ask_id, {}, {}, {.allow_reply = true});
  REQUIRE(s.until([&] { return calls != 0; }));
  REQUIRE(status_of(closing).ok());
  REQUIRE(calls == 1);
  REQUIRE(waited == errc::invalid_argument);
  REQUIRE(s.endpoint.status() == errc::closed);
}

MATRIX_TEST("the peer may be a plain C program", "", .layer = Layer::thin,
            .feature = "plain C peer", .except = self_and_gpu_rows) {
  if (row.name == "tcp" && ucp::version().starts_with("1.20."))
    not_applicable("without Farpoint, UCX 1.20 finds no route on lo");
  const ucp::ContextOptions options = context_options(row);
  const ucp::Worker worker{ucp::Context(options)};
  const auto memory = ucp::Memory::allocate(worker.context(), 16);
  std::ranges::fill(memory.bytes(), std::byte{0});
  std::string heard;
  worker.on_active_message(3, [&](ucp::ActiveMessage& message) {
    heard = to_text(message.header()) + to_text(message.payload());
  });

  const TempDir dir;
  write_file(dir / "address", to_text(worker.address()));
  write_file(dir / "key", to_text(memory.pack()));
  Strings settings{"UCX_WARN_UNUSED_ENV_VARS=n"};
  for (const auto* config : {&options.defaults, &options.overrides}) {
    for (const auto& [name, value] : *config) {
      settings.push_back(std::string("UCX_").append(name).append("=").append(value));
    }
  }
  Process plain({build_path("test/ucp/plain_peer"), dir / "address", dir / "key",
                 std::to_string(memory.address())},
                {.env = settings});

  Bytes address(4096);
  address.resize(finish(worker.recv(address, 1)).size);
  REQUIRE(progress_until(worker, [&] { return !heard.empty(); }));
  REQUIRE(heard == "head+body");
  REQUIRE(to_text(memory.bytes()) == std::string("plain C!\5\0\0\0\0\0\0\0", 16));
  const ucp::Endpoint endpoint(worker, address, {.error_handling = ErrorHandling::none});
  finish(endpoint.send(to_bytes("from C++"), 2));
  REQUIRE(progress_until(worker, [&] { return !plain.running(); }));
  INFO(plain.err());
  REQUIRE(plain.wait() == 0);
  REQUIRE_THAT(plain.out(), contains("from C++"));
}

}  // namespace
}  // namespace farpoint::test
