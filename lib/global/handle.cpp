// Reads, writes, atomics and fences.

#include "global/handle.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace farpoint::global {
namespace detail {

HandleCore::HandleCore(std::shared_ptr<SpaceCore> joined)
    : space(std::move(joined)), heap(space->layout.heap) {
  accesses.reserve(space->members());
  for (Member member = 1; member <= space->members(); ++member)
    accesses.emplace_back(*space, member, reads);
}

HandleCore::~HandleCore() {
  try {
    drain();
  } catch (const Error& error) {
    log::warn("a write failed, and no fence reported it: {}", error.what());
  }
}

void HandleCore::throw_out_of_bounds(Address at, std::uint64_t size) const {
  if (!at) throw Error(errc::out_of_bounds, "the pointer is null");
  throw make_error(errc::out_of_bounds,
                   "{} bytes at offset {} of member {} are outside space {}, whose members 1 to {} "
                   "have {} bytes each",
                   size, at.offset(), at.member(), quote(space->name), accesses.size(), heap);
}

void HandleCore::drain() {
  for (MemberAccess& each : accesses) each.start_flush();
  std::optional<Error> first;
  for (MemberAccess& each : accesses) {
    if (auto failure = each.finish_flush(); failure && !first) first = std::move(failure);
  }
  if (first) throw Error(*first);
}

void HandleCore::mfence() {
  std::atomic_thread_fence(std::memory_order_seq_cst);  // For local and mapped writes.
  drain();
}

}  // namespace detail

using namespace detail;

void Handle::read_bytes(Address from, std::span<std::byte> into) {
  MemberAccess& access = core_of(core_).access(from, into.size());
  if (!into.empty()) access.read(from.offset(), into);
}

void Handle::write_bytes(Address to, std::span<const std::byte> from) {
  MemberAccess& access = core_of(core_).access(to, from.size());
  if (!from.empty()) access.write(to.offset(), from);
}

std::uint64_t Handle::apply(AtomicOp op, Address at, std::size_t size, std::uint64_t value,
                            std::uint64_t expected) {
  MemberAccess& access = core_of(core_).access(at, size);
  if (at.offset() % size != 0) {
    throw make_error(errc::misaligned, "an atomic of {} bytes cannot be at offset {}", size,
                     at.offset());
  }
  if (size == sizeof(std::uint64_t)) return access.apply(op, at.offset(), value, expected);
  return access.apply(op, at.offset(), static_cast<std::uint32_t>(value),
                      static_cast<std::uint32_t>(expected));
}

void Handle::mfence() { core_of(core_).mfence(); }

void Handle::sfence() {
  std::atomic_thread_fence(std::memory_order_release);
  core_of(core_).drain();
}

}  // namespace farpoint::global
