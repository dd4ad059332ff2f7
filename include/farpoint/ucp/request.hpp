#pragma once

#include <coroutine>
#include <functional>
#include <memory>

#include "farpoint/base/time.hpp"
#include "farpoint/ucp/types.hpp"

namespace farpoint::ucp {

namespace detail {

struct Outcome {
  Status status = errc::closed;
  Tag tag = 0;
  std::uint64_t value = 0;  // A size, or what an atomic fetched.
};

using Callback = std::function<void(const Outcome&)>;

/// The part of Request that does not depend on its value's type.
class FARPOINT_API RequestBase {
 public:
  RequestBase() = default;
  RequestBase(RequestBase&& other) noexcept { swap(other); }
  RequestBase& operator=(RequestBase&& other) noexcept {
    RequestBase(std::move(other)).swap(*this);
    return *this;
  }
  ~RequestBase() {
    if (operation_ != nullptr) release();
  }

  /// Does not progress the worker.
  Status status() { return operation_ == nullptr ? outcome_.status : poll(); }
  bool done() { return !status().pending(); }

  /// Progresses the worker until the request is done, which gives true, or the time is up, which
  /// leaves it pending.
  bool wait_until(Deadline deadline);
  bool wait_for(Duration timeout) { return done() || wait_until(deadline_after(timeout)); }

  /// Ends a tag receive that has not matched yet with `cancelled`. UCX cancels nothing else: close
  /// the endpoint by force.
  void cancel();

  /// Null once the operation has ended.
  void* native() const;

 protected:
  /// Waits, and throws unless the operation succeeded.
  void finish(Deadline deadline);
  /// False, leaving `callback` alone, if the request is already done.
  bool attach(Callback& callback);
  const Outcome& outcome() const { return outcome_; }

 private:
  friend Access;
  Status poll();
  void release() noexcept;
  void swap(RequestBase& other) noexcept {
    std::swap(operation_, other.operation_);
    std::swap(outcome_, other.outcome_);
    std::swap(what_, other.what_);
    std::swap(why_, other.why_);
    owner_.swap(other.owner_);
  }

  Operation* operation_ = nullptr;
  Outcome outcome_;
  const char* what_ = "an empty request";
  const char* why_ = nullptr;    // Set when the call was refused before it reached UCX.
  std::shared_ptr<void> owner_;  // While pending: the endpoint or the worker.
};

}  // namespace detail

/// One operation, for one thread at a time. It moves only while its worker is progressed.
///
/// A dropped request goes on and still borrows its buffer, but a dropped tag receive with no
/// callback is cancelled.
template <class T = void>
class Request : public detail::RequestBase {
 public:
  /// Progresses the worker, and gives the value or throws. After `timed_out` it is still pending.
  T wait(Deadline deadline = Deadline::max()) {
    if (!outcome().status.ok()) finish(deadline);
    return value_of(outcome());
  }
  T wait(Duration timeout) { return wait(deadline_after(timeout)); }

  /// Calls `callback(std::error_code)`, or `callback(std::error_code, T)`, once: now if the request
  /// is done, or else at the end of a `progress`, outside UCX and the worker's lock. It may post,
  /// wait, and close or drop anything.
  template <class F>
  void then(F callback) {
    detail::Callback call = [callback = std::move(callback)](const detail::Outcome& end) mutable {
      if constexpr (std::is_void_v<T>) {
        callback(end.status.error());
      } else {
        callback(end.status.error(), value_of(end));
      }
    };
    if (!attach(call)) call(detail::Outcome(outcome()));
  }

  /// `co_await` resumes where a callback would run.
  bool await_ready() { return done(); }
  bool await_suspend(std::coroutine_handle<> waiter) {
    detail::Callback resume = [waiter](const detail::Outcome&) { waiter.resume(); };
    return attach(resume);
  }
  T await_resume() { return wait(); }

 private:
  static T value_of([[maybe_unused]] const detail::Outcome& end) {
    if constexpr (std::is_same_v<T, TagInfo>) {
      return {.tag = end.tag, .size = end.value};
    } else if constexpr (!std::is_void_v<T>) {
      return end.value;
    }
  }
};

}  // namespace farpoint::ucp
