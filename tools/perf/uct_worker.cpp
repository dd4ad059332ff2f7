#include "perf/uct_worker.hpp"

#include <algorithm>
#include <thread>

#include "base/format.hpp"
#include "base/text.hpp"
#include "perf/uct_checks.hpp"

namespace farpoint::tools::perf {
namespace {

using uct::Posted;

// A NIC's completions must be collected even if no post has to wait. This is ucx_perftest's rate.
constexpr unsigned posts_per_progress = 16;
// A check of the peer makes system calls, which should not delay what is being timed.
constexpr unsigned spins_per_check = 2048;
constexpr std::uint64_t long_transfer = std::uint64_t{64} << 10U;

const uct::Interface& checked(const Spec& spec, const Participant& self,
                              const uct::Interface& interface) {
  require_support(spec, self, interface);
  return interface;
}

}  // namespace

/// Ends a wait if the peer has died, or if nothing has happened for the timeout.
class UctWorker::Watchdog {
 public:
  [[gnu::cold]] void check(const UctWorker& worker, unsigned events) {
    const Participant& self = worker.self_;
    self.check();
    // Only a long transfer may outlast the timeout. On ud, resending to a stopped peer is an event.
    const bool moves = events != 0 && worker.spec_.size > long_transfer;
    if (moves || deadline_ == Deadline()) deadline_ = deadline_after(*self.options.timeout);
    if (Clock::now() >= deadline_) {
      throw make_error(errc::timed_out, "the peer has been silent for {}, and may be stopped",
                       format_duration(*self.options.timeout));
    }
    if (events == 0) std::this_thread::yield();  // The peer may need this very CPU.
  }

 private:
  Deadline deadline_;
};

UctWorker::UctWorker(const Spec& spec, const Participant& self,
                     const uct::InterfaceOptions& options)
    : spec_(spec),
      self_(self),
      interface_(options),
      buffers_(spec, self.role, checked(spec, self, interface_)),
      endpoint_(interface_) {
  if (spec.test->is_message()) interface_.receive_with(*this);
}

void UctWorker::keep(std::span<const std::byte> message) {
  if (message.size() == spec_.size) std::ranges::copy(message, buffers_.remote().begin());
}

template <class Done>
[[gnu::always_inline]] inline void UctWorker::wait_until(Done done, Progress progress) {
  Watchdog watchdog;
  for (unsigned spins = 1, events = 0; !done(); ++spins) {
    if (progress == Progress::on) events |= interface_.progress();
    if (spins % spins_per_check == 0) watchdog.check(*this, std::exchange(events, 0));
  }
}

void UctWorker::await_control(Progress progress) {
  unsigned spins = 0;
  wait_until([&] { return spins++ % (spins_per_check / 2) == 0 && self_.control->ready(); },
             progress);
}

void UctWorker::flush() {
  wait_until([this] { return interface_.try_flush() && completion_.outstanding() == 0; });
  if (completion_.status() != Posted::done) endpoint_.fail(completion_.status());
}

template <class Post>
[[gnu::always_inline]] inline void UctWorker::post(Post operation) {
  Posted posted = operation();
  if (posted == Posted::no_resource) {
    interface_.progress();
    wait_until([&] { return (posted = operation()) != Posted::no_resource; });
  }
  if (posted == Posted::done) {
    if (posts_++ % posts_per_progress == 0) interface_.progress();
    return;
  }
  if (posted != Posted::in_progress) endpoint_.fail(posted);
  // A ping-pong test posts without a Completion, since the answer shows that the buffer is free.
  if (spec_.test->shape == Test::Shape::flow) completion_.add();
  interface_.progress();
}

/// Waits until fewer than `-O` operations are outstanding, and then posts one.
template <class Post>
[[gnu::always_inline]] inline void UctWorker::post_in_window(Post operation) {
  wait_until([this] { return completion_.outstanding() < spec_.window; });
  post(operation);
}

/// `operation(n)` posts the nth ping or pong, and `arrived(n)` tells whether the peer's is here.
template <class Post, class Arrived>
void UctWorker::ping_pong(std::uint64_t iterations, Sampler* sampler, Post operation,
                          Arrived arrived) {
  const Progress progress = spec_.one_sided ? Progress::off : Progress::on;
  for (std::uint64_t n = 1; n <= iterations; ++n) {
    if (sampler == nullptr) wait_until([&] { return arrived(n); }, progress);
    post([&] { return operation(n); });
    if (sampler == nullptr) continue;
    // Read the clock while the message is in flight, where it costs nothing.
    if (n != 1) sampler->tick();
    wait_until([&] { return arrived(n); }, progress);
  }
  if (sampler != nullptr) sampler->tick();
}

template <class Post>
void UctWorker::one_way(std::uint64_t iterations, Sampler* sampler, Post operation) {
  if (sampler == nullptr) return;
  for (std::uint64_t left = iterations; left != 0; --left) {
    post_in_window(operation);
    sampler->tick();
  }
}

/// At most `-W` messages are unacknowledged. As in ucx_perftest, the receiver acknowledges just
/// over half a window at a time, with a message like those that it gets.
template <class Post>
void UctWorker::message_flow(std::uint64_t iterations, Sampler* sampler, Post send) {
  const std::uint64_t window = std::min(spec_.flow_window, iterations);
  // In one process, each message is its own acknowledgement.
  const std::uint64_t step = self_.role == Role::both ? 1 : window / 2 + 1;
  if (sampler == nullptr) {
    for (std::uint64_t acknowledged = 0; acknowledged != iterations;) {
      acknowledged = std::min(acknowledged + step, iterations);
      wait_until([&] { return arrived_ >= acknowledged; });
      post_in_window(send);
    }
    return;
  }
  for (std::uint64_t sent = 0; sent != iterations; ++sent) {
    wait_until([&] { return sent < arrived_ * step + window; });
    post_in_window(send);
    sampler->tick();
  }
  wait_until([&] { return arrived_ * step >= iterations; });
}

void UctWorker::run_messages(std::uint64_t iterations, Sampler* sampler) {
  const bool flows = spec_.test->shape == Test::Shape::flow;
  last_message_ = iterations;
  const auto loop = [&](auto send) {
    if (flows) return message_flow(iterations, sampler, send);
    ping_pong(
        iterations, sampler, [send](std::uint64_t) { return send(); },
        [this](std::uint64_t n) { return arrived_ >= n; });
  };
  const std::span<const std::byte> message = buffers_.local();
  switch (spec_.layout) {
    case Spec::Layout::short_message:
      return loop([this, message] { return endpoint_.send_short(message); });
    case Spec::Layout::short_iov:
      return loop([this] { return endpoint_.send_short(buffers_.pieces()); });
    case Spec::Layout::bcopy:
      return loop([this, message] { return endpoint_.send_buffered(message); });
    case Spec::Layout::zcopy:
      return loop([this, header = message.first(spec_.header_size),
                   completion = flows ? &completion_ : nullptr] {
        return endpoint_.send_zero_copy(header, buffers_.pieces(), completion);
      });
  }
}

void UctWorker::run_puts(std::uint64_t iterations, Sampler* sampler) {
  const bool flows = spec_.test->shape == Test::Shape::flow;
  const auto loop = [&](auto put) {
    if (flows) return one_way(iterations, sampler, put);
    // The last byte counts the iterations, and so shows the peer that a put has arrived.
    ping_pong(
        iterations, sampler,
        [put, mark = &buffers_.last_local_byte()](std::uint64_t n) {
          *mark = static_cast<std::byte>(n);
          return put();
        },
        [mark = std::atomic_ref(buffers_.remote().back())](std::uint64_t n) {
          return mark.load(std::memory_order_acquire) == static_cast<std::byte>(n);
        });
  };
  const std::span<const std::byte> from = buffers_.local();
  if (spec_.layout == Spec::Layout::zcopy) {
    loop([this, completion = flows ? &completion_ : nullptr] {
      return endpoint_.put_zero_copy(buffers_.pieces(), completion);
    });
  } else if (spec_.layout == Spec::Layout::bcopy) {
    loop([this, from] { return endpoint_.put_buffered(from); });
  } else {
    loop([this, from] { return endpoint_.put_short(from); });
  }
}

void UctWorker::run_gets(std::uint64_t iterations, Sampler* sampler) {
  const auto loop = [&](auto get) { one_way(iterations, sampler, get); };
  const std::span<std::byte> into = buffers_.local();
  if (spec_.layout == Spec::Layout::zcopy) {
    loop([this] { return endpoint_.get_zero_copy(buffers_.pieces(), completion_); });
  } else if (spec_.layout == Spec::Layout::bcopy) {
    loop([this, into] { return endpoint_.get_buffered(into, completion_); });
  } else {
    loop([this, into] { return endpoint_.get_short(into); });
  }
}

template <class Word>
void UctWorker::run_atomics(std::uint64_t iterations, Sampler* sampler, Word& fetched) {
  const auto loop = [&](auto atomic) { one_way(iterations, sampler, atomic); };
  const auto operand = static_cast<Word>(buffers_.operand());
  const Test::Verb verb = spec_.test->verb;
  if (spec_.test->shape == Test::Shape::ping_pong) {
    ping_pong(
        iterations, sampler, [this](std::uint64_t) { return endpoint_.add(Word{1}); },
        [sum =
             std::atomic_ref(*reinterpret_cast<Word*>(buffers_.remote().data()))](std::uint64_t n) {
          return sum.load(std::memory_order_acquire) == static_cast<Word>(n);
        });
  } else if (verb == Test::Verb::add) {
    loop([this] { return endpoint_.add(Word{1}); });
  } else if (verb == Test::Verb::fetch_add) {
    loop([this, &fetched] { return endpoint_.fetch_add(Word{1}, fetched, completion_); });
  } else if (verb == Test::Verb::swap) {
    loop([this, operand, &fetched] { return endpoint_.swap(operand, fetched, completion_); });
  } else {
    // Every comparison succeeds, as in ucx_perftest: the first finds zero, and the rest the
    // operand.
    const auto expecting = [&](Word expected) {
      return [this, expected, operand, &fetched] {
        return endpoint_.compare_swap(expected, operand, fetched, completion_);
      };
    };
    one_way(1, sampler, expecting(0));
    one_way(iterations - 1, sampler, expecting(operand));
  }
}

void UctWorker::prepare(std::uint32_t seed) {
  buffers_.prepare(seed);
  arrived_ = 0;
  fetched32_ = UINT32_MAX;
  fetched64_ = UINT64_MAX;
}

void UctWorker::run(std::uint64_t iterations, Sampler* sampler) {
  const Test& test = *spec_.test;
  if (test.is_message()) {
    run_messages(iterations, sampler);
  } else if (test.is_atomic()) {
    spec_.size == 4 ? run_atomics(iterations, sampler, fetched32_)
                    : run_atomics(iterations, sampler, fetched64_);
  } else {
    test.verb == Test::Verb::put ? run_puts(iterations, sampler) : run_gets(iterations, sampler);
  }
  flush();
}

void UctWorker::verify(std::uint64_t iterations) const {
  buffers_.verify(iterations, spec_.size == 4 ? fetched32_ : fetched64_);
}

}  // namespace farpoint::tools::perf
