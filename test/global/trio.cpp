#include "global/trio.hpp"

#include <thread>

namespace farpoint::test {
namespace {

/// A space's heap always comes from `allocate`, so on one host any path but mapped must be forced.
Variant for_heaps(Variant variant) {
  variant.forced |= variant.backing == Backing::heap;
  return variant;
}

NodeOptions with_timeout(NodeOptions options, Duration timeout) {
  options.timeout = timeout;
  return options;
}

}  // namespace

MemberState& member_state(ProcessState& state) {
  return *static_cast<MemberState*>(state.kept.get());
}

Trio::Trio(const Variant& chosen, Duration timeout)
    : Job(for_heaps(chosen)),
      two(std::nullopt),
      three(std::nullopt),
      node(with_timeout(options("1"), timeout)),
      one(node) {
  const auto join = [](ProcessState& state, const NodeOptions& own) {
    if (!state.node) state.node.emplace(own);
    const gl::Space joined = result(gl::Space::join(
        *state.node, {.name = "heap", .members = 3, .bytes = heap_size, .timeout = scaled(30s)}));
    state.kept = std::make_shared<MemberState>(MemberState{joined, joined.handle()});
    return joined.self();
  };
  auto second = two.start(join, options("2"));
  auto third = three.start(join, options("3"));
  ensure(one.run(join, options("1")) == 1 && second.get() == 2 && third.get() == 3,
         "members are numbered by name");
  // Member 1 runs in this process, so it can pass its Space out through a pointer.
  one.run(
      [](ProcessState& state, std::uintptr_t into) {
        *reinterpret_cast<gl::Space*>(into) = member_state(state).space;
      },
      reinterpret_cast<std::uintptr_t>(&space));
  h = space.handle();
  const OperationOptions patient{.timeout = scaled(30s)};
  for (const char* name : {"2", "3"})
    checked(result(result(node.connect(name, patient)).open("global2:heap", patient)));
}

std::uint64_t Trio::rounds(std::uint64_t full) const {
  if (variant.emulated()) return full / 250;
  return variant.path == Path::mapped ? full : full / 50;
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
