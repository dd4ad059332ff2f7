#pragma once

#include <list>

#include "global/block_word.hpp"
#include "global/lock_table.hpp"
#include "global/network.hpp"

namespace farpoint::global::detail {

/// Serves one member's heap to its callers. A write takes effect only once every other cached copy
/// of its blocks has been dropped, or the lease on it has run out. So the heap always has the
/// current bytes, and so has every copy that may be read. Guarded by the node's lock.
class Home {
 public:
  Home(Network& network, std::byte* segment, const Layout& layout, Member members);

  void receive(Member from, Bytes frame);
  /// Nothing more can arrive from the session's link.
  void session_ended(Member member);
  /// `certain` says that the member can read no cached block any more, as when its process is gone.
  void member_lost(Member member, bool certain);
  void member_back(Member member);
  void member_left(Member member);
  void expel(Member member);
  void mapping_ended(Member member);
  std::uint64_t expelled() const { return expelled_; }
  /// Tells every caller that this member leaves.
  void leave();

  /// Lets the writes and locks go on that need wait no longer.
  void settle();
  /// Has `settle` look at everything, since time has passed.
  void time_passed();
  /// When that must be called next, by `Network::now`.
  Duration next_deadline() const { return next_deadline_; }

  Outgoing& outgoing(Member member) { return caller(member).outgoing; }

 private:
  struct Caller {
    Outgoing outgoing;
    bool in_session = false;
    Duration lease_end{};
    std::uint64_t invalidations = 0;  // How many it has been sent, or would have been.
    std::uint64_t invalidated = 0;    // Up to this one, it has dropped their blocks.
    unsigned mappings = 0;            // Those that it had when it was expelled, and has still.
    std::uint64_t last_unlock_words = 0;
    std::map<std::uint64_t, Message> heap_answers;  // By id, for the requests that may come again.
  };

  /// A copy that a write waits to be dropped.
  struct Copy {
    Member sharer;
    std::uint64_t invalidation;
    Duration lease_end;
  };

  /// A write, atomic or put that waits for copies, or behind another on the same blocks.
  struct Write {
    enum class Stage { waiting, abandoned, putting, overdue, done };

    std::uint64_t first_block() const { return request.offset / block_size; }
    std::uint64_t end_block() const {
      return (request.offset + request.count - 1) / block_size + 1;
    }

    Member from;
    Message request;
    std::vector<std::byte> data;
    std::vector<Copy> copies{};
    Stage stage = Stage::waiting;
  };

  Caller& caller(Member member) { return callers_[member - 1]; }
  BlockWord block_word(std::uint64_t block) const { return {segment_, layout_, block}; }
  bool well_formed(const Message& request, Bytes data) const;
  void serve(Member from, const Message& request, Bytes data);
  void begin_session(Member from);
  void fetch(Member from, const Message& request);
  void write(Member from, const Message& request, Bytes data);
  /// Returns false if the caller's time for it has run out.
  bool perform(Member from, const Message& request, Bytes data);
  void change_heap(Member from, const Message& request);
  void end_put(Member from, std::uint64_t id);
  void abandon_writes_of(Member member, bool puts_too);
  void settle_writes();
  void step(Write& write, bool behind_another);
  std::byte* tell(Member member, Message message, std::size_t size = 0);

  Network& network_;
  std::byte* const segment_;
  const Layout layout_;
  std::vector<Caller> callers_;
  LockTable locks_;
  std::list<Write> writes_;  // In the order of their arrival.
  bool writes_changed_ = false;
  // These wait until the expelled member's puts and mappings have ended.
  std::vector<std::pair<Member, Message>> expulsions_;
  std::uint64_t lost_ = 0;
  std::uint64_t gone_ = 0;  // Those of the lost that cannot come back.
  std::uint64_t expelled_ = 0;
  Duration now_{};
  Duration next_deadline_ = Duration::max();
};

}  // namespace farpoint::global::detail
