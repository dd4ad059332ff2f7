#include "perf/uct_buffers.hpp"

#include <cstring>

#include "base/format.hpp"
#include "device/driver.hpp"
#include "perf/uct_checks.hpp"

namespace farpoint::tools::perf {
namespace {

// These follow each buffer, and no transfer may change them.
constexpr std::size_t guard_bytes = 8;

Workload uct_workload(const Spec& spec) {
  return passes_pieces(spec) ? Workload::of_pieces(spec.pieces, spec.stride, 0)
                             : Workload::whole(spec.size);
}

std::vector<std::span<std::byte>> local_ranges(const Spec& spec, const Workload& data,
                                               std::span<std::byte> bytes) {
  std::vector<std::span<std::byte>> ranges;
  for (const std::uint64_t offset : data.local)
    ranges.push_back(bytes.subspan(offset, data.size_of(ranges.size())));
  if (spec.test->is_message() && spec.layout == Spec::Layout::zcopy)
    ranges.front() = ranges.front().subspan(spec.header_size);
  return ranges;
}

uct::Access remote_access(const Test& test) {
  if (test.is_message()) return uct::Access::none;
  if (test.is_atomic()) return uct::Access::atomic;
  return test.verb == Test::Verb::put ? uct::Access::put : uct::Access::get;
}

std::uint64_t word_at(std::span<const std::byte> bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes.data(), bytes.size());
  return word;
}

}  // namespace

UctBuffers::Buffer::Buffer(const Spec& spec, const uct::Interface& interface, ucp::MemoryType type,
                           std::size_t size) {
  const uct::MemoryOptions options{.access = remote_access(*spec.test),
                                   .non_blocking = spec.on_demand};
  size += guard_bytes;
  if (type == ucp::MemoryType::host) {
    bytes = memory.emplace(interface, size, options).bytes();
    return;
  }
  // gdr_copy registers only whole pages of the GPU.
  constexpr std::size_t page = std::size_t{64} << 10U;
  const std::size_t whole_pages = (size + page - 1) / page * page;
  std::size_t room = whole_pages + page;
  on_gpu = device::allocate(0, room);
  void* start = on_gpu.get();
  std::align(page, whole_pages, start, room);
  memory.emplace(interface, std::span(static_cast<std::byte*>(start), whole_pages), options);
  bytes = memory->bytes().first(size);
}

UctBuffers::UctBuffers(const Spec& spec, Role role, const uct::Interface& interface)
    : spec_(spec),
      initiates_(role != Role::server || spec.test->shape == Test::Shape::ping_pong),
      is_target_(role != Role::client || spec.test->shape == Test::Shape::ping_pong),
      data_(uct_workload(spec)),
      local_(spec, interface, spec.send_memory, data_.extent),
      remote_(spec, interface, spec.receive_memory, spec.size),
      pieces_(*local_.memory, local_ranges(spec, data_, local_.bytes)) {}

std::byte& UctBuffers::last_local_byte() const {
  std::size_t last = data_.local.size() - 1;
  while (data_.size_of(last) == 0) --last;
  return local_.bytes[data_.local[last] + data_.size_of(last) - 1];
}

std::uint64_t UctBuffers::operand() const { return word_at(data_.payload); }

void UctBuffers::prepare(std::uint32_t seed) {
  data_.reseed(seed);
  if (spec_.test->verb == Test::Verb::get) {
    data_.load(Side::remote, remote_.bytes);
    Workload::clear(Side::local, local_.bytes);
  } else {
    data_.load(Side::local, local_.bytes);
    Workload::clear(Side::remote, remote_.bytes);
  }
}

void UctBuffers::check_atomics(std::uint64_t iterations, std::uint64_t fetched) const {
  const Test::Verb verb = spec_.test->verb;
  const auto expect = [&](const char* what, std::uint64_t found, std::uint64_t done) {
    const std::uint64_t sum = spec_.size == 4 ? done & UINT32_MAX : done;
    const std::uint64_t wanted = verb <= Test::Verb::fetch_add || done == 0 ? sum : operand();
    if (found == wanted) return;
    throw make_error(errc::io_error, "wrong data: after {} atomics, {} is {:#x}, not {:#x}",
                     iterations, what, found, wanted);
  };
  if (is_target_) expect("the word", word_at(remote()), iterations);
  // Several outstanding atomics may complete in any order.
  if (initiates_ && verb != Test::Verb::add && spec_.window == 1)
    expect("the last result", fetched, iterations - 1);
}

void UctBuffers::verify(std::uint64_t iterations, std::uint64_t fetched) const {
  const Test& test = *spec_.test;
  if (test.is_atomic()) return check_atomics(iterations, fetched);
  if (test.verb == Test::Verb::get) {
    if (initiates_) data_.check(Side::local, local_.bytes);
    return;
  }
  if (test.verb == Test::Verb::put && test.shape == Test::Shape::ping_pong) {
    // The last byte has counted the iterations, so the payload's is put back for the check.
    remote().back() = data_.payload[(spec_.size - 1) % data_.payload.size()];
  }
  if (is_target_) data_.check(Side::remote, remote_.bytes);
}

}  // namespace farpoint::tools::perf
