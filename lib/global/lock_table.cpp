#include "global/lock_table.hpp"

#include <algorithm>

namespace farpoint::global::detail {

void LockTable::lock(Member member, const Message& request) {
  const Key key(member, request.id);
  const auto [entry, is_new] = requests_.try_emplace(
      key, Request{key, static_cast<LockKind>(request.flag), request.value, request.offset,
                   request.offset, request.offset + request.count});
  Request& it = entry->second;
  if ((is_new || it.next == it.end) && !advance(it, false)) tell(it, LockOutcome::queued);
}

/// Takes the request as far as it gets. Returns false if it has joined a queue, or stays in one.
bool LockTable::advance(Request& request, bool first_in_line) {
  const bool shared = is_shared(request.kind);
  for (; request.next < request.end; ++request.next, first_in_line = false) {
    const auto [entry, is_new] = lines_.try_emplace(request.next);
    Line& line = entry->second;
    if (is_new) word(request.next).enter_table();
    std::uint64_t blockers = word(request.next).blockers(shared) | line.dead_holders;
    for (const Request* holder : line.holders) {
      if (!shared || !is_shared(holder->kind)) blockers |= member_bit(holder->key.first);
    }
    const std::uint64_t in_the_way = blockers & ~(request.may_take_over & expelled_);
    const bool waits = in_the_way != 0 || (!first_in_line && !line.waiters.empty());
    if (const std::uint64_t lost = in_the_way & lost_;
        lost != 0 || (waits && request.kind >= LockKind::try_exclusive)) {
      tell(request, lost != 0 ? LockOutcome::holder_lost : LockOutcome::busy,
           lost != 0 ? std::countr_zero(lost) + 1 : 0);
      remove(request);
      return true;
    }
    if (waits) {
      if (!first_in_line) line.waiters.push_back(&request);
      contended_.insert(request.next);
      return false;
    }
    if (first_in_line) {
      line.waiters.pop_front();
      changed_.push_back(request.next);
    }
    if (blockers != 0) {
      request.taken_over[request.next] = blockers;
      take_over(request.next, line, blockers);
    }
    line.holders.push_back(&request);
  }
  tell(request, request.taken_over.empty() ? LockOutcome::granted : LockOutcome::recovered);
  return true;
}

void LockTable::take_over(std::uint64_t number, Line& line, std::uint64_t members) {
  line.dead_holders = 0;
  std::erase_if(line.holders, [&](const Request* holder) {
    return (member_bit(holder->key.first) & members) != 0;
  });
  for_each_member(members, [&](Member member) {
    word(number).release(member, true);
    word(number).release(member, false);
  });
}

void LockTable::tell(const Request& request, LockOutcome outcome, Member holder) const {
  answer_(request.key.first, {.verb = Verb::answer,
                              .flag = static_cast<std::uint8_t>(outcome),
                              .id = request.key.second,
                              .offset = request.next,
                              .value = holder});
}

void LockTable::remove(Request& request, bool unfinished) {
  for (std::uint64_t number = request.first; number < std::min(request.next + 1, request.end);
       ++number) {
    const auto line = lines_.find(number);
    if (line == lines_.end()) continue;
    const bool held = std::erase(line->second.holders, &request) != 0;
    if (held && unfinished && request.taken_over.contains(number))
      line->second.dead_holders |= request.taken_over.at(number);
    if (number == request.next) std::erase(line->second.waiters, &request);
    changed_.push_back(number);
  }
  requests_.erase(Key(request.key));
}

void LockTable::unlock(Member member, std::uint64_t id, bool unfinished) {
  if (const auto found = requests_.find({member, id}); found != requests_.end())
    remove(found->second, unfinished);
}

void LockTable::unlock_words(Member member, const Message& request) {
  for (std::uint64_t i = 0; i < request.count; ++i)
    word(request.offset + i).release(member, is_shared(static_cast<LockKind>(request.flag)));
  wake(request.offset, request.count);
}

void LockTable::drop_waits_of(Member member) {
  for (auto entry = requests_.lower_bound({member, 0});
       entry != requests_.end() && entry->first.first == member;) {
    if (Request& request = (entry++)->second; request.next != request.end) remove(request);
  }
}

void LockTable::drop_all_of(Member member) {
  for (auto entry = requests_.lower_bound({member, 0});
       entry != requests_.end() && entry->first.first == member;)
    remove((entry++)->second);
}

void LockTable::set_lost(std::uint64_t lost, std::uint64_t expelled) {
  lost_ = lost | expelled;
  expelled_ = expelled;
  wake(0, layout_.lines());
}

void LockTable::wake(std::uint64_t first, std::uint64_t count) {
  changed_.insert(changed_.end(), contended_.lower_bound(first),
                  contended_.lower_bound(first + count));
}

void LockTable::settle() {
  while (!changed_.empty()) {
    const std::uint64_t number = changed_.back();
    changed_.pop_back();
    const auto found = lines_.find(number);
    if (found == lines_.end()) continue;
    if (!found->second.waiters.empty()) {
      advance(*found->second.waiters.front(), true);
      continue;
    }
    contended_.erase(number);
    if (!found->second.holders.empty() || found->second.dead_holders != 0) continue;
    lines_.erase(found);
    word(number).leave_table();
  }
}

}  // namespace farpoint::global::detail
