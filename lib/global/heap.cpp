// A handle's side of allocation. It searches a home's bitmap, has an Allocator make the change, and
// zeroes the new lines. The Session repeats a change until the home has answered.

#include <algorithm>

#include "base/format.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "global/allocator.hpp"
#include "global/handle.hpp"

namespace farpoint::global {

using namespace detail;

namespace {

/// Finds `count` adjacent free lines at or after `from` that start on a multiple of `step`.
std::optional<Lines> find_free(MemberAccess& access, const Layout& layout, std::uint64_t from,
                               std::uint64_t count, std::uint64_t step) {
  const auto aligned = [step](std::uint64_t line) { return (line + step - 1) / step * step; };
  std::vector<std::uint64_t> window;
  std::uint64_t window_start = 0;
  for (Lines run{aligned(from), count}; run.first + count <= layout.lines();) {
    std::uint64_t word = run.first_word();
    std::uint64_t taken = 0;
    for (; word < run.end_word(); ++word) {
      if (word >= window_start + window.size()) {
        window_start = word;
        const std::uint64_t size = std::clamp<std::uint64_t>(4 * window.size(), 16, 16384);
        window.resize(std::min(size, layout.lines() / 64 - word));
        access.read_words(layout.used(word), window);
      }
      if ((window[word - window_start] & run.mask(word)) == 0) continue;
      taken = window[word - window_start];
      break;
    }
    if (taken == 0) return run;
    // Skip the last used line of this run, and the used lines that follow it.
    const int last = 63 - std::countl_zero(taken & run.mask(word));
    run.first = aligned(word * 64 + last + std::countr_one(taken >> last));
  }
  return std::nullopt;
}

/// Returns nothing if the request has to go through the home.
std::optional<std::uint64_t> change_in_memory(const MemberAccess& access, const Layout& layout,
                                              const Message& request) {
  std::optional<std::uint64_t> lines;
  access.with_memory(Direction::put, 0, [&](std::byte* memory) {
    access.checked_state(memory);
    lines = Allocator(memory, layout).apply(request);
  });
  return lines;
}

std::uint64_t change_heap(MemberAccess& access, const Layout& layout, const Message& request) {
  if (const auto lines = change_in_memory(access, layout, request)) return *lines;
  return access.wait(*access.submit(request)).value;
}

/// Makes a zeroed block of the lines. Returns false if one of them is in use.
bool take_lines(HandleCore& core, MemberAccess& access, Lines run) {
  const Layout& layout = core.space->layout;
  if (change_heap(access, layout, heap_request(HeapOp::allocate, run.first, run.count)) == 0)
    return false;
  try {
    access.zero(run.first * line_size, run.count * line_size);
  } catch (const Error&) {
    discard(core, {access.member(), run.first * line_size});
    throw;
  }
  return true;
}

/// Returns null if the member has no room.
Address allocate_at(HandleCore& core, MemberAccess& access, std::uint64_t from, std::uint64_t count,
                    std::uint64_t step) {
  const Layout& layout = core.space->layout;
  return poll_until([&]() -> std::optional<Address> {
    std::optional<Lines> run = find_free(access, layout, from, count, step);
    if (!run && from != 0) run = find_free(access, layout, 0, count, step);
    if (!run) return Address();
    if (!take_lines(core, access, *run)) return std::nullopt;
    access.cursor = run->first + count;
    return Address(access.member(), run->first * line_size);
  });
}

Member home_of(HandleCore& core, const Placement& placement) {
  const SpaceCore& space = *core.space;
  if (placement.near && placement.home != 0)
    throw Error(errc::invalid_argument, "give `home` or `near`, not both");
  if (placement.near) return core.access(placement.near, 0).member();
  if (placement.home > space.members()) {
    throw make_error(errc::invalid_argument, "space {} has no member {}; it has 1 to {}",
                     quote(space.name), placement.home, space.members());
  }
  return placement.home == 0 ? space.self : placement.home;
}

Error no_block(const SpaceCore& space, Address block) {
  return make_error(
      errc::invalid_argument,
      "no block starts at offset {} of member {} in space {}: it was freed before, or "
      "`allocate` never gave it",
      block.offset(), block.member(), quote(space.name));
}

MemberAccess& home_of_block(HandleCore& core, Address block) {
  if (block.member() - 1 >= core.space->members() || block.offset() >= core.heap ||
      block.offset() % line_size != 0)
    throw no_block(*core.space, block);
  return core.access(block.member());
}

}  // namespace

void detail::discard(HandleCore& core, Address block) {
  MemberAccess& access = core.access(block.member());
  const Message request = heap_request(HeapOp::free, block.offset() / line_size);
  if (!change_in_memory(access, core.space->layout, request)) access.submit(request);
}

Address Handle::allocate_block(Extent extent, std::size_t alignment, const Placement& placement) {
  HandleCore& core = core_of(core_);
  const SpaceCore& space = *core.space;
  const Member home = home_of(core, placement);
  if (extent.count == 0) throw Error(errc::invalid_argument, "cannot allocate zero objects");
  if (!std::has_single_bit(placement.alignment)) {
    throw make_error(errc::invalid_argument, "an alignment of {} is not a power of two",
                     placement.alignment);
  }
  alignment = std::max<std::size_t>({alignment, placement.alignment, line_size});
  if (alignment > limits::alignment) {
    throw make_error(errc::too_large, "an alignment of {} is past the limit of {}", alignment,
                     limits::alignment);
  }
  if (extent.bytes() > core.heap) {
    throw make_error(errc::too_large,
                     "{} objects of {} bytes do not fit one member of space {}, which has {}",
                     extent.count, extent.size, quote(space.name), format_size(core.heap));
  }

  const std::uint64_t count = (extent.bytes() + line_size - 1) / line_size;
  for (Member turn = 0; turn < space.members(); ++turn) {
    MemberAccess& access = core.access((home - 1 + turn) % space.members() + 1);
    const std::uint64_t from =
        turn == 0 && placement.near ? placement.near.offset() / line_size : access.cursor;
    try {
      if (const Address block = allocate_at(core, access, from, count, alignment / line_size))
        return block;
    } catch (const Error& error) {
      if (turn == 0 || error.code() != errc::peer_lost) throw;
    }
  }
  throw make_error(errc::resource_limit,
                   "no member of space {} has {} free bytes in one piece; free some, or join with "
                   "more `bytes`",
                   quote(space.name), extent.bytes());
}

void Handle::free(Address block) {
  HandleCore& core = core_of(core_);
  if (!block) return;
  const Layout& layout = core.space->layout;
  MemberAccess& access = home_of_block(core, block);
  core.mfence();  // A late write would land in the next owner's block.
  const std::uint64_t first = block.offset() / line_size;
  access.cursor = std::min(access.cursor, first);
  try {
    if (change_heap(access, layout, heap_request(HeapOp::free, first)) == 0)
      throw no_block(*core.space, block);
  } catch (const Error& error) {
    // A caller that is told of a failure could not know whether to free the block again.
    if (error.code() != errc::timed_out) throw;
    log::warn("a block will be freed once its home answers: {}", error.what());
  }
}

Address Handle::reallocate_block(Address block, Extent extent, std::size_t alignment) {
  HandleCore& core = core_of(core_);
  if (!block) return allocate_block(extent, alignment, {});
  const Layout& layout = core.space->layout;
  MemberAccess& access = home_of_block(core, block);
  if (extent.count == 0) throw Error(errc::invalid_argument, "cannot allocate zero objects");
  core.mfence();
  const std::uint64_t first = block.offset() / line_size;
  const std::uint64_t lines = change_heap(access, layout, heap_request(HeapOp::measure, first));
  if (lines == 0) throw no_block(*core.space, block);
  const std::uint64_t size = extent.bytes();
  const std::uint64_t wanted = size / line_size + (size % line_size != 0 ? 1 : 0);
  if (wanted <= lines) {
    // A later growth then finds zeros there.
    access.zero(block.offset() + size, wanted * line_size - size);
    if (wanted < lines) {
      change_heap(access, layout, heap_request(HeapOp::shrink, first, wanted));
      access.cursor = std::min(access.cursor, first + wanted);
    }
    return block;
  }
  if (wanted <= layout.lines() - first &&
      take_lines(core, access, {first + lines, wanted - lines})) {
    if (change_heap(access, layout, heap_request(HeapOp::extend, first, wanted, lines)) == 0)
      throw no_block(*core.space, block);
    return block;
  }
  const Address moved = allocate_block(extent, alignment, {.near = block});
  MemberAccess& target = core.access(moved.member());
  try {
    std::vector<std::byte> piece;
    for (std::uint64_t done = 0; done < lines * line_size; done += piece.size()) {
      piece.resize(std::min(lines * line_size - done, std::uint64_t{1} << 20U));
      access.read(block.offset() + done, piece);
      target.write(moved.offset() + done, piece);
    }
    free(block);
  } catch (const Error&) {
    std::ignore = target.flush();
    discard(core, moved);
    throw;
  }
  return moved;
}

}  // namespace farpoint::global
