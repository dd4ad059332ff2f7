#include "global/schedule.hpp"

#include "base/format.hpp"

namespace farpoint::global::detail {

using namespace std::chrono_literals;
using farpoint::detail::bytes_of;
using farpoint::detail::bytes_of_text;
using farpoint::detail::text_of;

Schedule::Process::Process(Schedule& its_schedule, Member its_number)
    : schedule(its_schedule),
      number(its_number),
      epoch(1h + schedule.pick(100'000) * 1s),
      drift(static_cast<int>(schedule.pick(9)) - 4),
      protocol(std::make_shared<Protocol>(
          loop, *this,
          Protocol::Settings{number, {"1", "2", "3"}, segment(), layout, 5000, timeout})) {}

Duration Schedule::Process::now() const {
  return epoch + schedule.now_ + schedule.now_ * drift / 10'000;
}

void Schedule::Process::send_request(Member home, Bytes frame) {
  if (Wire& it = schedule.wire(number, home); it.caller_up && !it.broken)
    it.requests.emplace_back(text_of(frame));
}

void Schedule::Process::send_answer(Member caller, Bytes frame) {
  if (Wire& it = schedule.wire(caller, number); it.home_up && !it.broken)
    it.answers.emplace_back(text_of(frame));
}

void Schedule::Process::start_put(Member home, std::shared_ptr<Call> call) {
  if (Wire& it = schedule.wire(number, home); !it.broken) it.puts.push_back(std::move(call));
}

void Schedule::Process::cut_link_to(Member home, const Error& /*why*/) {
  schedule.wire(number, home).broken = true;
}

void Schedule::Process::cut_link_from(Member caller) {
  schedule.wire(caller, number).broken = true;
}

Schedule::Schedule(unsigned seed, Fault fault, Events& events)
    : random_(seed), fault_(fault), events_(events) {
  for (Member member = 1; member <= members; ++member) {
    Process& it = processes_.emplace_back(*this, member);
    for (Member home = 1; home <= members; ++home) it.protocol->edit_session(home).link_up();
  }
  advance({});
}

void Schedule::expect(bool holds, const char* promise) {
  if (!holds && broken_.empty()) broken_ = fmt::format("not kept at step {}: {}", step_, promise);
}

std::string Schedule::run() {
  for (; step_ < 400 && broken_.empty(); ++step_) {
    step();
    check();
  }
  finish();
  return broken_;
}

void Schedule::step() {
  const Member a = 1 + pick(members);
  const Member b = 1 + pick(members);
  const unsigned choice = pick(100);
  if (choice < 2) return fault(a, b);
  if (choice < 6) return advance(pick(8) == 0 ? pick(400) * 1ms : pick(20) * 1ms);
  if (!runs(a)) {
    process(a).paused &= pick(30) != 0;
    return;
  }
  if (choice < 32) {
    deliver_request(b, a);
  } else if (choice < 58) {
    deliver_answer(a, b);
  } else if (choice < 64) {
    mend(a, b);
  } else if (choice < 82 && a != b) {
    Access& access = post(
        a, b, {.verb = Verb::fetch, .flag = 1, .offset = pick(blocks) * block_size, .count = 8});
    access.call->into = reinterpret_cast<std::byte*>(&access.fetched);
  } else if (choice < 91) {
    write(a, b);
  } else if (choice < 94) {
    use_heap(a, b);
  } else {
    use_locks(a, 1);
  }
  if (pick(4) != 0) process(a).loop.run();
}

void Schedule::fault(Member a, Member b) {
  const unsigned choice = pick(12);
  if (choice < 5) {
    process(a).paused = true;
  } else if (choice < 9 && a != b) {
    wire(a, b).broken = true;
  } else if (choice == 9 && a != 1) {
    process(a).died = process(a).died.value_or(now_);
    for (Member other = 1; other <= members; ++other)
      wire(a, other).broken = wire(other, a).broken = true;
  } else if (choice == 10 && a != 1 && runs(1)) {
    // The probes may be wrong about a member that is only cut off.
    process(1).protocol->edit_home().member_lost(a, process(a).died.has_value());
  }
}

Schedule::Access& Schedule::post(Member caller, Member home, const Message& request) {
  Access& access = accesses_.emplace_back(Access{caller, home, std::make_shared<Call>(), step_});
  access.call->request = request;
  access.call->patience = 300ms;
  const std::uint64_t value = accesses_.size();
  if (request.verb == Verb::atomic) access.call->request.value = value;
  if (request.verb == Verb::write || request.verb == Verb::begin_put)
    access.call->data.assign(bytes_of(value).begin(), bytes_of(value).end());
  process(caller).protocol->submit(home, access.call);
  return access;
}

void Schedule::write(Member caller, Member home) {
  const std::uint64_t block = pick(blocks);
  Message request{.verb = Verb::write, .offset = block * block_size, .count = 8};
  Process& own = process(caller);
  const auto pending = [&](const Access& each) {
    return each.caller == caller && each.home == home && !each.call->done();
  };
  const auto store = [&] { own.memory[request.offset / 8] = accesses_.size() + 1; };
  if (caller == home && std::ranges::none_of(accesses_, pending) &&
      (own.memory[layout.state() / 8] & member_bit(caller)) == 0 &&
      BlockWord(own.segment(), layout, block).write_if_uncached(store)) {
    const Access& access =
        accesses_.emplace_back(Access{caller, home, std::make_shared<Call>(), step_});
    access.call->request = request;
    own.loop.finish(*access.call);
    return;
  }
  const unsigned choice = pick(6);
  if (choice == 0 && caller != home) request.verb = Verb::begin_put;
  if (choice == 1) {
    request.verb = Verb::atomic;
    request.flag = static_cast<std::uint8_t>(AtomicOp::swap);
  }
  post(caller, home, request);
}

void Schedule::use_locks(Member caller, Member home) {
  const auto own = std::ranges::find_if(accesses_, [&](const Access& each) {
    return each.caller == caller && each.call->request.verb == Verb::lock && each.call->done() &&
           each.call->request.count != 0;
  });
  if (own != accesses_.end()) return unlock(*own);
  const std::uint64_t first = pick(lines);
  post(caller, home,
       {.verb = Verb::lock,
        .flag = static_cast<std::uint8_t>(pick(4)),
        .offset = first,
        .count = 1 + pick(lines - first),
        .value = expelled_});
}

/// Does what a handle does once its request for a lock has ended, whatever the outcome.
void Schedule::unlock(Access& lock) {
  const Message answer = lock.call->answer;
  lock.holds_lock = false;
  lock.call->request.count = 0;
  post(lock.caller, lock.home, {.verb = Verb::unlock, .value = lock.call->request.id});
  if (static_cast<LockOutcome>(answer.flag) != LockOutcome::holder_lost ||
      answer.value == lock.caller)
    return;
  for (Member home = 1; home <= members; ++home) {
    if (home != answer.value) post(lock.caller, home, {.verb = Verb::expel, .value = answer.value});
  }
  expelled_ |= member_bit(static_cast<Member>(answer.value));
}

void Schedule::use_heap(Member caller, Member home) {
  const auto own = std::ranges::find_if(
      accesses_, [&](const Access& each) { return each.caller == caller && each.holds_block; });
  if (own != accesses_.end()) return free(*own);
  post(caller, home, heap_request(HeapOp::allocate, pick(lines), 1 + pick(2)));
}

void Schedule::free(Access& allocation) {
  allocation.holds_block = false;
  post(allocation.caller, allocation.home,
       heap_request(HeapOp::free, allocation.call->request.offset));
}

/// What was on a wire when it broke may still arrive, until the home notices.
bool Schedule::deliver_request(Member caller, Member home) {
  Wire& it = wire(caller, home);
  if (!it.home_up || (it.requests.empty() && it.puts.empty())) return false;
  if (it.requests.empty() || (!it.puts.empty() && pick(2) == 0)) {
    const std::shared_ptr<Call> put = it.puts.front();
    it.puts.pop_front();
    std::ranges::copy(put->data, process(home).segment() + put->request.offset);
    it.landed.push_back(put);
  } else {
    const std::string frame = std::move(it.requests.front());
    it.requests.pop_front();
    process(home).protocol->edit_home().receive(caller, bytes_of_text(frame));
  }
  return true;
}

bool Schedule::deliver_answer(Member caller, Member home) {
  Wire& it = wire(caller, home);
  if (!it.caller_up || (it.answers.empty() && it.landed.empty())) return false;
  Session& session = process(caller).protocol->edit_session(home);
  if (it.answers.empty() || (!it.landed.empty() && pick(2) == 0)) {
    session.put_ended(*it.landed.front(), std::nullopt);
    it.landed.pop_front();
    return true;
  }
  std::string frame = std::move(it.answers.front());
  it.answers.pop_front();
  if (fault_ == Fault::dropped_invalidation) {
    // It is acknowledged, but drops a block that is never used.
    for_each_message(bytes_of_text(frame), [&](Message message, Bytes data) {
      if (message.verb != Verb::invalidate) return;
      message.offset = 7 * block_size;
      std::ranges::copy(bytes_of(message), const_cast<std::byte*>(data.data()) - sizeof message);
    });
  }
  session.receive(bytes_of_text(frame));
  return true;
}

/// Member `a` takes a step towards a new link with `b`, in either direction.
bool Schedule::mend(Member a, Member b) {
  if (a == b) return false;
  Protocol& own = *process(a).protocol;
  if (Wire& in = wire(b, a); in.broken && in.home_up && pick(2) == 0) {
    in.home_up = false;
    own.edit_home().session_ended(b);
    return true;
  }
  Wire& out = wire(a, b);
  if (!out.broken) return false;
  if (std::exchange(out.caller_up, false)) {
    own.edit_session(b).link_down();
    return true;
  }
  if (own.session(b).has_ended() || process(b).paused) return false;
  if (process(b).died) {
    own.edit_session(b).fail(Error(errc::peer_lost, "it has died"), true);
    own.edit_home().member_lost(b, true);
    return true;
  }
  process(b).protocol->edit_home().session_ended(a);
  out = {};
  own.edit_session(b).link_up();
  ++events_["a link is mended"];
  return true;
}

void Schedule::advance(Duration time) {
  now_ += time;
  for (Process& each : processes_) each.loop.set_now(Deadline(1h + now_));
}

void Schedule::finish() {
  for (Process& each : processes_) each.paused = false;
  for (int round = 0; round < 40 && broken_.empty(); ++round) {
    bool moved = false;
    for (Member a = 1; a <= members; ++a) {
      if (!runs(a)) continue;
      for (std::size_t i = 0; i < accesses_.size();
           ++i) {  // NOLINT(modernize-loop-convert): it grows
        Access& access = accesses_[i];
        if (access.caller == a && access.call->request.verb == Verb::lock &&
            access.ended_at != INT_MAX && access.call->request.count != 0)
          unlock(access);
        if (access.caller == a && access.holds_block) free(access);
      }
      for (Member b = 1; b <= members; ++b) {
        while (deliver_request(b, a) || deliver_answer(a, b) || mend(a, b) ||
               process(a).loop.run()) {
          moved = true;
          ++step_;
          check();
        }
      }
    }
    if (!moved || round % 4 == 3) advance(250ms);
  }
  for (const Access& access : accesses_)
    expect(access.call->done() || !runs(access.caller), "every call ends");
  const bool all_alive = expelled_ == 0 && runs(2) && runs(3);
  for (std::uint64_t line = 0; all_alive && line < lines; ++line)
    expect(process(1).memory[layout.lock(line) / 8] == 0, "no lock stays held by nobody");
  for (const Process& home : processes_)
    expect(!all_alive || home.memory[layout.used(0) / 8] == 0, "no block is leaked");
}

}  // namespace farpoint::global::detail
