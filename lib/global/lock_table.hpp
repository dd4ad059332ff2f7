#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <unordered_map>

#include "global/lock_word.hpp"
#include "global/messages.hpp"

namespace farpoint::global::detail {

/// The locks of one home that were asked for by message. Each line has a queue, and a request takes
/// its lines in ascending order. A hold outlives its session, and a wait does not.
class LockTable {
 public:
  using Answer = std::function<void(Member, const Message&)>;

  LockTable(std::byte* segment, const Layout& layout, Answer answer)
      : segment_(segment), layout_(layout), answer_(std::move(answer)) {}

  /// A request that comes again, in a new session, is answered again.
  void lock(Member member, const Message& request);
  /// If the request is `unfinished`, the lines that it took over go back to their dead holders.
  void unlock(Member member, std::uint64_t id, bool unfinished);
  void unlock_words(Member member, const Message& request);
  void drop_waits_of(Member member);
  void drop_all_of(Member member);

  /// The waiters for a hold of a lost member are told. Only an expelled one's is taken over.
  void set_lost(std::uint64_t lost, std::uint64_t expelled);

  bool has_waiters() const { return !contended_.empty(); }
  /// Has `settle` look at the waiters of these lines.
  void wake(std::uint64_t first, std::uint64_t count);
  /// Grants what has become free.
  void settle();

 private:
  using Key = std::pair<Member, std::uint64_t>;

  struct Request {
    Key key;
    LockKind kind;
    std::uint64_t may_take_over;
    std::uint64_t first;
    std::uint64_t next;  // It holds the lines before this one.
    std::uint64_t end;
    std::map<std::uint64_t, std::uint64_t> taken_over{};  // From which members, by line.
  };

  struct Line {
    std::vector<const Request*> holders;
    std::deque<Request*> waiters;
    std::uint64_t dead_holders = 0;  // Those whose holds an unfinished request had taken over.
  };

  LockWord word(std::uint64_t line) const { return {segment_, layout_, line}; }
  bool advance(Request& request, bool first_in_line);
  void take_over(std::uint64_t number, Line& line, std::uint64_t members);
  void tell(const Request& request, LockOutcome outcome, Member holder = 0) const;
  void remove(Request& request, bool unfinished = true);

  std::byte* const segment_;
  const Layout layout_;
  const Answer answer_;
  std::map<Key, Request> requests_;
  std::unordered_map<std::uint64_t, Line> lines_;
  std::set<std::uint64_t> contended_;  // The lines that have waiters.
  std::vector<std::uint64_t> changed_;
  std::uint64_t lost_ = 0;
  std::uint64_t expelled_ = 0;
};

}  // namespace farpoint::global::detail
