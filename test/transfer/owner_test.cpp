// No honest initiator sends what these do, so they give it a wrong idea of the segment.

#include "node/core.hpp"
#include "support/test.hpp"

namespace farpoint::detail {
namespace {

TEST_CASE("on the carried path the owner checks range, rights and alignment too") {
  const std::string transport = GENERATE("shm", "tcp");
  const auto options = [&](const char* name) {
    return NodeOptions{
        .name = name, .rendezvous = "mem://owner-checks", .transports = transport, .devices = "lo"};
  };
  alignas(8) std::array<std::byte, 256> memory{};
  const Node owner(options("owner"));
  const Segment open = owner.expose("open", std::span(memory).first(64));
  const Segment fixed =
      owner.expose("fixed", std::span(memory).last(64), {.access = Access::read_only});
  const Endpoint ep = Node(options("user")).connect("owner").wait();
  const auto misread = [&](const char* name) {
    RemoteSegment remote = ep.open(name).wait();
    REQUIRE(remote.path() == Path::carried);
    SegmentInfo& info = Handles::of(remote).only->segment;
    info.length = UINT64_MAX;
    info.access = Access::read_write;
    info.address += 1;
    return remote;
  };
  const RemoteSegment wide = misread("open");
  const RemoteSegment writable = misread("fixed");

  std::array<std::byte, 16> local{};
  local.fill(std::byte{7});
  const auto outcome = [](auto request) { return test::error_of([&] { request.wait(); }); };
  CHECK(outcome(ep.put(local, wide.at(49))) == errc::out_of_bounds);
  CHECK(outcome(ep.get(local, wide.at(UINT64_MAX - 16))) == errc::out_of_bounds);
  CHECK(outcome(ep.put(local, writable.at(0))) == errc::read_only);
  CHECK(outcome(ep.swap(writable.at(7), std::uint64_t{1})) == errc::read_only);
  CHECK(outcome(ep.swap(wide.at(7), std::uint64_t{1})) == errc::misaligned);
  // Seeing the failure of the last of many short puts does not hide that of the dropped ones.
  for (int i = 0; i < 100; ++i) ep.put(local, wide.at(49));
  CHECK(outcome(ep.put(local, wide.at(49))) == errc::out_of_bounds);
  CHECK(outcome(ep.flush()) == errc::out_of_bounds);
  CHECK(memory == decltype(memory){});
  CHECK(local.front() == std::byte{7});

  CHECK_FALSE(outcome(ep.put(local, wide.at(48))));
  CHECK(memory[63] == std::byte{7});
}

TEST_CASE("padding in a frame is skipped, unless no record follows it") {
  std::array<std::byte, 64> body{};
  place_record(&body[40], {RecordKind::put, 7, 0, 8});
  const auto reader_after = [&](std::size_t padding) {
    place_record(body.data(), {RecordKind::padding, 0, 0, padding});
    return FrameReader({.header = {}, .body = body});
  };
  FrameReader good = reader_after(24);
  REQUIRE(good.next());
  CHECK(good.record().handle == 7);
  CHECK(good.data().data() == &body[56]);
  CHECK_FALSE(good.next());
  CHECK_FALSE(good.damaged());

  FrameReader bad = reader_after(GENERATE(33, 48, 49, 0xffffff));
  CHECK_FALSE(bad.next());
  CHECK(bad.damaged());
}

}  // namespace
}  // namespace farpoint::detail
