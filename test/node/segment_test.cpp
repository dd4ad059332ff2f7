#include <unistd.h>

#include <filesystem>

#include "device/driver.hpp"
#include "node/fixture.hpp"

namespace farpoint::test {
namespace {

VARIANT_TEST("open waits for a segment, and its error names a segment that never appears", "[node]",
             .feature = "segments", .paths = "first") {
  Pair pair(variant);
  Request<RemoteSegment> early = pair.ep.open("late");
  const Error error = failure(pair.ep.open("absent", {.timeout = scaled(200ms)}));
  CHECK(error.code() == errc::not_found);
  CHECK(mentions(error, "absent"));
  CHECK(mentions(error, pair.owner_name));
  CHECK_FALSE(early.done());
  pair.owner.create("late", 100);
  CHECK(result(early).size() == 100);
}

VARIANT_TEST("a withdrawn segment refuses old handles, even once its name is used again",
             "[node][verbs]", .feature = "segments") {
  Pair pair(variant, 4096);
  Bytes local = pattern(4096, 1);
  REQUIRE(pair.withdraw() == ok);
  CHECK(pair.withdraw() == ok);
  const auto check_refused = [&] {
    CHECK(outcome(pair.ep.put(local, pair.data.at(0))) == errc::withdrawn);
    CHECK(outcome(pair.ep.get(local, pair.data.at(0))) == errc::withdrawn);
    CHECK(outcome(pair.ep.fetch_add(pair.data.at(0), std::uint64_t{1})) == errc::withdrawn);
    CHECK(pair.holds(Bytes(4096)));
    CHECK(has_pattern(local, 1));
  };
  check_refused();

  const RemoteSegment successor = pair.add("data", 4096);
  check_refused();
  pair.ep.put(local, successor.at(0));
  CHECK(outcome(pair.ep.flush()) == ok);
  CHECK(pair.holds(local));
}

TEST_CASE("dropping a segment withdraws it and releases its keep-alive", "[node]") {
  Pair pair(shm_mapped());
  auto memory = std::make_shared<Bytes>(4096);
  const std::weak_ptr<Bytes> watch = memory;
  Segment segment = pair.node.expose("exposed", *memory, {.keep_alive = memory});
  CHECK(segment.name() == "exposed");
  CHECK(segment.bytes().data() == memory->data());
  memory.reset();
  pair.owner.open("user", "exposed");
  CHECK_FALSE(watch.expired());

  segment = {};
  REQUIRE(eventually([&] { return watch.expired(); }));
  CHECK(pair.owner.run([](ProcessState& state) {
    return outcome(state.ep.put(Bytes(8), state.remote.at(0)));
  }) == errc::withdrawn);
  CHECK(thrown([&] {
          pair.owner.run([](ProcessState& state) {
            result(state.ep.open("exposed", {.timeout = scaled(200ms)}));
          });
        }).code() == errc::not_found);
}

TEST_CASE("allocated memory is zeroed and page-aligned, also when it is reused", "[node]") {
  const Job job;
  const Node node(job.options("user"));
  for (const std::size_t size : {std::size_t{1}, MiB + 1, 5 * KiB, MiB + 1, std::size_t{1}}) {
    const Segment segment = node.allocate("data", size);
    CHECK(reinterpret_cast<std::uintptr_t>(segment.bytes().data()) % getpagesize() == 0);
    CHECK(same(segment.bytes(), Bytes(size)));
    fill_pattern(segment.bytes(), 1);
    CHECK(thrown([&] { std::ignore = node.allocate("data", 8); }).code() == errc::name_taken);
    REQUIRE(outcome(segment.withdraw()) == ok);
    CHECK(has_pattern(segment.bytes(), 1));
  }
}

TEST_CASE("a hidden segment opens once published, and an unlisted one is not in the store",
          "[node]") {
  Pair pair(tcp_carried());
  pair.owner.run([](ProcessState& state) { result(state.segments.at("data").publish()); });
  const std::size_t records = pair.records().size();
  pair.owner.run([](ProcessState& state) {
    state.segments["hidden"] = state.node->allocate("hidden", 8, {.hidden = true});
    state.segments["unlisted"] = state.node->allocate("unlisted", 16, {.unlisted = true});
  });
  Request<RemoteSegment> hidden = pair.ep.open("hidden");
  CHECK(outcome(pair.ep.open("hidden", {.timeout = scaled(200ms)})) == errc::not_found);
  CHECK_FALSE(hidden.done());

  const RemoteSegment unlisted = result(pair.ep.open("unlisted"));
  pair.ep.put(pattern(16, 1), unlisted.at(0));
  CHECK(outcome(pair.ep.flush()) == ok);
  CHECK(pair.holds(pattern(16, 1), "unlisted"));
  CHECK(pair.records().size() == records);

  pair.owner.run([](ProcessState& state) { result(state.segments.at("hidden").publish()); });
  CHECK(pair.records().size() == records + 1);
  CHECK(result(hidden).size() == 8);
  CHECK(pair.withdraw("hidden") == ok);
  CHECK(eventually([&] { return pair.records().size() == records; }));
}

VARIANT_TEST("peers read and change an exposed file", "[node][verbs]", .feature = "segments",
             .paths = "first") {
  Pair pair(variant);
  const TempDir files;
  write_file(files / "text", "farpoint");
  write_file(files / "empty", "");
  pair.owner.run(
      [](ProcessState& state, const std::string& folder) {
        state.segments["text"] = state.node->expose_file("text", folder + "/text");
        state.segments["empty"] = state.node->expose_file("empty", folder + "/empty");
        state.segments["fixed"] =
            state.node->expose_file("fixed", folder + "/text", {.access = Access::read_only});
      },
      files.path());
  const RemoteSegment text = result(pair.ep.open("text"));
  const RemoteSegment fixed = result(pair.ep.open("fixed"));
  CHECK(text.size() == 8);
  CHECK(result(pair.ep.open("empty")).size() == 0);

  CHECK(outcome(pair.ep.put(bytes_of('X'), fixed.at(0))) == errc::read_only);
  pair.ep.put(bytes_of('P'), text.at(3));
  REQUIRE(outcome(pair.ep.flush()) == ok);
  std::string back(8, ' ');
  CHECK(outcome(pair.ep.get(std::as_writable_bytes(std::span(back)), fixed.at(0))) == ok);
  CHECK(back == "farPoint");
  CHECK(read_file(files / "text") == "farPoint");
}

TEST_CASE("a segment that cannot be made says why, and leaves its name free", "[node]") {
  const Job job;
  const Node node(job.options("user"));
  const TempDir files;

  const Error absent = thrown([&] { std::ignore = node.expose_file("data", files / "absent"); });
  CHECK(absent.code() == errc::not_found);
  CHECK(mentions(absent, files / "absent"));
  CHECK(mentions(thrown([&] { std::ignore = node.expose_file("data", files.path()); }),
                 files.path()));
  for (const char* location : {"moon:0", "cpu", "cpu:x", "cpu:-1"}) {
    const Error error =
        thrown([&] { std::ignore = node.allocate("data", 8, {.location = location}); });
    CHECK(error.code() == errc::invalid_argument);
    CHECK(mentions(error, location));
  }
  const Error nowhere =
      thrown([&] { std::ignore = node.allocate("data", 8, {.location = "cpu:999"}); });
  CHECK(nowhere.code() == errc::not_found);
  CHECK(mentions(nowhere, "cpu:999"));
  for (const std::size_t size : {SIZE_MAX, SIZE_MAX / 4}) {
    CHECK(thrown([&] { std::ignore = node.allocate("data", size); }).code() ==
          errc::resource_limit);
  }
  CHECK(thrown([&] { std::ignore = node.allocate("", 8); }).code() == errc::invalid_argument);

  const Segment placed = node.allocate("data", 4096, {.location = "cpu:0"});
  placed.bytes()[0] = std::byte{1};
  CHECK(node.register_memory(placed.bytes()).location() == "cpu:0");
}

TEST_CASE("forcing the mapped path fails for a segment that cannot be mapped", "[node]") {
  const bool over_tcp = GENERATE(false, true);
  Pair pair(over_tcp ? tcp_carried() : shm_mapped());
  pair.owner.create("unmappable", 8, {.backing = over_tcp ? Backing::allocated : Backing::heap});
  NodeOptions options = pair.options("insistent");
  options.path = Path::mapped;
  const Error error = failure(result(Node(options).connect("owner")).open("unmappable"));
  CHECK(error.code() == errc::unsupported);
  CHECK(mentions(error, "mapped"));
}

TEST_CASE("device memory without CUDA is an error that says so", "[node]") {
  if (device::count() > 0) not_applicable("there is a CUDA driver");
  const Job job(tcp_carried());
  const Node node(job.options("user"));
  Bytes bytes(64);
  for (const Error& error :
       {thrown([&] { std::ignore = node.allocate("data", 64, {.location = "cuda:0"}); }),
        thrown([&] { std::ignore = node.expose("data", bytes, {.location = "cuda:0"}); }),
        thrown([&] { std::ignore = node.register_memory(bytes, {.location = "cuda:0"}); })}) {
    CHECK(error.code() == errc::unsupported);
    CHECK(mentions(error, "CUDA"));
  }
}

MATRIX_TEST("puts and gets move bytes to, between and from ROCm's GPUs", "[node]", .feature = "rma",
            .rows = "rocm") {
  Variant variant = shm_mapped();
  Pair pair(variant);
  const std::string location = row.memory + ":0";
  pair.owner.run(
      [](ProcessState& state, const std::string& where) {
        state.segments["device"] = state.node->allocate("device", 2 * MiB, {.location = where});
      },
      location);
  const RemoteSegment remote = result(pair.ep.open("device"));
  const Segment local = pair.node.allocate("local", MiB, {.location = location});
  CHECK(remote.path() == Path::direct);

  const Bytes block = pattern(MiB, 1);
  Bytes back = pattern(MiB, 2);
  REQUIRE(outcome(pair.ep.get(back, remote.at(MiB))) == ok);
  CHECK(same(back, Bytes(MiB)));
  pair.ep.put(block, remote.at(0));
  pair.ep.fence();
  pair.ep.get(local.bytes(), remote.at(0));
  pair.ep.fence();
  // The CPU would copy a put this small, if it were host memory.
  pair.ep.put(local.bytes().first(8), remote.at(MiB));
  pair.ep.put(local.bytes().subspan(8), remote.at(MiB + 8));
  pair.ep.fence();
  pair.ep.get(back, remote.at(MiB));
  REQUIRE(outcome(pair.ep.flush()) == ok);
  CHECK(same(back, block));
}

}  // namespace
}  // namespace farpoint::test
