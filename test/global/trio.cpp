#include "global/trio.hpp"

#include <thread>

namespace farpoint::test {
namespace {

/// A heap comes from `allocate`, so on one host only force gets it off the mapped path.
Way for_heaps(Way way) {
  way.forced |= way.backing == Backing::heap;
  return way;
}

}  // namespace

Seated& seated(Stage& stage) { return *static_cast<Seated*>(stage.kept.get()); }

Trio::Trio(const Way& chosen)
    : Job(for_heaps(chosen)),
      two(std::nullopt),
      three(std::nullopt),
      node(options("1")),
      one(node) {
  const auto join = [](Stage& stage, const NodeOptions& own) {
    if (!stage.node) stage.node.emplace(own);
    const gl::Space joined =
        result(gl::Space::join(*stage.node, {.name = "heap", .members = 3, .bytes = heap_size}));
    stage.kept = std::make_shared<Seated>(Seated{joined, joined.handle()});
    return joined.self();
  };
  auto second = two.start(join, options("2"));
  auto third = three.start(join, options("3"));
  ensure(one.run(join, options("1")) == 1 && second.get() == 2 && third.get() == 3,
         "members are numbered by name");
  // An actor with no process runs here, so it can hand its Space over.
  one.run([](Stage& stage,
             std::uintptr_t into) { *reinterpret_cast<gl::Space*>(into) = seated(stage).space; },
          reinterpret_cast<std::uintptr_t>(&space));
  h = space.handle();
  for (const char* name : {"2", "3"})
    checked(result(result(node.connect(name)).open("global1:heap")));
}

std::uint64_t Trio::rounds(std::uint64_t full) const {
  if (way.emulated()) return full / 250;
  return way.path == Path::mapped ? full : full / 50;
}

void await_value(gl::Handle& h, Cell cell, std::uint64_t value) {
  const Deadline end = deadline_after(scaled(default_timeout));
  for (unsigned looks = 0; h.read(cell) < value; ++looks) {
    ensure(Clock::now() < end, "the value arrives");
    // A loaded machine may not be running the writer.
    if (looks > 200) std::this_thread::sleep_for(20us);
  }
}

}  // namespace farpoint::test
