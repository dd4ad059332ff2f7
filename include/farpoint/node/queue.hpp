#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "farpoint/transfer/request.hpp"

namespace farpoint {
namespace detail {
class Completions;
struct Handles;
struct QueueHandle;

/// What a Queue keeps of a request, whatever its type.
struct Queued {
  std::uint64_t id = 0;
  std::shared_ptr<Driver> driver{};
  std::shared_ptr<State> state{};  // Null if the operation ended in the call.
  InCall in_call{};
  bool is_message = false;
  std::any request{};  // A `shared_ptr<Request<T>>`, if the queue owns one that has a value.
};
}  // namespace detail

/// The end of one request that was added to a Queue. Its buffer is the program's again.
class Completion {
 public:
  /// Returns the value of a `Request<T>` that was moved into the queue, or throws its error, as
  /// `Request::wait` does. Throws `invalid_argument` for another type, or if you kept the request.
  template <class T>
  [[nodiscard]] T value() const {
    const auto* const kept = std::any_cast<std::shared_ptr<Request<T>>>(&request_);
    if (kept == nullptr)
      throw Error(errc::invalid_argument, "the completion holds no request of that type");
    return (*kept)->wait();
  }

  std::uint64_t id = 0;
  std::error_code status{};  ///< No error after success.
  Report report{};
  std::optional<Error> error{};  ///< Set after a failure. Its `what` is the message.

 private:
  friend detail::Completions;
  std::any request_;
};

/// Tells which of many requests have ended, at a cost that does not depend on how many are pending.
/// It is a thread-safe handle, and keeps its node alive. Each completion is returned once, in the
/// order of the ends, and a failure counts as seen from then on.
///
/// Destroying the last handle drops the requests that the queue owns, with the effect that Request
/// describes.
class FARPOINT_API Queue {
 public:
  Queue() = default;

  /// Takes the request over. `id` is any number, which several requests may share.
  template <class T>
  void add(Request<T>&& request, std::uint64_t id) const {
    if constexpr (std::is_void_v<T>) {
      const Request<T> taken = std::move(request);
      insert(describe(taken, id));
    } else {
      auto taken = std::make_shared<Request<T>>(std::move(request));
      detail::Queued queued = describe(*taken, id);
      queued.request = std::move(taken);
      insert(std::move(queued));
    }
  }
  /// Leaves the request with you, to cancel it or read its value. Destroying a receive still
  /// cancels it.
  template <class T>
  void add(const Request<T>& request, std::uint64_t id) const {
    insert(describe(request, id));
  }

  /// Returns up to `most` completions. It may drive progress, but never blocks.
  [[nodiscard]] std::vector<Completion> poll(std::size_t most = SIZE_MAX) const;
  /// Like `poll`, but blocks until there is a completion, and returns none after `timeout`. Throws
  /// `closed` once the node has closed and the queue is empty.
  [[nodiscard]] std::vector<Completion> wait(Duration timeout = Duration::max(),
                                             std::size_t most = SIZE_MAX) const;
  /// Returns a descriptor for epoll that is readable exactly while completions wait. The queue owns
  /// it, so neither read nor close it.
  [[nodiscard]] int fd() const;

  /// Calls `Request::cancel` on the pending requests with this id, and returns how many they are.
  /// Each still gets its completion.
  std::size_t cancel(std::uint64_t id) const;
  /// Returns how many requests have been added whose completions have not been returned.
  [[nodiscard]] std::size_t size() const;

 private:
  friend detail::Handles;

  template <class T>
  static detail::Queued describe(const Request<T>& request, std::uint64_t id) {
    request.require_valid();
    return {id, request.state_ ? request.driver_ : nullptr, request.state_, request.in_call_,
            std::is_same_v<T, Message>};
  }
  void insert(detail::Queued queued) const;

  std::shared_ptr<detail::QueueHandle> handle_;
};

}  // namespace farpoint
