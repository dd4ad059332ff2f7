#include "global/session.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::global::detail {
namespace {

/// The least time that passes on another host's clock while this much does here.
Duration at_least(Duration time) { return time - time / 1000; }

bool changes_memory(Verb verb) {
  return verb == Verb::write || verb == Verb::atomic || verb == Verb::begin_put;
}

/// A lock must be released at last, and the fate of a block learnt, even if nobody waits for that.
bool outlives_its_wait(Verb verb) {
  return verb == Verb::unlock || verb == Verb::unlock_words || verb == Verb::heap;
}

}  // namespace

void Session::submit(std::shared_ptr<Call> call) {
  Call& it = *call;
  // A new link must not repeat a request for a lock after its withdrawal has been answered.
  if (it.request.verb == Verb::unlock) {
    if (const auto lock = calls_.find(it.request.value); lock != calls_.end())
      finish(lock, Error(errc::cancelled, "the request for a lock was withdrawn"));
  }
  it.request.id = ++last_id_;
  const auto entry = calls_.emplace_hint(calls_.end(), it.request.id, std::move(call));
  if (failure_) return give_up(entry, *failure_);
  const Duration now = context_.network.now();
  it.sent_at = now;
  set_deadline(it, now + context_.timeout);
  if (it.request.verb == Verb::lock) it.patience += now;
  if (state_ == State::up) transmit(it);
}

void Session::set_deadline(Call& call, Duration deadline) {
  call.deadline = deadline;
  next_deadline_ = std::min(next_deadline_, deadline);
}

void Session::tell(const Message& message) {
  if (state_ != State::up) return;
  outgoing_.add(message);
  urgent_ |= message.verb != Verb::evicted;
}

Duration Session::deadline_at_home(const Call& call) const {
  return call.done() ? Duration() : home_time_ + at_least(call.deadline - heard_at_);
}

void Session::transmit(Call& call) {
  Message& request = call.request;
  call.sent = urgent_ = true;
  if (changes_memory(request.verb)) {
    request.time = deadline_at_home(call);
    // The home counts on this, and sends the writer no invalidation.
    drop_blocks(request.offset, request.count, nullptr);
    keep_fetches_out(request.offset, request.offset + request.count);
  } else if (request.verb == Verb::fetch && request.flag != 0) {
    call.may_cache = true;
    fetches_.emplace(request.offset, &call);
  } else if (request.verb == Verb::heap) {
    request.time = deadline_at_home(call);
    request.expected = std::ranges::find(calls_, Verb::heap, [](const auto& entry) {
                         return entry.second->request.verb;
                       })->first;
  }
  const std::size_t size = request.verb == Verb::write ? call.data.size() : 0;
  std::copy_n(call.data.data(), size, outgoing_.add(request, size));
}

std::optional<bool> Session::drop_blocks(std::uint64_t offset, std::uint64_t size,
                                         std::uint64_t* dropped) {
  std::optional<bool> of_use;
  for (std::uint64_t at = offset / block_size * block_size; at < offset + size; at += block_size) {
    const std::optional<bool> used = context_.cache.drop({home_, at});
    if (!used) continue;
    of_use = of_use.value_or(false) || *used;
    if (dropped != nullptr) ++*dropped;
  }
  return of_use;
}

/// The home is about to forget that this member has these blocks. It may have granted a fetch of
/// one already, whose answer must then not be cached.
void Session::keep_fetches_out(std::uint64_t offset, std::uint64_t end) {
  const auto last = fetches_.lower_bound((end + block_size - 1) / block_size * block_size);
  for (auto fetch = fetches_.lower_bound(offset / block_size * block_size); fetch != last;
       fetch = fetches_.erase(fetch))
    fetch->second->may_cache = false;
}

void Session::forget_fetch(const Call& call) {
  if (!call.may_cache) return;
  auto fetch = fetches_.lower_bound(call.request.offset);
  while (fetch->second != &call) ++fetch;
  fetches_.erase(fetch);
}

void Session::receive(Bytes frame) {
  const Duration now = context_.network.now();
  for_each_message(frame, [&](const Message& message, Bytes data) {
    if (state_ == State::down) return;
    const Duration known = home_time_ + at_least(now - heard_at_);
    home_time_ = state_ == State::up ? std::max(known, message.time) : message.time;
    heard_at_ = now;
    if (message.verb == Verb::answer) {
      answered(message, data);
    } else if (message.verb == Verb::invalidate) {
      invalidate(message);
    } else if (message.verb == Verb::welcome) {
      welcomed();
    } else if (message.verb == Verb::leave) {
      context_.left |= member_bit(home_);
      fail(make_error(errc::peer_lost, "{} has left", name_), true);
    } else if (message.verb == Verb::expelled) {
      context_.expelled = true;
    }
  });
}

void Session::invalidate(const Message& message) {
  const std::optional<bool> of_use =
      drop_blocks(message.offset, std::min(message.count, limits::bytes), &context_.invalidations);
  // A count of 1 says nothing of the block's use.
  tell({.verb = Verb::invalidated,
        .flag = of_use.value_or(false),
        .id = message.id,
        .offset = message.offset,
        .count = of_use ? message.count : 1});
}

void Session::answered(const Message& answer, Bytes data) {
  const auto entry = calls_.find(answer.id);
  if (entry == calls_.end()) {
    // It may be the permission for a put that has been given up.
    if (answer.id != 0) tell({.verb = Verb::end_put, .value = answer.id});
    return;
  }
  Call& call = *entry->second;
  const Verb verb = call.request.verb;
  if (answer.code != 0) {
    const auto code = static_cast<errc>(answer.code);
    return finish(entry, make_error(code, "{} has refused an access: {}", name_,
                                    code == errc::timed_out ? "it could not be done in time"
                                                            : make_error_code(code).message()));
  }
  if (verb == Verb::begin_put) return context_.network.start_put(home_, entry->second);
  if (verb == Verb::lock && static_cast<LockOutcome>(answer.flag) == LockOutcome::queued) {
    call.queued = true;
    return set_deadline(call, call.patience);
  }
  if (verb == Verb::fetch) {
    if (data.size() != (answer.flag != 0 ? block_size : call.request.count))
      return finish(entry,
                    make_error(errc::incompatible_peer, "{} sent a malformed answer", name_));
    fetched(call, answer, data);
  }
  if (!call.done()) {
    call.answer = answer;
  } else if (verb == Verb::heap && static_cast<HeapOp>(call.request.flag) == HeapOp::allocate &&
             answer.value != 0) {
    // The caller has been told that it got no block.
    auto undo = std::make_shared<Call>();
    undo->request = heap_request(HeapOp::free, call.request.offset);
    submit(std::move(undo));
  }
  finish(entry);
}

void Session::fetched(Call& call, const Message& answer, Bytes data) {
  const std::uint64_t inside = call.request.offset % block_size;
  std::copy_n(&data[answer.flag != 0 ? inside : 0], call.request.count, call.into);
  if (answer.flag == 0 || !call.may_cache) return;
  // The home's lease began later than the call, and is a little longer.
  lease_end_.store(std::max(lease_end(), call.sent_at + at_least(at_least(lease_time))),
                   std::memory_order_release);
  if (const Address evicted = context_.cache.fill({home_, call.request.offset - inside}, data))
    context_.evicted(evicted);
}

void Session::block_evicted(std::uint64_t offset) {
  keep_fetches_out(offset, offset + block_size);
  tell({.verb = Verb::evicted, .offset = offset, .count = block_size});
}

void Session::pass_on_expulsions(std::uint64_t members) {
  for_each_member(members, [&](Member member) { tell({.verb = Verb::expel, .value = member}); });
}

void Session::put_ended(Call& call, const std::optional<Error>& error) {
  tell({.verb = Verb::end_put, .value = call.request.id});
  if (const auto entry = calls_.find(call.request.id); entry != calls_.end()) finish(entry, error);
}

void Session::link_up() {
  if (final_) return;
  link_down();
  failure_.reset();
  state_ = State::greeting;
  outgoing_.add({.verb = Verb::hello});
  urgent_ = true;
}

void Session::welcomed() {
  state_ = State::up;
  pass_on_expulsions(context_.others_expelled);
  const Duration now = context_.network.now();
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto entry = next++;
    Call& call = *entry->second;
    // The old link has ended at the home, so it has taken effect by now or never will.
    if (call.sent && changes_memory(call.request.verb)) {
      finish(entry, make_error(errc::unreachable,
                               "the link to {} broke during a write, which may or may not have "
                               "taken effect",
                               name_));
    } else {
      call.sent_at = now;
      transmit(call);
    }
  }
  next_deadline_ = std::min(next_deadline_, now + ping_interval());
}

void Session::link_down() {
  if (std::exchange(state_, State::down) == State::down) return;
  lease_end_ = Duration();
  context_.cache.drop_all_of(home_);
  keep_fetches_out(0, limits::bytes);
  outgoing_ = {};
  for (const auto& [id, call] : calls_) {
    if (std::exchange(call->queued, false))
      set_deadline(*call, context_.network.now() + context_.timeout);
  }
}

void Session::fail(const Error& error, bool final) {
  if (final_) return;
  link_down();
  failure_ = error;
  final_ = final;
  for (const auto& [id, call] : Calls(calls_)) give_up(calls_.find(id), error);
}

void Session::give_up(Calls::iterator entry, const Error& error) {
  const std::shared_ptr<Call> call = entry->second;
  if (outlives_its_wait(call->request.verb) && !final_) {
    call->deadline = Duration::max();
    if (!call->done()) context_.loop.fail(*call, error);
    return;
  }
  finish(entry, error);
}

void Session::finish(Calls::iterator entry, std::optional<Error> error) {
  const std::shared_ptr<Call> call = std::move(calls_.extract(entry).mapped());
  forget_fetch(*call);
  if (call->done()) return;
  call->error = std::move(error);
  context_.loop.finish(*call);
}

/// What this member knows of the home's clock gets vaguer by a thousandth of the time that passes.
Duration Session::ping_interval() const {
  return std::max<Duration>(50 * context_.timeout, std::chrono::seconds(1));
}

void Session::time_passed() {
  const Duration now = context_.network.now();
  next_deadline_ = state_ == State::up ? now + ping_interval() : Duration::max();
  if (now - heard_at_ >= ping_interval()) tell({.verb = Verb::ping});
  bool silent = false;
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto entry = next++;
    const Call& call = *entry->second;
    if (call.deadline > now) {
      next_deadline_ = std::min(next_deadline_, call.deadline);
    } else if (call.queued) {
      entry->second->answer.flag = static_cast<std::uint8_t>(LockOutcome::busy);
      give_up(entry, make_error(errc::timed_out, "a lock at {} was not granted in time", name_));
    } else {
      silent |= state_ != State::down && heard_at_ < call.sent_at;
      give_up(entry, make_error(errc::timed_out,
                                "{} did not answer within {}; it may be stopped or cut off", name_,
                                format_duration(context_.timeout)));
    }
  }
  if (silent) {
    context_.network.cut_link_to(
        home_, Error(errc::timed_out, "it does not answer; it may be stopped or cut off"));
  }
}

}  // namespace farpoint::global::detail
