#pragma once

#include <map>

#include "global/cache.hpp"
#include "global/network.hpp"
#include "transfer/progress/event_loop.hpp"

namespace farpoint::global::detail {

using farpoint::detail::EventLoop;

/// One member's calls to one home, and its lease on that home's blocks. It outlives links: calls
/// wait while there is none, and those that may safely be repeated are. Guarded by the node's lock.
class Session {
 public:
  struct Context {
    EventLoop& loop;
    Network& network;
    Cache& cache;
    Duration timeout;
    std::function<void(Address)> evicted;
    std::uint64_t invalidations = 0;  // The blocks that homes have taken out of the cache.
    std::uint64_t evictions = 0;
    bool expelled = false;
    std::uint64_t others_expelled = 0;
    std::uint64_t left = 0;  // The homes that have said that they leave.
  };

  /// `name` describes the home in errors.
  Session(Context& context, Member home, std::string name)
      : context_(context), home_(home), name_(std::move(name)) {}

  /// A cached block is current if this was read before it, and the clock after it is still earlier.
  /// It needs no lock.
  Duration lease_end() const { return lease_end_.load(std::memory_order_acquire); }

  /// The call ends with an answer, with the loss of the home, or after the timeout.
  void submit(std::shared_ptr<Call> call);
  /// Sends a message that has no answer, if there is a link.
  void tell(const Message& message);
  void receive(Bytes frame);
  void put_ended(Call& call, const std::optional<Error>& error);

  void block_evicted(std::uint64_t offset);
  /// Has the home expel these members before it serves any later call of this one.
  void pass_on_expulsions(std::uint64_t members);

  void link_up();
  void link_down();
  /// Fails every call, now and until the next `link_up`, or for ever if `final`.
  void fail(const Error& error, bool final);
  bool has_ended() const { return final_; }

  void time_passed();
  Duration next_deadline() const { return next_deadline_; }
  std::uint64_t submitted() const { return last_id_; }
  std::size_t calls() const { return calls_.size(); }
  bool has_full_frame() const { return outgoing_.has_full_frame(); }
  /// Returns what is to be sent. Notices of evictions wait for another message.
  std::vector<std::string> take_frames() {
    if (!std::exchange(urgent_, false) && !has_full_frame()) return {};
    return outgoing_.take();
  }

 private:
  enum class State { down, greeting, up };
  using Calls = std::map<std::uint64_t, std::shared_ptr<Call>>;

  Duration deadline_at_home(const Call& call) const;
  void transmit(Call& call);
  void welcomed();
  void answered(const Message& answer, Bytes data);
  void fetched(Call& call, const Message& answer, Bytes data);
  void invalidate(const Message& message);
  /// Returns nothing if none of the blocks was cached, and else whether one had been of use.
  std::optional<bool> drop_blocks(std::uint64_t offset, std::uint64_t size, std::uint64_t* dropped);
  void keep_fetches_out(std::uint64_t offset, std::uint64_t end);
  void forget_fetch(const Call& call);
  Duration ping_interval() const;
  void set_deadline(Call& call, Duration deadline);
  void give_up(Calls::iterator entry, const Error& error);
  void finish(Calls::iterator entry, std::optional<Error> error = {});

  Context& context_;
  const Member home_;
  const std::string name_;
  State state_ = State::down;
  std::optional<Error> failure_;
  bool final_ = false;
  Outgoing outgoing_;
  bool urgent_ = false;
  Calls calls_;
  std::uint64_t last_id_ = 0;
  std::multimap<std::uint64_t, Call*> fetches_;  // Those that may still be cached, by offset.
  std::atomic<Duration> lease_end_{};
  // The home's clock has certainly reached `home_time_` at this member's `heard_at_`.
  Duration home_time_{};
  Duration heard_at_{};
  Duration next_deadline_ = Duration::max();
};

}  // namespace farpoint::global::detail
