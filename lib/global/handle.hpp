#pragma once

#include "global/member_access.hpp"

namespace farpoint::global::detail {

/// The state that a Handle and its Locks share.
struct HandleCore {
  explicit HandleCore(std::shared_ptr<SpaceCore> joined);
  HandleCore(const HandleCore&) = delete;
  HandleCore& operator=(const HandleCore&) = delete;
  ~HandleCore();

  MemberAccess& access(Member member) { return accesses[member - 1]; }
  /// Throws unless `size` bytes at `at` are in a member's heap.
  MemberAccess& access(Address at, std::uint64_t size) {
    if (at.member() - 1 >= accesses.size() || size > heap || at.offset() > heap - size)
      throw_out_of_bounds(at, size);
    return access(at.member());
  }
  [[noreturn]] void throw_out_of_bounds(Address at, std::uint64_t size) const;

  /// Waits until every earlier write has arrived or failed, and throws the first failure.
  void drain();
  void mfence();

  const std::shared_ptr<SpaceCore> space;
  const std::uint64_t heap;
  HandleState state;
  std::vector<MemberAccess> accesses;
};

/// Frees a block that a call does not need after all, without waiting for its home. No write to it
/// may be in flight.
void discard(HandleCore& core, Address block);

/// Makes `root` the root of that name in one member's table, unless that has one. Returns the root
/// that it then has.
Address claim_root(const SpaceCore& space, MemberAccess& access, std::string_view name,
                   Address root);

inline HandleCore& core_of(const std::shared_ptr<HandleCore>& core) {
  if (!core) throw Error(errc::invalid_argument, "the handle is empty or was moved from");
  core->space->refuse_if_forked();
  return *core;
}

}  // namespace farpoint::global::detail
