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
namespace detail {

/// What a request and its operation share.
struct FARPOINT_API State {
  enum Phase : std::uint32_t { pending, parked, finished };

  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  virtual ~State() = default;

  bool done() const { return phase.load(std::memory_order_acquire) == finished; }
  /// These two run under the node's lock.
  virtual void cancel() {}
  virtual void abandon() {}

  std::atomic<std::uint32_t> phase = pending;
  std::atomic<bool> observed =
      false;              // The program has seen the outcome, or will in a continuation.
  bool consumes = false;  // A receive, to be told when it is dropped unobserved.
  std::optional<Error> error;
  std::vector<std::function<void()>> continuations;
};

template <class T>
using Slot = std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>>;

template <class T>
struct Result : State {
  /// Runs outside the node's lock, so a handle that keeps the node alive can be made here.
  virtual Slot<T> get() const { return value; }
  Slot<T> value;
};

/// The node, as a request sees it.
class FARPOINT_API Driver {
 public:
  virtual bool wait(State& state, Deadline deadline) = 0;
  virtual void poll() = 0;
  virtual void cancel(State& state) = 0;
  virtual void abandon(State& state) = 0;
  /// Without a state the continuation is due at once.
  virtual void attach(State* state, std::function<void()> continuation) = 0;

 protected:
  ~Driver() = default;
};

}  // namespace detail

/// An operation that finishes whether or not anyone waits. One thread uses a request at a time,
/// except that `cancel` may come from any.
///
/// A dropped request goes on and still borrows its buffer; its failure is reported by its
/// Endpoint's next flush or close, or else logged. A dropped receive is cancelled.
template <class T = void>
class Request {
 public:
  /// Empty: every call but `valid` throws `invalid_argument`.
  Request() = default;
  Request(std::shared_ptr<detail::Driver> driver, std::shared_ptr<detail::Result<T>> state)
      : driver_(std::move(driver)), state_(std::move(state)) {}
  Request(std::shared_ptr<detail::Driver> driver, std::in_place_t, detail::Slot<T> value)
      : driver_(std::move(driver)), ready_(std::move(value)) {}

  Request(Request&& other) noexcept { swap(other); }
  Request& operator=(Request&& other) noexcept {
    Request(std::move(other)).swap(*this);
    return *this;
  }
  ~Request() {
    if (state_ && state_->consumes && !state_->observed && driver_) driver_->abandon(*state_);
  }

  bool valid() const { return state_ || ready_; }

  /// Blocks until the end. Gives the value, or throws `Error`.
  T wait() {
    wait_until(Deadline::max());
    if (state_) {
      state_->observed = true;
      if (state_->error) throw Error(*state_->error);
    }
    if constexpr (!std::is_void_v<T>) return *(state_ ? state_->get() : ready_);
  }

  /// Whether it ended, well or badly, within `timeout`. Giving up changes nothing.
  bool wait_for(Duration timeout) { return wait_until(deadline_after(timeout)); }

  /// Whether it has ended. Never blocks.
  bool done() const {
    if (!ended()) driver_->poll();
    return ended();
  }

  /// Empty after success, the failure's code, or `std::errc::operation_in_progress`.
  std::error_code status() const {
    if (!done()) return std::make_error_code(std::errc::operation_in_progress);
    if (!state_) return {};
    // That a message is in its buffer is news enough; other values are taken by `wait`.
    if (state_->error || std::is_same_v<T, Message>) state_->observed = true;
    return state_->error ? state_->error->code() : std::error_code();
  }

  /// Ends it with `cancelled`, unless it ends otherwise first; the buffer is borrowed until it
  /// has ended. A transfer stops after the part that is under way, and the link lives on.
  void cancel() {
    if (!ended()) driver_->cancel(*state_);
  }

  /// Calls `continuation(Request<T> ended)` once, on the node's callback thread or executor.
  /// It may post and wait. A request may have several; they run in the order given.
  template <std::invocable<Request> F>
  void then(F continuation) {
    require_valid();
    if (!driver_) throw Error(errc::invalid_argument, "this request was given to a continuation");
    if (state_) state_->observed = true;
    // The copy holds no node, so that a continuation that never becomes due cannot keep one alive.
    auto call = std::make_shared<std::pair<F, Request>>(std::move(continuation), Request());
    call->second.state_ = state_;
    call->second.ready_ = ready_;
    driver_->attach(state_.get(), [call] { call->first(std::move(call->second)); });
  }

  /// `co_await` resumes where a continuation would run, and gives what `wait` gives.
  bool await_ready() const { return ended(); }
  void await_suspend(std::coroutine_handle<> coroutine) {
    const auto driver = driver_;  // The coroutine may resume, and destroy this, during the call.
    driver->attach(state_.get(), [coroutine] { coroutine.resume(); });
  }
  T await_resume() { return wait(); }

 private:
  void require_valid() const {
    if (!valid()) throw Error(errc::invalid_argument, "the request is empty or was moved from");
  }
  bool ended() const {
    require_valid();
    return !state_ || state_->done();
  }
  bool wait_until(Deadline deadline) { return ended() || driver_->wait(*state_, deadline); }
  void swap(Request& other) noexcept {
    driver_.swap(other.driver_);
    state_.swap(other.state_);
    ready_.swap(other.ready_);
  }

  std::shared_ptr<detail::Driver> driver_;
  std::shared_ptr<detail::Result<T>> state_;
  detail::Slot<T> ready_;  // What ended inside the call needs no allocation.
};

/// Waits until every request has ended, so that no buffer is still borrowed, then throws the
/// first failure.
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
