#include "global/member_access.hpp"

#include <algorithm>
#include <cstring>

#include "base/format.hpp"

namespace farpoint::global::detail {
namespace {

constexpr std::size_t max_buffered_writes = 256;
constexpr std::uint64_t max_buffered_bytes = std::uint64_t{32} << 20U;

}  // namespace

MemberAccess::MemberAccess(const SpaceCore& space, Member member, std::uint64_t& reads)
    : space_(space), member_(member), reads_(reads) {
  if (member == space.self) {
    local_ = space.memory();
    return;
  }
  ep_ = space.connect(member);
  segment_ = space.info(member).segment;
  mapped_ = segment_.path() == Path::mapped;
}

void MemberAccess::read_words(std::uint64_t offset, std::span<std::uint64_t> into) {
  if (local_ == nullptr) return read(offset, std::as_writable_bytes(into));
  for (std::size_t i = 0; i < into.size(); ++i)
    into[i] = farpoint::detail::word_at<std::uint64_t>(local_ + offset + 8 * i).load();
}

void MemberAccess::zero(std::uint64_t offset, std::uint64_t size) {
  if (local_ != nullptr) {
    std::memset(local_ + offset, 0, size);
    return;
  }
  const std::vector<std::byte> zeros(std::min<std::uint64_t>(size, std::uint64_t{1} << 20U));
  Batch batch;
  for (std::uint64_t done = 0; done < size; done += zeros.size()) {
    batch.add(std::span(zeros).first(std::min<std::uint64_t>(zeros.size(), size - done)),
              segment_.at(offset + done));
  }
  if (latest_write_to(offset, size) != nullptr) ep_.fence();
  wait(ep_.put(batch));
  wait(ep_.flush());
}

template <Word T>
Request<T> MemberAccess::post(AtomicOp op, std::uint64_t offset, T value, T expected) {
  ++reads_;
  // The owner's CPU performs all atomics on the segment, so they are atomic against this one.
  if (local_ != nullptr) {
    const farpoint::detail::Operands operands{.value = value, .expected = expected, .op = op};
    return {nullptr, std::in_place, farpoint::detail::apply_atomic<T>(local_ + offset, operands)};
  }
  if (latest_write_to(offset, sizeof(T)) != nullptr) ep_.fence();
  const RemoteAddress at = segment_.at(offset);
  switch (op) {
    case AtomicOp::add:
      return ep_.fetch_add(at, value);
    case AtomicOp::bit_and:
      return ep_.fetch_and(at, value);
    case AtomicOp::bit_or:
      return ep_.fetch_or(at, value);
    case AtomicOp::bit_xor:
      return ep_.fetch_xor(at, value);
    case AtomicOp::swap:
      return ep_.swap(at, value);
    case AtomicOp::compare_swap:
      break;
  }
  return ep_.compare_swap(at, expected, value);
}

template Request<std::uint32_t> MemberAccess::post(AtomicOp, std::uint64_t, std::uint32_t,
                                                   std::uint32_t);
template Request<std::uint64_t> MemberAccess::post(AtomicOp, std::uint64_t, std::uint64_t,
                                                   std::uint64_t);

MemberAccess::Write* MemberAccess::latest_write_to(std::uint64_t offset, std::uint64_t size) {
  if (offset >= high_ || offset + size <= low_) return nullptr;
  const auto found = std::find_if(writes_.rbegin(), writes_.rend(), [&](const Write& each) {
    return offset < each.offset + each.size && each.offset < offset + size;
  });
  return found == writes_.rend() ? nullptr : &*found;
}

/// Serves a read from a buffered write and returns true, or else fences behind any that overlap.
bool MemberAccess::read_from_buffer(std::uint64_t offset, std::span<std::byte> into) {
  Write* const write = latest_write_to(offset, into.size());
  if (write == nullptr) return false;
  // A write may have arrived, and been overwritten, before its put completes. Its copy is still a
  // valid answer as long as this handle has read no memory since the write.
  if (write->reads == reads_ && write->offset <= offset &&
      offset + into.size() <= write->offset + write->size && !write->put.done()) {
    std::memcpy(into.data(), write->data() + (offset - write->offset), into.size());
    return true;
  }
  ep_.fence();
  return false;
}

void MemberAccess::buffer(std::uint64_t offset, std::span<const std::byte> from) {
  while (writes_.size() >= max_buffered_writes || buffered_ >= max_buffered_bytes) retire_oldest();
  if (latest_write_to(offset, from.size()) != nullptr) ep_.fence();
  Write write;
  write.offset = offset;
  write.size = from.size();
  write.reads = reads_;
  if (from.size() > write.small.size())
    write.large = std::make_unique_for_overwrite<std::byte[]>(from.size());
  std::memcpy(write.data(), from.data(), from.size());
  // A put copies short data in the call, so it is safe to move `small` afterwards.
  write.put = ep_.put({write.data(), from.size()}, segment_.at(offset));
  writes_.push_back(std::move(write));
  buffered_ += from.size();
  low_ = std::min(low_, offset);
  high_ = std::max(high_, offset + from.size());
  unflushed_ = true;
}

void MemberAccess::retire_oldest() {
  // The put completes when it has arrived. The next flush reports its failure.
  writes_.front().put.wait_for(Duration::max());
  buffered_ -= writes_.front().size;
  writes_.pop_front();
}

void MemberAccess::start_flush() {
  if (std::exchange(unflushed_, false)) flush_ = ep_.flush();
}

std::optional<Error> MemberAccess::finish_flush() {
  if (!flush_.valid()) return std::nullopt;
  std::optional<Error> failure;
  try {
    wait(std::exchange(flush_, {}));
  } catch (const Error& error) {
    failure = error;
  }
  while (!writes_.empty()) retire_oldest();
  low_ = UINT64_MAX;
  high_ = 0;
  return failure;
}

Error MemberAccess::with_member_name(const Error& error) const {
  if (error.code() == errc::withdrawn)
    return make_error(errc::peer_lost, "{} has left", space_.describe(member_));
  return make_error(error.code(), "cannot reach {}: {}", space_.describe(member_), error.what());
}

}  // namespace farpoint::global::detail
