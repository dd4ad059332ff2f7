#pragma once

#include "global/port.hpp"

namespace farpoint::global::detail {

/// What a Handle and its locks share.
struct HandleCore {
  explicit HandleCore(std::shared_ptr<SpaceCore> joined);
  HandleCore(const HandleCore&) = delete;
  HandleCore& operator=(const HandleCore&) = delete;
  ~HandleCore();

  Port& port(Member member) { return *ports[member - 1]; }
  /// Throws unless `size` bytes at `at` are in a member's heap.
  Port& port(Address at, std::uint64_t size) {
    if (at.member() - 1 >= ports.size() || size > heap || at.offset() > heap - size)
      refuse(at, size);
    return port(at.member());
  }
  [[noreturn]] void refuse(Address at, std::uint64_t size) const;

  /// Waits until every earlier write has arrived or failed, and throws the first failure.
  void drain();
  void mfence();

  const std::shared_ptr<SpaceCore> space;
  const std::uint64_t heap;
  std::uint64_t looks = 0;
  std::vector<std::unique_ptr<Port>> ports;
  /// Since when `try_lock` has been turned away from a range. It earns seniority as a waiter does.
  std::map<Address, Deadline> turned_away;
};

inline HandleCore& core_of(const std::shared_ptr<HandleCore>& core) {
  if (!core) throw Error(errc::invalid_argument, "the handle is empty or was moved from");
  return *core;
}

}  // namespace farpoint::global::detail
