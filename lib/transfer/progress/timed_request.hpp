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
    if (this->error && !this->observed && this->error->code() != errc::cancelled &&
        this->error->code() != errc::closed)
      log_unreported(*this->error);
  }

  /// Starts the timeout. At the deadline, the request ends with what `expired` returns.
  void begin(Duration timeout, std::function<std::optional<Error>()> expired) {
    self_ = shared_from_this();
    this->posted = loop_.now();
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

  void cancel() override { end(loop_.cancellation("request")); }

  std::function<void()> on_end;
  /// If it is set, the request does not expire before the time that it returns.
  std::function<Deadline()> extended;

 private:
  void on_timer(Deadline now) override {
    if (ended_) return;
    if (extended && extended() > now) return loop_.set_timer(*this, extended());
    end(std::exchange(expired_, nullptr)());
  }

  EventLoop& loop_;
  bool ended_ = false;
  std::shared_ptr<Actor> self_;
  std::function<std::optional<Error>()> expired_;
};

}  // namespace farpoint::detail
