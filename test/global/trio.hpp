// Three members of one space: member 1 in this process, and members 2 and 3 in their own.
#pragma once

#include "farpoint/global.hpp"
#include "node/fixture.hpp"

namespace farpoint::test {

namespace gl = farpoint::global;
using Cell = gl::Ptr<std::uint64_t>;

inline constexpr std::uint64_t heap_size = 256 * KiB;

/// What each member's process keeps between calls.
struct MemberState {
  gl::Space space;
  gl::Handle h;
  gl::Lock held{};
  /// A handle on the second space, which the allocator's test joins.
  gl::Handle small{};
};

MemberState& member_state(ProcessState& state);

struct Trio : Job {
  /// Throws unless the others' heaps are reached on the variant's transport and path.
  explicit Trio(const Variant& chosen, Duration timeout = scaled(30s));

  /// Allocates a zeroed word in a cache line of its own.
  Cell cell(gl::Member home) { return h.allocate<std::uint64_t>(1, {.home = home}); }
  /// Returns `full` on the mapped path, fewer where each round takes messages, and fewer again on
  /// Soft-RoCE.
  std::uint64_t rounds(std::uint64_t full) const;

  NodeProcess two;
  NodeProcess three;
  Node node;
  NodeProcess one;
  gl::Space space;
  gl::Handle h;
};

/// The only member of a space.
struct Solo : Job {
  Node node{options("solo")};
  gl::Space space =
      result(gl::Space::join(node, {.name = "heap", .members = 1, .bytes = heap_size}));
  gl::Handle h = space.handle();
};

/// Returns once `cell` holds at least `value`.
void await_value(gl::Handle& h, Cell cell, std::uint64_t value);

// The parts of the test that runs on every path. They share a Trio, which is slow to start.
void check_own_writes(Trio& trio);
void check_fences(Trio& trio);
void check_litmus(Trio& trio);
void check_counter(Trio& trio);
void check_allocator(Trio& trio);
/// Must come last: it ends members 2 and 3.
void check_death(Trio& trio);

}  // namespace farpoint::test
