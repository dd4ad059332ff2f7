#pragma once

#include <atomic>
#include <coroutine>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "farpoint/base/error.hpp"
#include "farpoint/base/time.hpp"
#include "farpoint/transfer/types.hpp"

namespace farpoint {
class Queue;

namespace detail {

/// The Report of an operation that ended inside the call, in few enough bytes to cost it nothing.
struct InCall {
  Report report() const {
    return {bytes, blocks, blocks == 0 ? Path::automatic : Path::mapped, {}, time};
  }

  std::uint32_t bytes = 0;
  std::uint32_t blocks = 0;
  Duration time{};
};

/// The state that a Request shares with its operation.
struct FARPOINT_API State {
  enum Phase : std::uint32_t { pending, parked, finished };

  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  virtual ~State() = default;

  bool done() const { return phase.load(std::memory_order_acquire) == finished; }
  /// Both are called with the node's lock held: `cancel` by `Request::cancel`, and `abandon` when a
  /// receive's Request is destroyed before the program has seen its outcome.
  virtual void cancel() {}
  virtual void abandon() {}
  /// Called without the lock before `abandon`, if the receive has ended, for what takes long.
  virtual void rescue() {}

  std::atomic<std::uint32_t> phase = pending;
  // The program has seen the outcome, or will see it in a continuation.
  std::atomic<bool> observed = false;
  // The program has been told that this receive has ended, and so may have reused its buffer.
  std::atomic<bool> buffer_returned = false;
  bool consumes = false;  // This is a receive, which needs the call of `abandon`.
  std::atomic<bool> abandoned = false;
  std::optional<Error> error;
  std::vector<std::function<void()>> continuations;
  std::vector<std::function<void()>> watchers;
  Deadline posted;  // By the node's clock, or zero if it is not timed.
  Report report;
};

template <class T>
using Slot = std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>>;

template <class T>
struct Result : State {
  /// Called without the node's lock, so an override may make a handle that keeps the node alive.
  virtual Slot<T> get() const { return value; }
  Slot<T> value;
};

/// The part of a node that a Request uses to wait, to drive progress and to cancel.
class FARPOINT_API Driver {
 public:
  virtual bool wait(State& state, Deadline deadline) = 0;
  virtual void poll() = 0;
  virtual void cancel(State& state) = 0;
  virtual void abandon(State& state) = 0;
  /// Runs `continuation` once `state` is done, or as soon as possible if `state` is null.
  virtual void attach(State* state, std::function<void()> continuation) = 0;
  /// Calls `ended` once `state` is done, on the thread that finds it so and perhaps under a lock.
  virtual void watch(State& state, std::function<void()> ended) = 0;

 protected:
  ~Driver() = default;
};

}  // namespace detail

/// The handle of a posted operation, which runs to its end whether or not anyone waits for it. Only
/// one thread may use a Request at a time, except that any thread may call `cancel`.
///
/// If you destroy a Request early, the operation goes on and still borrows its buffer. Its failure
/// is then reported by its Endpoint's next flush or close, or else logged. The exception is a
/// receive, which is cancelled.
template <class T = void>
class Request {
 public:
  /// Makes an empty Request, on which every call except `valid` throws `invalid_argument`.
  Request() = default;
  Request(std::shared_ptr<detail::Driver> driver, std::shared_ptr<detail::Result<T>> state)
      : driver_(std::move(driver)), state_(std::move(state)) {}
  Request(std::shared_ptr<detail::Driver> driver, std::in_place_t, detail::Slot<T> value,
          detail::InCall in_call = {})
      : driver_(std::move(driver)), ready_(std::move(value)), in_call_(in_call) {}

  Request(Request&& other) noexcept { swap(other); }
  Request& operator=(Request&& other) noexcept {
    Request(std::move(other)).swap(*this);
    return *this;
  }
  ~Request() {
    if (state_ && state_->consumes && !state_->observed && driver_) driver_->abandon(*state_);
  }

  bool valid() const { return state_ || ready_; }

  /// Blocks until the operation has ended. Returns its value, or throws `Error`.
  T wait() {
    wait_until(Deadline::max());
    if (state_) {
      state_->observed = true;
      if (state_->error) throw Error(*state_->error);
    }
    if constexpr (!std::is_void_v<T>) return *(state_ ? state_->get() : ready_);
  }

  /// Returns whether the operation ended within `timeout`, with success or failure. After false the
  /// operation goes on, and still borrows its buffer.
  bool wait_for(Duration timeout) { return wait_until(deadline_after(timeout)); }

  /// Returns whether the operation has ended. It may drive progress, but never blocks.
  bool done() const {
    if (!ended()) driver_->poll();
    return tell(ended());
  }

  /// Returns no error after success, the error after a failure, and
  /// `std::errc::operation_in_progress` until then.
  std::error_code status() const {
    if (!done()) return std::make_error_code(std::errc::operation_in_progress);
    if (!state_) return {};
    // A message counts as received now, since it is in the caller's buffer. Notifications and peer
    // events count as received only once `wait` has returned them.
    if (state_->error || std::is_same_v<T, Message>) state_->observed = true;
    return state_->error ? state_->error->code() : std::error_code();
  }

  /// Returns what the operation moved and how long it took, or an empty Report until it has ended.
  Report report() const {
    if (!ended()) return {};
    return state_ ? state_->report : in_call_.report();
  }

  /// Asks the operation to stop, and returns at once. The buffer is still borrowed until the
  /// request has ended. A transfer sends nothing more, and ends with `cancelled` when the part in
  /// flight has completed. If all of it was in flight, it may end with its real outcome. The link
  /// stays up.
  void cancel() {
    if (!ended()) driver_->cancel(*state_);
  }

  /// Calls `continuation(Request<T> ended)` once the operation has ended, on the node's callback
  /// thread or executor. A continuation may post and wait. If a request has several, they run in
  /// the order in which they were added.
  template <std::invocable<Request> F>
  void then(F continuation) {
    require_valid();
    if (!driver_) throw Error(errc::invalid_argument, "this request was given to a continuation");
    // The copy has no driver, so a continuation that never runs cannot keep the node alive.
    auto call = std::make_shared<std::pair<F, Request>>(std::move(continuation), Request());
    call->second.state_ = state_;
    call->second.ready_ = ready_;
    call->second.in_call_ = in_call_;
    // The continuation may destroy this during the call.
    const auto state = state_;
    const bool observed = state && state->observed.exchange(true);
    try {
      driver_->attach(state.get(), [call] { call->first(std::move(call->second)); });
    } catch (...) {
      if (state) state->observed = observed;
      throw;
    }
  }

  /// `co_await` resumes the coroutine on the callback thread or executor, unless the request has
  /// already ended. It returns or throws as `wait` does.
  bool await_ready() const { return tell(ended()); }
  void await_suspend(std::coroutine_handle<> coroutine) {
    const auto driver = driver_;  // The coroutine may resume, and destroy this, during the call.
    driver->attach(state_.get(), [coroutine] { coroutine.resume(); });
  }
  T await_resume() { return wait(); }

 private:
  friend Queue;

  void require_valid() const {
    if (!valid()) throw Error(errc::invalid_argument, "the request is empty or was moved from");
  }
  bool ended() const {
    require_valid();
    return !state_ || state_->done();
  }
  bool tell(bool has_ended) const {
    if constexpr (std::is_same_v<T, Message>) {
      if (has_ended && state_) state_->buffer_returned.store(true, std::memory_order_relaxed);
    }
    return has_ended;
  }
  bool wait_until(Deadline deadline) { return tell(ended() || driver_->wait(*state_, deadline)); }
  void swap(Request& other) noexcept {
    driver_.swap(other.driver_);
    state_.swap(other.state_);
    ready_.swap(other.ready_);
    std::swap(in_call_, other.in_call_);
  }

  std::shared_ptr<detail::Driver> driver_;
  std::shared_ptr<detail::Result<T>> state_;
  detail::Slot<T> ready_;  // Set if the operation ended in the call, to save allocating a state.
  detail::InCall in_call_;
};

/// Waits until every request has ended, so that no buffer is still borrowed, and then throws the
/// first failure, if there is one.
template <std::ranges::range Requests>
void wait_all(Requests&& requests) {
  for (auto& request : requests) request.wait_for(Duration::max());
  for (auto& request : requests) request.wait();
}

template <class... T>
void wait_all(Request<T>&... requests) {
  (requests.wait_for(Duration::max()), ...);
  (requests.wait(), ...);
}

}  // namespace farpoint
