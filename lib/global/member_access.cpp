#include "global/member_access.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace farpoint::global::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_buffered_writes = 256;
constexpr std::uint64_t max_buffered_bytes = std::uint64_t{32} << 20U;
// A longer write repays the round trip that lets it go by a put.
constexpr std::size_t longest_in_messages = 8 * longest_write;
constexpr std::size_t longest_put = std::size_t{4} << 20U;

std::shared_ptr<Call> make_call(const Message& request) {
  auto call = std::allocate_shared<Call>(Recycler<Call>());
  call->request = request;
  return call;
}

Message atomic_request(std::uint64_t offset, const Operands& operands) {
  return {.verb = Verb::atomic,
          .flag = static_cast<std::uint8_t>(operands.op),
          .offset = offset,
          .count = operands.width,
          .value = operands.value,
          .expected = operands.expected};
}

}  // namespace

MemberAccess::MemberAccess(SpaceCore& space, Member member, HandleState& handle)
    : space_(space),
      handle_(handle),
      member_(member),
      state_offset_(space.layout.state()),
      cache_(space.links.protocol().cache()) {
  if (member == space.self) {
    local_ = space.memory;
    return;
  }
  if (cache_.enabled() && (space.far_members & member_bit(member)) != 0)
    session_ = &space.links.protocol().session(member);
  take_current_link();
}

void MemberAccess::take_current_link() {
  MemberInfo info = space_.links.current(member_);
  ep_ = std::move(info.ep);
  segment_ = std::move(info.segment);
  farpoint::detail::Import* const import = farpoint::detail::Handles::of(segment_).only;
  const bool far = (space_.far_members & member_bit(member_)) != 0;
  mapped_ = import->mapped_for_cpu() && !far ? import : nullptr;
}

/// Returns once the home has answered on a link, and takes that link. Throws why it has not.
void MemberAccess::await_link() {
  wait(*submit({.verb = Verb::ping}));
  take_current_link();
}

std::shared_ptr<Call> MemberAccess::submit(const Message& request, Duration patience) {
  std::shared_ptr<Call> call = make_call(request);
  call->patience = patience;
  space_.links.submit(member_, {&call, 1});
  return call;
}

const Message& MemberAccess::wait(Call& call) const {
  if (!call.done()) space_.links.wait(call);
  // The service thread stands back for a millisecond after a wait, so hits answer in its place.
  if (cache_.enabled()) handle_.poll_until = boot_time() + 1ms;
  if (call.error) throw Error(*call.error);
  return call.answer;
}

void MemberAccess::poll(Duration now) {
  handle_.next_poll = now + 20us;
  space_.links.poll();
}

std::uint64_t MemberAccess::checked_state(std::byte* memory) const {
  const std::uint64_t state = state_of(memory);
  if ((state & member_bit(space_.self)) != 0) throw expelled_error();
  return state;
}

void MemberAccess::add_read(std::uint64_t offset, std::span<std::byte> into, Reads& reads) {
  if (!writes_.empty() && read_from_buffer(offset, into)) return;
  while (local_ != nullptr || mapped_ != nullptr) {
    if (read_at_once(offset, into)) return;
    await_link();
  }
  ++handle_.reads;
  if (session_ == nullptr || into.size() > cache_.longest_read()) {
    reads.long_ones.emplace_back(offset, into);
    return;
  }
  while (!into.empty()) {
    const std::span<std::byte> piece =
        into.first(std::min(into.size(), block_size - offset % block_size));
    if (!read_cached(offset, piece)) {
      ReadCounts::add(handle_.counts.misses);
      reads.calls.push_back(
          make_call({.verb = Verb::fetch, .flag = 1, .offset = offset, .count = piece.size()}));
      reads.calls.back()->into = piece.data();
    }
    offset += piece.size();
    into = into.subspan(piece.size());
  }
}

// The heap always has the current bytes, so a get that passes the home by is coherent too.
void MemberAccess::start(Reads& reads) {
  if (reads.long_ones.size() == 1) {
    reads.get = ep_.get(reads.long_ones[0].second, segment_.at(reads.long_ones[0].first));
  } else if (!reads.long_ones.empty()) {
    Batch batch;
    for (const auto& [offset, into] : reads.long_ones) batch.add(into, segment_.at(offset));
    reads.get = ep_.get(batch);
  }
  if (!reads.calls.empty()) space_.links.submit(member_, reads.calls);
}

std::optional<Error> MemberAccess::finish(Reads& reads) {
  std::optional<Error> first;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (!first) first = error;
    }
  };
  for (const auto& call : std::exchange(reads.calls, {})) attempt([&] { wait(*call); });
  if (!reads.get.valid()) return first;
  attempt([&] {
    // A link that had failed before the get began says nothing of the member now.
    const bool was_pending = !reads.get.done();
    reads.get.wait_for(Duration::max());
    const std::error_code code = reads.get.status();
    if (!code) return;
    try {
      if (code != errc::timed_out || !was_pending) {
        await_link();
        start(reads);
      }
      reads.get.wait();
    } catch (const Error& error) {
      throw make_error(error.code() == errc::withdrawn ? errc::peer_lost : error.code(),
                       "cannot read from {}: {}", space_.describe(member_), error.what());
    }
  });
  return first;
}

void MemberAccess::read_words(std::uint64_t offset, std::span<std::uint64_t> into) {
  const auto load = [&](const std::byte* memory) {
    for (std::size_t i = 0; i < into.size(); ++i)
      into[i] = farpoint::detail::word_at<std::uint64_t>(memory + offset + 8 * i).load();
  };
  if (with_memory(Direction::get, into.size_bytes(), load)) return;
  Reads reads;
  reads.long_ones.emplace_back(offset, std::as_writable_bytes(into));
  start(reads);
  if (auto error = finish(reads)) throw std::move(*error);
}

std::size_t MemberAccess::write_to_memory(std::byte* memory, std::uint64_t offset,
                                          std::span<const std::byte> from) const {
  if ((checked_state(memory) & Layout::has_far_members) == 0) {
    farpoint::detail::write_segment(memory + offset, from.data(), from.size());
    return from.size();
  }
  std::size_t done = 0;
  while (done < from.size()) {
    const std::uint64_t at = offset + done;
    const std::size_t size = std::min(from.size() - done, block_size - at % block_size);
    const auto store = [&] { farpoint::detail::write_segment(memory + at, &from[done], size); };
    if (!BlockWord(memory, space_.layout, at / block_size).write_if_uncached(store)) break;
    done += size;
  }
  return done;
}

void MemberAccess::write_with_care(std::uint64_t offset, std::span<const std::byte> from) {
  while (!writes_.empty() && writes_.front().call->done()) retire_oldest();
  if (latest_write_to(offset, from.size()) == nullptr) {
    const auto store = [&](std::byte* memory) {
      const std::size_t done = write_to_memory(memory, offset, from);
      offset += done;
      from = from.subspan(done);
    };
    while (!with_memory(Direction::put, from.size(), store) && mapped_ != nullptr) await_link();
  }
  const bool by_put = from.size() > longest_in_messages && local_ == nullptr &&
                      mapped_ == nullptr && space_.links.can_stop_puts(member_);
  const std::size_t most = by_put ? longest_put : longest_write;
  while (!from.empty()) {
    const std::size_t size = from.size() <= most ? from.size() : most - offset % block_size;
    buffer(by_put ? Verb::begin_put : Verb::write, offset, from.first(size));
    offset += size;
    from = from.subspan(size);
  }
}

void MemberAccess::buffer(Verb verb, std::uint64_t offset, std::span<const std::byte> from) {
  while (writes_.size() >= max_buffered_writes || buffered_ >= max_buffered_bytes) retire_oldest();
  const std::shared_ptr<Call> call =
      make_call({.verb = verb, .offset = offset, .count = from.size()});
  call->data.assign(from.begin(), from.end());
  writes_.push_back({call, offset, from.size(), handle_.reads});
  try {
    space_.links.submit(member_, {&call, 1});
  } catch (...) {
    writes_.pop_back();
    throw;
  }
  buffered_ += from.size();
  low_ = std::min(low_, offset);
  high_ = std::max(high_, offset + from.size());
}

bool MemberAccess::await_writes(Deadline until) const {
  return std::ranges::all_of(writes_, [&](const Write& write) {
    return write.call->done() || space_.links.wait(*write.call, until);
  });
}

void MemberAccess::zero(std::uint64_t offset, std::uint64_t size) {
  // A failure of the program's own writes is for its next fence.
  std::optional<Error> earlier = flush();
  static const std::vector<std::byte> zeros(std::size_t{1} << 20U);
  try {
    for (std::uint64_t done = 0; done < size && !failure_; done += zeros.size())
      write(offset + done, std::span(zeros).first(std::min(zeros.size(), size - done)));
  } catch (const Error& error) {
    failure_ = error;
  }
  std::optional<Error> failure = flush();
  failure_ = std::move(earlier);
  if (failure) throw std::move(*failure);
}

std::uint64_t MemberAccess::apply(std::uint64_t offset, const Operands& operands) {
  ++handle_.reads;
  std::uint64_t before = 0;
  bool applied = false;
  const auto change = [&](std::byte* memory) {
    const auto atomic = [&] { before = farpoint::detail::apply_atomic(memory + offset, operands); };
    applied =
        (checked_state(memory) & Layout::has_far_members) == 0 || offset >= space_.layout.heap;
    if (applied) return atomic();
    applied = BlockWord(memory, space_.layout, offset / block_size).write_if_uncached(atomic);
  };
  if (const Write* write = latest_write_to(offset, operands.width); write == nullptr) {
    while (!with_memory(Direction::put, 0, change) && mapped_ != nullptr) await_link();
  }
  return applied ? before : wait(*submit(atomic_request(offset, operands))).value;
}

const MemberAccess::Write* MemberAccess::latest_write_to(std::uint64_t offset,
                                                         std::uint64_t size) const {
  if (offset >= high_ || offset + size <= low_) return nullptr;
  const auto found = std::find_if(writes_.rbegin(), writes_.rend(), [&](const Write& each) {
    return offset < each.offset + each.size && each.offset < offset + size;
  });
  return found == writes_.rend() ? nullptr : &*found;
}

/// Serves a read from a buffered write and returns true, or else waits for those that overlap.
bool MemberAccess::read_from_buffer(std::uint64_t offset, std::span<std::byte> into) {
  while (!writes_.empty() && writes_.front().call->done()) retire_oldest();
  const Write* const write = latest_write_to(offset, into.size());
  if (write == nullptr) return false;
  // A write may have taken effect, and been overwritten, before its answer comes. Its copy is still
  // a valid result as long as this handle has read no memory since the write.
  if (write->reads == handle_.reads && !handle_.has_pointer && write->offset <= offset &&
      offset + into.size() <= write->offset + write->size && !write->call->done()) {
    std::copy_n(&write->call->data[offset - write->offset], into.size(), into.data());
    return true;
  }
  while (latest_write_to(offset, into.size()) != nullptr) retire_oldest();
  return false;
}

void MemberAccess::retire_oldest() {
  try {
    wait(*writes_.front().call);
  } catch (const Error& error) {
    if (!failure_) failure_ = error;
  }
  buffered_ -= writes_.front().size;
  writes_.pop_front();
  if (!writes_.empty()) return;
  low_ = UINT64_MAX;
  high_ = 0;
}

}  // namespace farpoint::global::detail
