#pragma once

#include "transfer/progress/event_loop.hpp"

namespace farpoint::detail {

/// A request that is not ordered on an Endpoint, such as a connect or an open. It keeps itself
/// alive until `end`, `cancel` or its deadline ends it. Guarded by the node's lock.
template <class T>
class TimedRequest : public Result<T>, public Actor {
 public:
  explicit TimedRequest(EventLoop& loop) : loop_(loop) {}
  ~TimedRequest() override {
    if (this->error && !this->observed && this->error->code() != errc::cancelled)
      log_unreported(*this->error);
  }

  /// Starts the timeout. At the deadline, the request ends with what `expired` returns.
  void begin(Duration timeout, std::function<std::optional<Error>()> expired) {
    self_ = shared_from_this();
    expired_ = std::move(expired);
    loop_.set_timer(*this, deadline_after(timeout, loop_.now()));
  }

  /// Only the first call counts.
  void end(std::optional<Error> error = std::nullopt) {
    if (std::exchange(ended_, true)) return;
    const auto self = shared_from_this();
    self_.reset();
    expired_ = nullptr;
    this->error = std::move(error);
    if (on_end) std::exchange(on_end, {})();
    loop_.finish(*this);
  }

  void cancel() override {
    end(Error(errc::cancelled, "the request was cancelled, or its node has ended"));
  }

  std::function<void()> on_end;

 private:
  void on_timer(Deadline /*now*/) override {
    if (!ended_) end(std::exchange(expired_, nullptr)());
  }

  EventLoop& loop_;
  bool ended_ = false;
  std::shared_ptr<Actor> self_;
  std::function<std::optional<Error>()> expired_;
};

}  // namespace farpoint::detail
