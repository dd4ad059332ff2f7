// What a program with an event loop uses: Queue, and the notifications that are there.

#include "node/core.hpp"

namespace farpoint {
namespace detail {

struct QueueHandle {
  explicit QueueHandle(std::shared_ptr<NodeCore> node)
      : core(std::move(node)), completions(core->make_completions()) {}
  QueueHandle(const QueueHandle&) = delete;
  QueueHandle& operator=(const QueueHandle&) = delete;
  ~QueueHandle() {
    if (core->reactor().forked()) {
      std::ignore = new std::shared_ptr(completions);  // Leak it: its lock may be held for ever.
      return;
    }
    const UseReserve reserve;
    completions->drop();
  }

  /// A program that has run out of memory must still learn when its buffers are free.
  std::vector<Completion> take(std::size_t most) const try {
    const UseReserve reserve;
    return completions->take(most);
  } catch (const std::bad_alloc&) {
    throw_out_of_memory();
  }

  const std::shared_ptr<NodeCore> core;
  const std::shared_ptr<Completions> completions;
};

}  // namespace detail

using detail::Handles;
using detail::Reactor;

Queue Node::queue() const {
  Handles::of(*this);
  return within_memory(
      [&] { return Handles::wrap<Queue>(std::make_shared<detail::QueueHandle>(handle_)); });
}

void Queue::insert(detail::Queued queued) const try {
  // The operation is posted already, so its completion must not be refused.
  const UseReserve reserve;
  Handles::of(*this).completions->add(std::move(queued));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

std::vector<Completion> Queue::poll(std::size_t most) const {
  const detail::QueueHandle& self = Handles::of(*this);
  if (std::vector<Completion> some = self.take(most); !some.empty()) return some;
  self.core->reactor().poll();
  return self.take(most);
}

std::vector<Completion> Queue::wait(Duration timeout, std::size_t most) const {
  const detail::QueueHandle& self = Handles::of(*this);
  if (most == 0) throw Error(errc::invalid_argument, "a wait for no completion would never end");
  for (const Deadline deadline = deadline_after(timeout);;) {
    self.completions->wait(self.core->reactor(), deadline);
    // Another thread may have taken them first.
    std::vector<Completion> some = self.take(most);
    if (!some.empty() || Clock::now() >= deadline) return some;
  }
}

int Queue::fd() const { return Handles::of(*this).completions->fd(); }

std::size_t Queue::cancel(std::uint64_t id) const {
  const UseReserve reserve;
  return Handles::of(*this).completions->cancel(id);
}

std::size_t Queue::size() const { return Handles::of(*this).completions->size(); }

std::vector<Notification> Node::notifications(std::size_t most) const {
  detail::NodeCore& core = Handles::of(*this);
  std::vector<Notification> taken;
  // The lock is released between batches, so that a long backlog does not hold up the links.
  const auto take_batch = [&] {
    const std::size_t wanted =
        std::min<std::size_t>(most - taken.size(), detail::TurnBudget::steps);
    const Reactor::Change change(core.reactor());
    if (taken.empty()) core.require_open();
    return core.engine().inbox().take_notifications(taken, wanted);
  };
  std::size_t left = within_memory(take_batch);
  if (taken.empty()) {
    core.reactor().poll();
    left = within_memory(take_batch);
  }
  // A sender that is faster than this loop must not keep it from returning.
  most = std::min(most, taken.size() + left);
  try {
    while (left != 0 && taken.size() < most) left = take_batch();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the rest stays in the inbox.
  }
  return taken;
}

int Node::notification_fd() const {
  detail::NodeCore& core = Handles::of(*this);
  const Reactor::Lock lock(core.reactor());
  core.require_open();
  detail::ReadyFd& ready = core.engine().inbox().notifications_ready();
  const bool first = !ready.is_open();
  const int fd = ready.get();
  if (first) core.reactor().expect_sleeper(true);
  return fd;
}

}  // namespace farpoint
