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
  RequestBase(RequestBase&& other) noexcept
      : operation_(std::exchange(other.operation_, nullptr)),
        outcome_(std::exchange(other.outcome_, {})),
        what_(std::exchange(other.what_, empty_name)),
        why_(std::exchange(other.why_, nullptr)) {}
  RequestBase& operator=(RequestBase&& other) noexcept {
    RequestBase(std::move(other)).swap(*this);
    return *this;
  }
  ~RequestBase() {
    if (operation_ != nullptr) release();
  }

  /// `status` and `done` do not progress the worker.
  Status status() { return operation_ == nullptr ? outcome_.status : poll(); }
  bool done() { return !status().pending(); }

  /// Progresses the worker until the operation completes, and returns true. If the deadline passes
  /// first, it returns false and the operation stays pending.
  bool wait_until(Deadline deadline);
  bool wait_for(Duration timeout) { return done() || wait_until(deadline_after(timeout)); }

  /// Makes a tag receive that has not matched yet complete with `cancelled`. UCX cannot cancel
  /// other operations; to end those, close the endpoint by force.
  void cancel();

  /// Returns UCX's request, or null once the operation has completed.
  void* native() const;

 protected:
  /// Waits, and throws unless the operation succeeded.
  void finish(Deadline deadline);
  /// Takes `callback`, unless the operation has already completed. In that case it returns false.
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
  }

  static constexpr const char* empty_name = "an empty request";

  Operation* operation_ = nullptr;  // While it is set, its endpoint or worker stays alive.
  Outcome outcome_;
  const char* what_ = empty_name;
  const char* why_ = nullptr;  // Set when the call was refused before it reached UCX.
};

}  // namespace detail

/// A handle to one operation, for use by one thread at a time. The operation advances only while
/// its worker is progressed.
///
/// Destroying a Request does not stop the operation, which still uses its buffer until it
/// completes. The exception is a tag receive with no callback, which is cancelled.
template <class T = void>
class Request : public detail::RequestBase {
 public:
  /// Progresses the worker until the operation completes, and returns its value or throws its
  /// error. After `timed_out`, the operation is still pending and still uses its buffer.
  T wait(Deadline deadline = Deadline::max()) {
    if (!outcome().status.ok()) finish(deadline);
    return value_of(outcome());
  }
  T wait(Duration timeout) { return wait(deadline_after(timeout)); }

  /// Calls `callback(std::error_code)`, or `callback(std::error_code, T)`, exactly once. If the
  /// operation has completed, the call happens now. Otherwise it happens at the end of a
  /// `progress`, outside UCX and the worker's lock. The callback may post, wait, and close or
  /// destroy anything.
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

  /// `co_await` resumes the coroutine at the point where `then` would run its callback.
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
