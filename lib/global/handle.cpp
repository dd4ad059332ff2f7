// Reads, writes, atomics and fences.

#include "global/handle.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace farpoint::global {
namespace detail {

HandleCore::HandleCore(std::shared_ptr<SpaceCore> joined)
    : space(std::move(joined)), heap(space->layout.heap) {
  for (Member member = 1; member <= space->members(); ++member)
    ports.push_back(std::make_unique<Port>(*space, member, looks));
}

HandleCore::~HandleCore() {
  try {
    drain();
  } catch (const Error& error) {
    log::warn("a write failed, and no fence reported it: {}", error.what());
  }
}

void HandleCore::refuse(Address at, std::uint64_t size) const {
  if (!at) throw Error(errc::out_of_bounds, "the pointer is null");
  throw make_error(errc::out_of_bounds,
                   "{} bytes at offset {} of member {} are outside space {}, whose members 1 to {} "
                   "have {} bytes each",
                   size, at.offset(), at.member(), quote(space->name), ports.size(), heap);
}

void HandleCore::drain() {
  for (const auto& each : ports) each->start_flush();
  std::optional<Error> first;
  for (const auto& each : ports) {
    if (auto failure = each->finish_flush(); failure && !first) first = std::move(failure);
  }
  if (first) throw Error(*first);
}

void HandleCore::mfence() {
  std::atomic_thread_fence(std::memory_order_seq_cst);  // For local and mapped writes.
  drain();
}

}  // namespace detail

using detail::core_of;

void Handle::read_bytes(Address from, std::span<std::byte> into) {
  detail::Port& port = core_of(core_).port(from, into.size());
  if (!into.empty()) port.read(from.offset(), into);
}

void Handle::write_bytes(Address to, std::span<const std::byte> from) {
  detail::Port& port = core_of(core_).port(to, from.size());
  if (!from.empty()) port.write(to.offset(), from);
}

std::uint64_t Handle::apply(detail::AtomicOp op, Address at, std::size_t size, std::uint64_t value,
                            std::uint64_t expected) {
  detail::Port& port = core_of(core_).port(at, size);
  if (at.offset() % size != 0) {
    throw make_error(errc::misaligned, "an atomic of {} bytes cannot be at offset {}", size,
                     at.offset());
  }
  if (size == sizeof(std::uint64_t)) return port.apply(op, at.offset(), value, expected);
  return port.apply(op, at.offset(), static_cast<std::uint32_t>(value),
                    static_cast<std::uint32_t>(expected));
}

void Handle::mfence() { core_of(core_).mfence(); }

void Handle::sfence() {
  std::atomic_thread_fence(std::memory_order_release);
  core_of(core_).drain();
}

}  // namespace farpoint::global
