// Messages that name their Memory, and exported memory handles.

#include <algorithm>
#include <array>

#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

MATRIX_TEST("every kind of message can name the Memory that holds its buffer", "[short]",
            .layer = Layer::thin, .feature = "tag", .except = gpu_rows) {
  Session s(row);
  constexpr std::size_t most = 300'000;
  const auto memory = ucp::Memory::allocate(s.context, 2 * most + 1);
  for (const std::size_t size : {std::size_t{8}, std::size_t{20'000}, most}) {
    const std::span<std::byte> source = memory.bytes().subspan(1, size);
    const std::span<std::byte> target = memory.bytes().last(size);
    std::ranges::copy(pattern(size), source.begin());
    const std::array<iovec, 2> sources{{{source.data(), 3}, {&source[3], size - 3}}};
    const std::array<iovec, 2> targets{{{target.data(), 5}, {&target[5], size - 5}}};
    for (const bool list : {false, true}) {
      CAPTURE(size, list);
      const auto from = list ? ucp::ConstBuffer(sources, memory) : ucp::ConstBuffer(source, memory);
      const auto into = list ? ucp::Buffer(targets, memory) : ucp::Buffer(target, memory);
      const auto arrives = [&](auto&& send, auto&& receive) {
        const bool ended = s.until([&] { return send.done() && receive.status().ok(); });
        const bool whole = ended && send.status().ok() && std::ranges::equal(source, target);
        std::ranges::fill(target, std::byte{});
        return whole;
      };
      CHECK(arrives(s.endpoint.send(from, reflect), s.worker.recv(into, 0)));
      CHECK(arrives(s.endpoint.send_sync(from, reflect), s.worker.recv(into, 0)));
      CHECK(arrives(s.endpoint.send_stream(from), s.endpoint.recv_stream(into, ucp::Fill::all)));
      ucp::Request<std::size_t> answer;
      s.worker.on_active_message(answer_id,
                                 [&](ucp::ActiveMessage& message) { answer = message.recv(into); });
      CHECK(arrives(s.endpoint.send_active(ask_id, {}, from, {ucp::Protocol::rendezvous}), answer));
    }
  }
}

TEST_CASE("a message is refused if the Memory that it names does not hold its buffer") {
  Session s(row("self"));
  Bytes bytes(16);
  const ucp::Memory half(s.context, std::span(bytes).first(8));
  const ucp::Memory foreign(ucp::Context(context_options(row("self"))), bytes);
  const std::array<iovec, 2> pieces{{{bytes.data(), 8}, {&bytes[8], 1}}};
  CHECK(s.endpoint.send({bytes, half}, 1).status() == errc::out_of_bounds);
  CHECK(s.endpoint.send_stream({pieces, half}).status() == errc::out_of_bounds);
  CHECK(s.worker.recv({bytes, foreign}, 1).status() == errc::invalid_argument);
  CHECK(s.endpoint.send_active(ask_id, {}, {bytes, ucp::Memory()}).status() ==
        errc::invalid_argument);
}

MATRIX_TEST("a pending message keeps its Memory alive, and a forced close still ends it", "[short]",
            .layer = Layer::thin, .feature = "failure", .except = self_and_gpu_rows) {
  Session s(row);
  auto memory = ucp::Memory::allocate(s.context, 300'000);
  std::ranges::fill(memory.bytes(), std::byte{9});
  auto echoed = s.endpoint.send({memory.bytes(), memory}, reflect);
  auto unmatched = s.endpoint.send_sync({memory.bytes(), memory}, 1);
  Bytes got(memory.bytes().size());
  memory = {};
  finish(s.worker.recv(got, 0));
  REQUIRE((got == Bytes(got.size(), std::byte{9})));
  REQUIRE(status_of(echoed).ok());
  s.peer().kill();
  s.endpoint.close(ucp::CloseMode::force);
  REQUIRE(status_of(unmatched).failed());
}

MATRIX_TEST("a memory handle is exported and imported, or the error says what is missing",
            "[short]", .layer = Layer::thin, .feature = "memory", .except = gpu_rows) {
  auto options = context_options(row);
  REQUIRE_THAT(message_of([&] { ucp::Memory::allocate(ucp::Context(options), 8).export_handle(); }),
               contains("Features::exported_memory"));
  options.features.exported_memory = true;
  const ucp::Context context(options);
  const auto memory = ucp::Memory::allocate(context, 4096);
  const auto export_it = [&] { return memory.export_handle(); };
  const auto import_a_key = [&] { ucp::Memory::import_handle(context, Bytes(64, std::byte{2})); };
  if (ucx_older_than(15)) {
    REQUIRE(error_of(export_it) == errc::unsupported);
    REQUIRE_THAT(message_of(export_it), contains("needs UCX 1.15"));
    REQUIRE_THAT(message_of(import_a_key), contains("needs UCX 1.15"));
    return;
  }
  REQUIRE(error_of(import_a_key) == errc::invalid_argument);
  // UCX exports an empty Memory without a NIC.
  const Bytes empty = ucp::Memory::allocate(context, 0).export_handle();
  const auto nothing = ucp::Memory::import_handle(context, empty);
  REQUIRE(nothing.bytes().empty());
  REQUIRE(ucp::Worker(context).recv({nothing.bytes(), nothing}, 1).status() == errc::unsupported);
  if (const std::error_code refusal = error_of(export_it)) {
    REQUIRE(refusal == errc::unsupported);
    REQUIRE_THAT(message_of(export_it), contains("mlx5"));
    return;
  }
  const auto imported = ucp::Memory::import_handle(ucp::Context(options), export_it());
  REQUIRE(imported.address() == memory.address());
}

}  // namespace
}  // namespace farpoint::test
