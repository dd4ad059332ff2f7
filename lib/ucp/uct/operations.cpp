// The operations of an Endpoint. Most compile to a jump through UCT's table.

#include <cstring>

#include "ucp/uct/endpoint.hpp"
#include "ucp/uct/state.hpp"

namespace farpoint::uct {
namespace {

static_assert(static_cast<int>(Posted::done) == UCS_OK &&
              static_cast<int>(Posted::in_progress) == UCS_INPROGRESS &&
              static_cast<int>(Posted::no_resource) == UCS_ERR_NO_RESOURCE);

Posted posted(ucs_status_t status) { return static_cast<Posted>(status); }
Posted packed(ssize_t size) { return size >= 0 ? Posted::done : static_cast<Posted>(size); }

std::size_t copy_out(void* buffer, void* bytes) {
  const Endpoint::Bytes from = *static_cast<const Endpoint::Bytes*>(bytes);
  std::memcpy(buffer, from.data(), from.size());
  return from.size();
}

void copy_in(void* into, const void* buffer, std::size_t size) { std::memcpy(into, buffer, size); }

/// Returns the one of UCT's two calls that works on a Word.
template <class Word, auto narrow, auto wide>
constexpr auto call_for() {
  if constexpr (sizeof(Word) == 4) {
    return narrow;
  } else {
    return wide;
  }
}

template <class Word>
constexpr auto fetch_call = call_for<Word, uct_ep_atomic32_fetch, uct_ep_atomic64_fetch>();

}  // namespace

uct_completion* Endpoint::native(Completion* completion) {
  static_assert(sizeof(Completion) == sizeof(uct_completion_t) &&
                offsetof(Completion, count_) == offsetof(uct_completion_t, count) &&
                offsetof(Completion, status_) == offsetof(uct_completion_t, status));
  return reinterpret_cast<uct_completion_t*>(completion);
}

Posted Endpoint::send_short(Bytes message) const {
  std::uint64_t header = 0;
  std::memcpy(&header, message.data(), sizeof header);
  return posted(uct_ep_am_short(native_, active_message_id, header, message.data() + sizeof header,
                                static_cast<unsigned>(message.size() - sizeof header)));
}

Posted Endpoint::send_short(const Pieces& message) const {
  return posted(
      uct_ep_am_short_iov(native_, active_message_id, message.list_.get(), message.count_));
}

Posted Endpoint::send_buffered(Bytes message) const {
  return packed(uct_ep_am_bcopy(native_, active_message_id, copy_out, &message, 0));
}

Posted Endpoint::send_zero_copy(Bytes header, const Pieces& payload, Completion* completion) const {
  return posted(uct_ep_am_zcopy(native_, active_message_id, header.data(),
                                static_cast<unsigned>(header.size()), payload.list_.get(),
                                payload.count_, 0, native(completion)));
}

Posted Endpoint::put_short(Bytes from) const {
  return posted(
      uct_ep_put_short(native_, from.data(), static_cast<unsigned>(from.size()), remote_, key_));
}

Posted Endpoint::put_buffered(Bytes from) const {
  return packed(uct_ep_put_bcopy(native_, copy_out, &from, remote_, key_));
}

Posted Endpoint::put_zero_copy(const Pieces& from, Completion* completion) const {
  return posted(
      uct_ep_put_zcopy(native_, from.list_.get(), from.count_, remote_, key_, native(completion)));
}

Posted Endpoint::get_short(std::span<std::byte> into) const {
  return posted(
      uct_ep_get_short(native_, into.data(), static_cast<unsigned>(into.size()), remote_, key_));
}

Posted Endpoint::get_buffered(std::span<std::byte> into, Completion& completion) const {
  return posted(uct_ep_get_bcopy(native_, copy_in, into.data(), into.size(), remote_, key_,
                                 native(&completion)));
}

Posted Endpoint::get_zero_copy(const Pieces& into, Completion& completion) const {
  return posted(
      uct_ep_get_zcopy(native_, into.list_.get(), into.count_, remote_, key_, native(&completion)));
}

template <class Word>
Posted Endpoint::add(Word operand) const {
  constexpr auto call = call_for<Word, uct_ep_atomic32_post, uct_ep_atomic64_post>();
  return posted(call(native_, UCT_ATOMIC_OP_ADD, operand, remote_, key_));
}

template <class Word>
Posted Endpoint::fetch_add(Word operand, Word& old, Completion& completion) const {
  return posted(fetch_call<Word>(native_, UCT_ATOMIC_OP_ADD, operand, &old, remote_, key_,
                                 native(&completion)));
}

template <class Word>
Posted Endpoint::swap(Word operand, Word& old, Completion& completion) const {
  return posted(fetch_call<Word>(native_, UCT_ATOMIC_OP_SWAP, operand, &old, remote_, key_,
                                 native(&completion)));
}

template <class Word>
Posted Endpoint::compare_swap(Word expected, Word operand, Word& old,
                              Completion& completion) const {
  constexpr auto call = call_for<Word, uct_ep_atomic_cswap32, uct_ep_atomic_cswap64>();
  return posted(call(native_, expected, operand, remote_, key_, &old, native(&completion)));
}

using std::uint32_t;
using std::uint64_t;
template Posted Endpoint::add(uint32_t) const;
template Posted Endpoint::add(uint64_t) const;
template Posted Endpoint::fetch_add(uint32_t, uint32_t&, Completion&) const;
template Posted Endpoint::fetch_add(uint64_t, uint64_t&, Completion&) const;
template Posted Endpoint::swap(uint32_t, uint32_t&, Completion&) const;
template Posted Endpoint::swap(uint64_t, uint64_t&, Completion&) const;
template Posted Endpoint::compare_swap(uint32_t, uint32_t, uint32_t&, Completion&) const;
template Posted Endpoint::compare_swap(uint64_t, uint64_t, uint64_t&, Completion&) const;

}  // namespace farpoint::uct
