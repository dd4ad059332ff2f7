#include "global/home.hpp"

#include <algorithm>

#include "global/allocator.hpp"

namespace farpoint::global::detail {
namespace {

using farpoint::detail::within;

// A member that dies just after it has unlocked through its mapping tells nobody.
constexpr Duration lock_word_interval = std::chrono::milliseconds(50);

/// The blocks of the writes that still wait.
class BlockSet {
 public:
  void add(std::uint64_t first, std::uint64_t end) {
    for (auto next = ends_.upper_bound(end);
         next != ends_.begin() && std::prev(next)->second >= first;) {
      first = std::min(first, std::prev(next)->first);
      end = std::max(end, std::prev(next)->second);
      ends_.erase(std::prev(next));
    }
    ends_.emplace(first, end);
  }
  bool overlaps(std::uint64_t first, std::uint64_t end) const {
    const auto next = ends_.lower_bound(end);
    return next != ends_.begin() && std::prev(next)->second > first;
  }

 private:
  std::map<std::uint64_t, std::uint64_t> ends_;  // Ranges that do not touch, by their first block.
};

}  // namespace

Home::Home(Network& network, std::byte* segment, const Layout& layout, Member members)
    : network_(network),
      segment_(segment),
      layout_(layout),
      callers_(members),
      locks_(segment, layout, [this](Member to, const Message& message) { tell(to, message); }) {}

std::byte* Home::tell(Member member, Message message, std::size_t size) {
  message.time = now_;
  return caller(member).outgoing.add(message, size);
}

void Home::receive(Member from, Bytes frame) {
  now_ = network_.now();
  for_each_message(frame, [&](const Message& request, Bytes data) {
    if ((expelled_ & member_bit(from)) != 0) {
      tell(from, {.verb = Verb::expelled});
    } else if (request.verb == Verb::hello) {
      begin_session(from);
    } else if (!well_formed(request, data)) {
      tell(from, {.verb = Verb::answer,
                  .code = static_cast<std::uint16_t>(errc::incompatible_peer),
                  .id = request.id});
    } else if (caller(from).in_session) {
      serve(from, request, data);
    }
  });
}

bool Home::well_formed(const Message& request, Bytes data) const {
  const auto lies_in = [&](std::uint64_t size) {
    return request.count != 0 && within(request.offset, request.count, size);
  };
  switch (request.verb) {
    case Verb::fetch:
      return lies_in(layout_.heap) &&
             within(request.offset % block_size, request.count, block_size);
    case Verb::write:
      return lies_in(layout_.heap) && data.size() == request.count;
    case Verb::atomic:
      return (request.count == 4 || request.count == 8) && lies_in(layout_.size()) &&
             request.offset % request.count == 0 &&
             request.flag <= static_cast<std::uint8_t>(AtomicOp::compare_swap);
    case Verb::begin_put:
    case Verb::evicted:
    case Verb::invalidated:
      return lies_in(layout_.heap);
    case Verb::lock:
    case Verb::unlock_words:
    case Verb::words_freed:
      return request.count <= lock_window && lies_in(layout_.lines());
    case Verb::heap:
      return lies_in(layout_.lines()) && request.flag <= static_cast<std::uint8_t>(HeapOp::free) &&
             request.value < request.count;
    case Verb::expel:
      return request.value - 1 < callers_.size();
    default:
      return true;
  }
}

void Home::serve(Member from, const Message& request, Bytes data) {
  const Message done{.verb = Verb::answer, .id = request.id};
  switch (request.verb) {
    case Verb::fetch:
      return fetch(from, request);
    case Verb::write:
    case Verb::atomic:
    case Verb::begin_put:
      return write(from, request, data);
    case Verb::heap:
      return change_heap(from, request);
    case Verb::end_put:
      return end_put(from, request.value);
    case Verb::evicted:
      return block_word(request.offset / block_size).remove_sharer(from);
    case Verb::invalidated:
      caller(from).invalidated = std::max(caller(from).invalidated, request.id);
      if (request.count == block_size)
        block_word(request.offset / block_size).note_invalidation(request.flag != 0);
      writes_changed_ = true;
      return;
    case Verb::lock:
      if ((gone_ & member_bit(from)) == 0) locks_.lock(from, request);
      return;
    case Verb::words_freed:
      return locks_.wake(request.offset, request.count);
    case Verb::unlock:
      locks_.unlock(from, request.value, request.flag != 0);
      break;
    case Verb::unlock_words:
      // If it came again, it could release what the member has locked since.
      if (request.id > caller(from).last_unlock_words) locks_.unlock_words(from, request);
      caller(from).last_unlock_words = std::max(caller(from).last_unlock_words, request.id);
      break;
    case Verb::expel:
      expel(static_cast<Member>(request.value));
      expulsions_.emplace_back(from, request);
      return;
    case Verb::leave:
      return member_left(from);
    default:
      break;
  }
  tell(from, done);
}

void Home::begin_session(Member from) {
  session_ended(from);
  member_back(from);
  Caller& it = caller(from);
  it.in_session = true;
  it.invalidated = it.invalidations;
  it.lease_end = {};
  tell(from, {.verb = Verb::welcome});
}

void Home::session_ended(Member member) {
  caller(member).in_session = false;
  caller(member).outgoing = {};
  abandon_writes_of(member, true);
  locks_.drop_waits_of(member);
  std::erase_if(expulsions_, [&](const auto& each) { return each.first == member; });
}

void Home::member_lost(Member member, bool certain) {
  lost_ |= member_bit(member);
  locks_.set_lost(lost_, expelled_);
  if (!certain) return;
  gone_ |= member_bit(member);
  locks_.drop_waits_of(member);
  caller(member).invalidated = caller(member).invalidations;
  caller(member).lease_end = {};
  writes_changed_ = true;
}

void Home::member_back(Member member) {
  lost_ &= ~member_bit(member) | gone_;
  locks_.set_lost(lost_, expelled_);
}

void Home::member_left(Member member) {
  if ((expelled_ & member_bit(member)) == 0) locks_.drop_all_of(member);
  member_lost(member, true);
}

void Home::expel(Member member) {
  writes_changed_ = true;
  if ((std::exchange(expelled_, expelled_ | member_bit(member)) & member_bit(member)) != 0) return;
  farpoint::detail::word_at<std::uint64_t>(segment_ + layout_.state()).fetch_or(member_bit(member));
  locks_.drop_waits_of(member);
  locks_.set_lost(lost_, expelled_);
  abandon_writes_of(member, false);
  tell(member, {.verb = Verb::expelled});
  // A write that has already checked the state word goes on for as long as its mapping is there.
  if ((gone_ & member_bit(member)) == 0) caller(member).mappings = network_.end_mappings_of(member);
}

void Home::mapping_ended(Member member) {
  --caller(member).mappings;
  writes_changed_ = true;
}

void Home::leave() {
  for (Member member = 1; member <= callers_.size(); ++member) tell(member, {.verb = Verb::leave});
}

void Home::fetch(Member from, const Message& request) {
  const std::uint64_t block = request.offset / block_size;
  const bool cached = request.flag != 0 && block_word(block).add_sharer(from);
  if (cached) caller(from).lease_end = now_ + lease_time;
  const std::size_t size = cached ? block_size : request.count;
  farpoint::detail::read_segment(
      tell(from, {.verb = Verb::answer, .flag = cached, .id = request.id}, size),
      segment_ + (cached ? block * block_size : request.offset), size);
}

void Home::write(Member from, const Message& request, Bytes data) {
  // The tables behind the heap are never cached.
  if (request.offset >= layout_.heap) {
    perform(from, request, data);
    return;
  }
  Write write{from, request, {}};
  bool at_once = request.verb != Verb::begin_put;
  for (std::uint64_t block = write.first_block(); at_once && block < write.end_block(); ++block)
    at_once = block_word(block).admit_write(from);
  if (at_once) {
    perform(from, request, data);
    for (std::uint64_t block = write.first_block(); block < write.end_block(); ++block)
      block_word(block).end_waiting();
    return;
  }
  std::uint64_t sharers = 0;
  for (std::uint64_t block = write.first_block(); block < write.end_block(); ++block)
    sharers |= block_word(block).begin_waiting();
  for_each_member(sharers & ~member_bit(from), [&](Member sharer) {
    Caller& it = caller(sharer);
    write.copies.push_back({sharer, ++it.invalidations, it.lease_end});
    // It reads this before any answer that would renew its lease.
    if (!it.in_session) return;
    tell(sharer, {.verb = Verb::invalidate,
                  .id = it.invalidations,
                  .offset = write.first_block() * block_size,
                  .count = (write.end_block() - write.first_block()) * block_size});
  });
  write.data.assign(data.begin(), data.end());
  writes_.push_back(std::move(write));
  writes_changed_ = true;
}

/// This thread may be stopped between the clock and the store, until the write has been reported as
/// failed. Its blocks are marked as waiting before that, so later writes queue behind it.
bool Home::perform(Member from, const Message& request, Bytes data) {
  Message answer{.verb = Verb::answer, .id = request.id};
  const bool in_time = network_.now() < request.time;
  if (!in_time) {
    answer.code = static_cast<std::uint16_t>(errc::timed_out);
  } else if (request.verb == Verb::write) {
    farpoint::detail::write_segment(segment_ + request.offset, data.data(), data.size());
  } else if (request.verb == Verb::atomic) {
    answer.value = farpoint::detail::apply_atomic(
        segment_ + request.offset,
        {request.value, request.expected, static_cast<AtomicOp>(request.flag),
         static_cast<std::uint32_t>(request.count)});
  }
  tell(from, answer);
  return in_time;
}

/// A request comes again if its link broke before the answer, and must take effect only once.
void Home::change_heap(Member from, const Message& request) {
  std::map<std::uint64_t, Message>& answers = caller(from).heap_answers;
  answers.erase(answers.begin(), answers.lower_bound(request.expected));
  const auto [entry, is_new] =
      answers.try_emplace(request.id, Message{.verb = Verb::answer, .id = request.id});
  Message& answer = entry->second;
  if (is_new) {
    const Allocator allocator(segment_, layout_);
    const std::optional<std::uint64_t> lines =
        static_cast<HeapOp>(request.flag) == HeapOp::shrink
            ? allocator.shrink_if(request, [&] { return network_.now() < request.time; })
            : allocator.apply(request);
    answer.value = lines.value_or(0);
    if (!lines) answer.code = static_cast<std::uint16_t>(errc::timed_out);
  }
  tell(from, answer);
}

void Home::end_put(Member from, std::uint64_t id) {
  for (Write& write : writes_) {
    if (write.from == from && write.request.id == id && write.stage >= Write::Stage::putting)
      write.stage = Write::Stage::done;
  }
  writes_changed_ = true;
}

/// An abandoned write still waits for its copies, since the blocks' words have forgotten them.
void Home::abandon_writes_of(Member member, bool puts_too) {
  for (Write& write : writes_) {
    if (write.from != member) continue;
    if (write.stage == Write::Stage::waiting) write.stage = Write::Stage::abandoned;
    if (puts_too && write.stage >= Write::Stage::putting) write.stage = Write::Stage::done;
  }
  writes_changed_ = true;
}

void Home::time_passed() {
  next_deadline_ = Duration::max();
  writes_changed_ = true;
  locks_.wake(0, layout_.lines());
}

void Home::settle() {
  if (std::exchange(writes_changed_, false)) settle_writes();
  locks_.settle();
  if (locks_.has_waiters())
    next_deadline_ = std::min(next_deadline_, network_.now() + lock_word_interval);
}

void Home::step(Write& write, bool behind_another) {
  using enum Write::Stage;
  std::erase_if(write.copies, [&](const Copy& copy) {
    return caller(copy.sharer).invalidated >= copy.invalidation || now_ >= copy.lease_end;
  });
  for (const Copy& copy : write.copies) next_deadline_ = std::min(next_deadline_, copy.lease_end);
  if (write.stage == waiting && now_ >= write.request.time) {
    // Without this refusal, the caller would take this home for silent.
    perform(write.from, write.request, write.data);
    write.stage = abandoned;
  }
  if (write.stage <= abandoned && !behind_another && write.copies.empty()) {
    const bool performed = write.stage == waiting && perform(write.from, write.request, write.data);
    write.stage = performed && write.request.verb == Verb::begin_put ? putting : done;
  }
  if (write.stage == waiting) next_deadline_ = std::min(next_deadline_, write.request.time);
  if (write.stage != putting) return;
  // Only the end of its link can stop a put.
  if (now_ >= write.request.time || (expelled_ & member_bit(write.from)) != 0) {
    write.stage = overdue;
    network_.cut_link_from(write.from);
  } else {
    next_deadline_ = std::min(next_deadline_, write.request.time);
  }
}

void Home::settle_writes() {
  now_ = network_.now();
  BlockSet waiting;
  std::list<Write> ended;
  for (auto write = writes_.begin(); write != writes_.end();) {
    step(*write, waiting.overlaps(write->first_block(), write->end_block()));
    if (write->stage == Write::Stage::done) {
      ended.splice(ended.end(), writes_, write++);
    } else {
      waiting.add(write->first_block(), write->end_block());
      ++write;
    }
  }
  for (const Write& write : ended) {
    for (std::uint64_t block = write.first_block(); block < write.end_block(); ++block) {
      if (!waiting.overlaps(block, block + 1)) block_word(block).end_waiting();
    }
  }
  std::erase_if(expulsions_, [&](const auto& each) {
    const auto still_puts = [&](const Write& write) {
      return write.from == each.second.value && write.stage >= Write::Stage::putting;
    };
    if (caller(static_cast<Member>(each.second.value)).mappings != 0 ||
        std::ranges::any_of(writes_, still_puts))
      return false;
    tell(each.first, {.verb = Verb::answer, .id = each.second.id});
    return true;
  });
}

}  // namespace farpoint::global::detail
