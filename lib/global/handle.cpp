// Reads, writes, atomics and fences.

#include "global/handle.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "device/driver.hpp"

namespace farpoint::global {
namespace detail {

HandleCore::HandleCore(std::shared_ptr<SpaceCore> joined)
    : space(std::move(joined)), heap(space->layout.heap) {
  accesses.reserve(space->members());
  for (Member member = 1; member <= space->members(); ++member)
    accesses.emplace_back(*space, member, state);
  space->add_handle(state.counts);
}

HandleCore::~HandleCore() {
  if (space->forked()) return;
  space->remove_handle(state.counts);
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
  std::optional<Error> first;
  for (MemberAccess& each : accesses) {
    if (auto failure = each.flush(); failure && !first) first = std::move(failure);
  }
  if (first) throw Error(*first);
}

void HandleCore::mfence() {
  std::atomic_thread_fence(std::memory_order_seq_cst);  // For local and mapped writes.
  drain();
}

namespace {

void refuse_device_memory(std::span<const std::byte> bytes) {
  if (device::find(bytes.data())) [[unlikely]]
    throw Error(errc::unsupported, "a global read or write cannot use device memory");
}

}  // namespace
}  // namespace detail

using namespace detail;

void Handle::read_bytes(Address from, std::span<std::byte> into) {
  MemberAccess& access = core_of(core_).access(from, into.size());
  refuse_device_memory(into);
  if (!into.empty()) access.read(from.offset(), into);
}

void Handle::read_each(std::span<const Address> from, std::size_t size, std::span<std::byte> into) {
  HandleCore& core = core_of(core_);
  if (from.size() * size != into.size()) {
    throw make_error(errc::invalid_argument, "cannot read {} pointers into {} values", from.size(),
                     into.size() / size);
  }
  for (const Address at : from) core.access(at, size);
  refuse_device_memory(into);
  // This bounds what is in flight, and is far more than one round trip needs to be hidden.
  const std::size_t at_once =
      std::max<std::size_t>(1, std::min<std::size_t>(4096, (4U << 20U) / size));
  for (std::size_t first = 0; first < from.size(); first += at_once) {
    std::vector<MemberAccess::Reads> reads(core.accesses.size());
    for (std::size_t i = first; i < std::min(from.size(), first + at_once); ++i) {
      core.access(from[i].member())
          .add_read(from[i].offset(), into.subspan(i * size, size), reads[from[i].member() - 1]);
    }
    std::optional<Error> failure;
    std::size_t started = 0;
    try {
      for (; started < reads.size(); ++started) core.accesses[started].start(reads[started]);
    } catch (const Error& error) {
      failure = error;
    }
    for (std::size_t i = 0; i < started; ++i) {
      if (auto error = core.accesses[i].finish(reads[i]); error && !failure)
        failure = std::move(error);
    }
    if (failure) throw std::move(*failure);
  }
}

std::byte* Handle::local_bytes(Address at, Extent extent, Access access) {
  HandleCore& core = core_of(core_);
  MemberAccess& home = core.access(at, extent.bytes());
  const SpaceCore& space = *core.space;
  if (at.member() != space.self) return nullptr;
  const bool cacheable = (home.checked_state(space.memory) & Layout::has_far_members) != 0;
  if (access == Access::read_write && cacheable) return nullptr;
  if (auto failure = home.flush()) throw std::move(*failure);
  core.state.has_pointer = true;
  return space.memory + at.offset();
}

void Handle::write_bytes(Address to, std::span<const std::byte> from) {
  MemberAccess& access = core_of(core_).access(to, from.size());
  refuse_device_memory(from);
  if (!from.empty()) access.write(to.offset(), from);
}

std::uint64_t Handle::apply(AtomicOp op, Address at, std::size_t size, std::uint64_t value,
                            std::uint64_t expected) {
  MemberAccess& access = core_of(core_).access(at, size);
  if (at.offset() % size != 0) {
    throw make_error(errc::misaligned, "an atomic of {} bytes cannot be at offset {}", size,
                     at.offset());
  }
  return access.apply(at.offset(), {value, expected, op, static_cast<std::uint32_t>(size)});
}

void Handle::mfence() { core_of(core_).mfence(); }

void Handle::sfence() {
  std::atomic_thread_fence(std::memory_order_release);
  core_of(core_).drain();
}

}  // namespace farpoint::global
