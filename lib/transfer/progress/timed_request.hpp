#pragma once

#include "transfer/progress/reactor.hpp"

namespace farpoint::detail {

/// A request outside any Endpoint's order that ends by `end`, by `cancel` or at its deadline.
/// It keeps itself until then. Guarded by the node's lock.
template <class T>
class Timed : public Result<T>, public Actor {
 public:
  explicit Timed(Reactor& reactor) : reactor_(reactor) {}
  ~Timed() override {
    if (this->error && !this->observed && this->error->code() != errc::cancelled)
      log_unreported(*this->error);
  }

  /// `expired` gives the outcome at the deadline.
  void begin(Duration timeout, std::function<std::optional<Error>()> expired) {
    self_ = shared_from_this();
    expired_ = std::move(expired);
    reactor_.set_timer(*this, deadline_after(timeout, reactor_.now()));
  }

  /// Only the first call counts.
  void end(std::optional<Error> error = std::nullopt) {
    if (std::exchange(ended_, true)) return;
    const auto self = shared_from_this();
    self_.reset();
    expired_ = nullptr;
    this->error = std::move(error);
    if (on_end) std::exchange(on_end, {})();
    reactor_.finish(*this);
  }

  void cancel() override {
    end(Error(errc::cancelled, "the request was cancelled, or its node has ended"));
  }

  std::function<void()> on_end;

 private:
  void tick(Deadline /*now*/) override {
    if (!ended_) end(std::exchange(expired_, nullptr)());
  }

  Reactor& reactor_;
  bool ended_ = false;
  std::shared_ptr<Actor> self_;
  std::function<std::optional<Error>()> expired_;
};

}  // namespace farpoint::detail
