#include "node/checks.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"

namespace farpoint::detail {
namespace {

std::string describe(const Import& import) {
  return fmt::format("{}segment {} of {}",
                     import.index ? fmt::format("region {} of ", *import.index) : "",
                     quote(import.segment.name), quote(import.peer));
}

std::optional<Error> check_segment(const Link& link, const Import& import, Direction direction) {
  if (import.epoch != link.epoch()) {
    if (import.peer != link.peer().name) {
      return make_error(errc::invalid_argument, "{} cannot be used on an endpoint to {}",
                        describe(import), quote(link.peer().name));
    }
    return make_error(errc::peer_lost,
                      "{} was opened on another link than this endpoint's; open it again",
                      describe(import));
  }
  if (direction == Direction::put && import.segment.access == Access::read_only) {
    return make_error(errc::read_only, "{} is read-only", describe(import));
  }
  return std::nullopt;
}

}  // namespace

Error empty_address() {
  return {errc::invalid_argument, "the remote address is empty; take one from RemoteSegment::at"};
}

Error too_many_blocks() {
  return make_error(errc::too_large, "a batch cannot hold more than {} blocks; split it",
                    limits::batch_blocks);
}

Error read_only_destination() {
  return {errc::invalid_argument, "a get cannot fill constant bytes or a read-only segment"};
}

void check_region_count(std::size_t count) {
  if (count == 0) throw Error(errc::invalid_argument, "the list of regions is empty");
  if (count > limits::regions)
    throw make_error(errc::too_large, "{} regions are past the limit of {}", count,
                     limits::regions);
}

std::span<std::byte> only_region(std::span<const std::span<std::byte>> regions, const char* of) {
  if (regions.size() == 1) return regions.front();
  throw make_error(errc::invalid_argument, "this {} has {} regions; use `regions`, not `bytes`", of,
                   regions.size());
}

Error outside_segment(const Import& import, std::uint64_t offset, std::uint64_t length) {
  return make_error(errc::out_of_bounds, "{} bytes at offset {} do not fit in {}, which has {}",
                    length, offset, describe(import), import.segment.length);
}

Error outside_region(const Region& region, std::uint64_t length) {
  return make_error(
      errc::out_of_bounds,
      "a block of {} bytes leaves its registered or allocated memory at {}, which has {}", length,
      region.location(), region.bytes().size());
}

std::optional<Error> check_block(const Link& link, const RemoteHandle* remote, std::uint64_t offset,
                                 std::uint64_t length, Direction direction) {
  if (remote == nullptr) return empty_address();
  const auto [import, inside] = remote->locate(offset);
  if (auto error = check_segment(link, import, direction)) return error;
  if (!within(inside, length, import.segment.length))
    return outside_segment(import, inside, length);
  return std::nullopt;
}

std::optional<Error> check_atomic(const Link& link, const RemoteHandle* remote,
                                  std::uint64_t offset, std::uint32_t width) {
  if (auto error = check_block(link, remote, offset, width, Direction::put)) return error;
  const auto [import, inside] = remote->locate(offset);
  if ((import.segment.address + inside) % width != 0) {
    return make_error(
        errc::misaligned,
        "offset {} of {} is not at a multiple of {} bytes in memory, as an atomic needs", inside,
        describe(import), width);
  }
  if (import.segment.atomics == AtomicAgent::cpu && is_device_location(import.segment.location)) {
    return make_error(errc::unsupported,
                      "{} is in device memory, where atomics need AtomicAgent::nic",
                      describe(import));
  }
  return std::nullopt;
}

std::optional<Error> check_blocks(const Link& link, const Blocks& blocks, Direction direction) {
  if (blocks.error) return blocks.error;
  if (direction == Direction::get && blocks.local_access == Access::read_only)
    return read_only_destination();
  for (const Run& run : blocks.runs) {
    if (auto error = check_segment(link, *run.import, direction)) return error;
  }
  return std::nullopt;
}

std::optional<Error> check_one_segment(const Blocks& blocks) {
  for (const Run& run : blocks.runs) {
    const Import& first = *blocks.runs.front().import;
    if (run.import->segment_handle != first.segment_handle) {
      return make_error(errc::invalid_argument,
                        "a grant is for one segment, and this batch has blocks in {} and {}",
                        quote(first.segment.name), quote(run.import->segment.name));
    }
  }
  return std::nullopt;
}

std::optional<Error> check_same_node(const MemoryHandle& memory, const RemoteHandle& segment) {
  if (memory.core == segment.core) return std::nullopt;
  return Error(errc::invalid_argument,
               "the memory was registered with another node than the one that opened the segment");
}

std::optional<Error> check_notification(std::optional<std::string_view> payload) {
  if (!payload || payload->size() <= limits::notification_size) return std::nullopt;
  return make_error(errc::too_large,
                    "a notification of {} bytes is past the limit of {}; put the bytes, or send "
                    "them as a message",
                    payload->size(), limits::notification_size);
}

}  // namespace farpoint::detail
