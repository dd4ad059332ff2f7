#include "measure/workload.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "device/driver.hpp"
#include "farpoint/transfer/limits.hpp"

namespace farpoint::tools {
namespace {

// The two sides have different fill bytes, so that a copy that runs into a gap is detected.
int background(Side side) { return side == Side::local ? 0xff : 0; }

/// Calls `visit(offset, bytes)` for each piece of the payload, with its place on that side.
template <class Visit>
void for_each_piece(const Workload& workload, Side side, Visit visit) {
  std::span<const std::byte> rest;
  for (std::size_t block = 0; const std::uint64_t offset : workload.offsets(side)) {
    const std::uint64_t block_size = workload.size_of(block++);
    for (std::uint64_t done = 0; done < block_size;) {
      if (rest.empty()) rest = workload.payload;
      const std::size_t size = std::min<std::uint64_t>(rest.size(), block_size - done);
      visit(offset + done, rest.first(size));
      rest = rest.subspan(size);
      done += size;
    }
  }
}

void expect(Side side, std::span<const std::byte> memory, std::uint64_t offset,
            std::span<const std::byte> wanted) {
  const std::span<const std::byte> found = memory.subspan(offset, wanted.size());
  if (std::memcmp(found.data(), wanted.data(), wanted.size()) == 0) return;
  const auto [is, should] = std::ranges::mismatch(found, wanted);
  throw make_error(errc::io_error, "wrong data: byte {} of the {} memory is {:#04x}, not {:#04x}",
                   &*is - memory.data(), side == Side::local ? "local" : "remote",
                   std::to_integer<int>(*is), std::to_integer<int>(*should));
}

/// The CPU cannot touch a GPU's memory, so `fill` works on a host buffer that is then copied there.
template <class Fill>
void fill_through_host(std::span<std::byte> memory, Fill fill) {
  if (!device::find(memory.data())) return fill(memory);
  std::vector<std::byte> staged(memory.size());
  fill(std::span(staged));
  device::copy(memory, staged);
}

}  // namespace

std::uint64_t host_memory() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
}

std::vector<std::byte> Workload::payload_of(std::uint32_t seed, std::uint64_t size) {
  // The length is prime, so that a misplaced block holds the wrong bytes.
  std::vector<std::byte> bytes(std::min<std::uint64_t>(size, 65521));
  std::minstd_rand random(seed);
  std::uniform_int_distribution<int> unlike_backgrounds(1, 0xfe);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(unlike_backgrounds(random));
  return bytes;
}

Workload Workload::strided(std::uint64_t blocks, std::uint64_t block_size, unsigned copies) {
  if (blocks > limits::batch_blocks) {
    throw make_error(errc::too_large, "{} blocks are too many; a batch holds {}", blocks,
                     limits::batch_blocks);
  }
  const std::uint64_t memory = host_memory();
  const std::uint64_t with_gaps = 2 * blocks - 1;
  if (block_size > memory / 2 / copies / with_gaps) {
    throw make_error(errc::too_large,
                     "{} x {}, with gaps and on both sides, is more than this host's {} of memory",
                     blocks, format_size(block_size), format_size(memory));
  }
  std::vector<std::uint64_t> offsets(blocks);
  for (std::uint64_t i = 0; i < blocks; ++i) offsets[i] = 2 * i * block_size;
  return {block_size, with_gaps * block_size, offsets, offsets};
}

Workload Workload::of_pieces(const std::vector<std::uint64_t>& sizes, std::uint64_t local_stride,
                             std::uint64_t remote_stride) {
  const auto place = [&](std::uint64_t stride) {
    std::vector<std::uint64_t> offsets;
    for (std::uint64_t at = 0; const std::uint64_t size : sizes)
      offsets.push_back(std::exchange(at, at + std::max(size, stride)));
    return offsets;
  };
  const std::vector<std::uint64_t> local = place(local_stride);
  const std::vector<std::uint64_t> remote = place(remote_stride);
  return {0, std::max(local.back(), remote.back()) + sizes.back(), local, remote, sizes};
}

std::uint64_t Workload::bytes() const {
  return sizes.empty() ? block_size * local.size() : std::reduce(sizes.begin(), sizes.end());
}

void Workload::clear(Side side, std::span<std::byte> memory) {
  fill_through_host(memory, [&](std::span<std::byte> host) {
    std::memset(host.data(), background(side), host.size());
  });
}

void Workload::load(Side side, std::span<std::byte> memory) const {
  fill_through_host(memory, [&](std::span<std::byte> host) {
    clear(side, host);
    for_each_piece(*this, side, [&](std::uint64_t offset, std::span<const std::byte> piece) {
      std::memcpy(&host[offset], piece.data(), piece.size());
    });
  });
}

void Workload::check(Side side, std::span<const std::byte> memory) const {
  std::vector<std::byte> staged;
  if (device::find(memory.data())) {
    staged.resize(memory.size());
    device::copy(staged, memory);
    memory = staged;
  }
  for_each_piece(*this, side, [&](std::uint64_t offset, std::span<const std::byte> piece) {
    expect(side, memory, offset, piece);
  });
  std::vector<std::byte> gap(std::size_t{64} << 10U);
  clear(side, gap);
  std::vector<std::uint64_t> gap_ends = offsets(side);
  gap_ends.push_back(memory.size());
  std::ranges::sort(gap_ends);
  std::uint64_t at = 0;
  // Only blocks of one size can be out of order, so sorting has not changed the order of the sizes.
  for (std::size_t block = 0; const std::uint64_t end : gap_ends) {
    for (; at < end; at += gap.size()) {
      expect(side, memory, at, std::span(gap).first(std::min<std::uint64_t>(gap.size(), end - at)));
    }
    if (block < local.size()) at = end + size_of(block++);
  }
}

Pages::Pages(std::size_t size, Sharing sharing) {
  void* const start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE,
           MAP_ANONYMOUS | (sharing == Sharing::none ? MAP_PRIVATE : MAP_SHARED), -1, 0);
  if (start == MAP_FAILED) throw system_error("cannot allocate " + format_size(size));
  bytes_ = {static_cast<std::byte*>(start), size};
}

Pages::~Pages() { munmap(bytes_.data(), bytes_.size()); }

}  // namespace farpoint::tools
