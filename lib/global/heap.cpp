// The allocator. A member claims lines in the owner's bitmap with atomics, so the owner's program
// takes no part. A member that dies halfway leaks at most one block, and blocks nobody.

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"

namespace farpoint::global {

using namespace detail;

namespace {

struct Lines {
  std::uint64_t first;
  std::uint64_t count;

  std::uint64_t first_word() const { return first / 64; }
  std::uint64_t end_word() const { return (first + count + 63) / 64; }
  /// Returns the bits of these lines in one word of the bitmap.
  std::uint64_t mask(std::uint64_t word) const {
    const std::uint64_t low = std::max(first, word * 64) - word * 64;
    const std::uint64_t high = std::min(first + count, word * 64 + 64) - word * 64;
    return ~std::uint64_t{0} >> (64 - (high - low)) << low;
  }
};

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

/// Applies `op` to each bitmap word of `run` in one round trip, and returns their old values.
template <class Operand>
std::vector<std::uint64_t> change_bits(MemberAccess& access, const Layout& layout, Lines run,
                                       AtomicOp op, Operand operand) {
  std::vector<std::uint64_t> words;
  for (std::uint64_t word = run.first_word(); word < run.end_word(); ++word)
    words.push_back(operand(word));
  access.apply_to_words(op, layout.used(run.first_word()), words);
  return words;
}

/// Marks the lines as used. Returns false, and changes nothing, if another caller got one first.
bool take_lines(MemberAccess& access, const Layout& layout, Lines run) {
  const auto before = change_bits(access, layout, run, AtomicOp::bit_or,
                                  [&](std::uint64_t word) { return run.mask(word); });
  const auto gained = [&](std::uint64_t word) {
    return run.mask(word) & ~before[word - run.first_word()];
  };
  for (std::uint64_t word = run.first_word(); word < run.end_word(); ++word) {
    if (gained(word) == run.mask(word)) continue;
    change_bits(access, layout, run, AtomicOp::bit_and,
                [&](std::uint64_t each) { return ~gained(each); });
    return false;
  }
  return true;
}

/// Returns null if the member has no room.
Address allocate_at(MemberAccess& access, const Layout& layout, std::uint64_t from,
                    std::uint64_t count, std::uint64_t step) {
  return poll_until([&]() -> std::optional<Address> {
    std::optional<Lines> run = find_free(access, layout, from, count, step);
    if (!run && from != 0) run = find_free(access, layout, 0, count, step);
    if (!run) return Address();
    if (!take_lines(access, layout, *run)) return std::nullopt;
    access.zero(run->first * line_size, count * line_size);
    access.apply(AtomicOp::swap, layout.length(run->first), static_cast<std::uint32_t>(count));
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

void free_lines(MemberAccess& access, const Layout& layout, Lines run) {
  change_bits(access, layout, run, AtomicOp::bit_and,
              [&](std::uint64_t word) { return ~run.mask(word); });
  access.cursor = std::min(access.cursor, run.first);
}

}  // namespace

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
      if (const Address block =
              allocate_at(access, space.layout, from, count, alignment / line_size))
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
  // If several callers free one block, only one of them reads a length other than zero.
  const Lines run{first, access.apply(AtomicOp::swap, layout.length(first), std::uint32_t{0})};
  if (run.count == 0) throw no_block(*core.space, block);
  free_lines(access, layout, run);
}

Address Handle::reallocate_block(Address block, Extent extent, std::size_t alignment) {
  HandleCore& core = core_of(core_);
  if (!block) return allocate_block(extent, alignment, {});
  const Layout& layout = core.space->layout;
  MemberAccess& access = home_of_block(core, block);
  if (extent.count == 0) throw Error(errc::invalid_argument, "cannot allocate zero objects");
  core.mfence();
  const std::uint64_t first = block.offset() / line_size;
  const std::uint64_t lines =
      access.apply(AtomicOp::bit_or, layout.length(first), std::uint32_t{0});
  if (lines == 0) throw no_block(*core.space, block);
  const std::uint64_t size = extent.bytes();
  const std::uint64_t wanted = size / line_size + (size % line_size != 0 ? 1 : 0);
  const Lines more{first + lines, wanted - lines};
  if (wanted <= lines) {
    // A later growth then finds zeros there.
    access.zero(block.offset() + size, wanted * line_size - size);
  } else if (wanted <= layout.lines() - first && take_lines(access, layout, more)) {
    access.zero(more.first * line_size, more.count * line_size);
  } else {
    const Address moved = allocate_block(extent, alignment, {.near = block});
    std::vector<std::byte> piece;
    for (std::uint64_t done = 0; done < lines * line_size; done += piece.size()) {
      piece.resize(std::min(lines * line_size - done, std::uint64_t{1} << 20U));
      access.read(block.offset() + done, piece);
      core.access(moved.member()).write(moved.offset() + done, piece);
    }
    free(block);
    return moved;
  }
  access.apply(AtomicOp::swap, layout.length(first), static_cast<std::uint32_t>(wanted));
  if (wanted < lines) free_lines(access, layout, {first + wanted, lines - wanted});
  return block;
}

}  // namespace farpoint::global
