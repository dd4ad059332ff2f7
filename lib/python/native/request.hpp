#pragma once

#include <variant>

#include "buffers.hpp"

namespace farpoint::python {

/// What an operation borrows from Python.
struct Loan {
  explicit operator bool() const { return buffer || objects.is_valid(); }

  std::unique_ptr<Buffer> buffer{};
  nb::object objects{};
};

/// A request, with the memory that it borrows. If it is destroyed while a transfer still runs, the
/// two are kept as an orphan until that has ended.
class PyRequest {
 public:
  using Any = std::variant<Request<>, Request<std::uint32_t>, Request<std::uint64_t>,
                           Request<Endpoint>, Request<RemoteSegment>, Request<Notification>,
                           Request<Message>, Request<PeerEvent>>;

  /// `owner` is the handle that made the request. It keeps the node alive, so that destroying the
  /// request never blocks.
  PyRequest(Any request, nb::handle owner, Loan loan = {});
  PyRequest(PyRequest&&) noexcept = default;
  ~PyRequest();

  nb::object wait(Seconds timeout);
  bool wait_for(Seconds timeout);
  bool done();
  void cancel();
  nb::object report() const;
  void add_to(const Queue& queue, std::uint64_t id) const;
  /// `wait` passes the value through `convert`, once.
  void convert_with(nb::object convert) { convert_ = std::move(convert); }
  /// Returns the handle of the node.
  nb::handle node() const;

 private:
  friend bool sweep_orphans();
  bool ended() const;
  /// A receive is different: dropping it cancels it, or reads its buffer to requeue the message.
  bool is_receive() const { return std::holds_alternative<Request<Message>>(request_); }
  void return_loan();

  Any request_;
  nb::object owner_;
  Loan loan_;
  nb::object convert_;
  nb::object result_;
  bool in_use_ = false;  // A thread has released the GIL to wait.
};

/// Posts an operation without the GIL. That blocks while the link's queue is full.
template <class Post>
PyRequest post(nb::handle owner, Post post_it, Loan loan = {}) {
  return {without_gil(post_it), owner, std::move(loan)};
}

/// Frees the orphans that have ended, and returns whether any are left.
bool sweep_orphans();

}  // namespace farpoint::python
