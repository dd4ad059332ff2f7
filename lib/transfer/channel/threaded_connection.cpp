#include "transfer/channel/threaded_connection.hpp"

#include <algorithm>

namespace farpoint::detail {

std::shared_ptr<Connection> ThreadedConnection::make(ProgressThread& thread,
                                                     std::shared_ptr<Connection> inner,
                                                     std::uint64_t link) {
  auto made = std::make_shared<ThreadedConnection>(thread, std::move(inner), link);
  const auto tell = [&thread, weak = std::weak_ptr(made)](auto event) {
    thread.tell_node([weak, event = std::move(event)] {
      if (const auto self = weak.lock()) event(*self);
    });
  };
  const auto tell_frame = [tell](const Frame& frame, bool whole) {
    tell([header = frame.header, body = std::vector(frame.body.begin(), frame.body.end()),
          payload = frame.payload, whole](ThreadedConnection& self) {
      if (self.failure()) return;
      if (!whole) return self.locate({header, body, payload});
      self.arriving_.clear();
      self.deliver({header, body, payload});
    });
  };
  Forward& forward = *(made->inner_->forward_ = std::make_unique<Forward>());
  forward.locate = [tell_frame](const Frame& frame) { tell_frame(frame, false); };
  forward.deliver = [tell_frame](const Frame& frame) { tell_frame(frame, true); };
  forward.failed = [tell](const Error& error) {
    tell([error](ThreadedConnection& self) { self.fail(error); });
  };
  forward.released = [tell] { tell([](ThreadedConnection& self) { self.check_released(); }); };
  if (const auto& failure = made->inner_->failure()) made->fail(*failure);
  return made;
}

ThreadedConnection::ThreadedConnection(ProgressThread& thread, std::shared_ptr<Connection> inner,
                                       std::uint64_t link)
    : Connection(thread.node(), inner->limits(), inner->labels()),
      thread_(thread),
      inner_(std::move(inner)),
      link_(thread.links.insert(link)) {}

ThreadedConnection::~ThreadedConnection() {
  thread_.links.erase(link_);
  thread_.post([inner = std::move(inner_)] {});
}

void ThreadedConnection::locate(const Frame& frame) {
  locate_payload(frame, arriving_);
  thread_.post([&inner = *inner_, pieces = arriving_]() mutable {
    inner.payload_located(std::move(pieces));
  });
}

std::byte* ThreadedConnection::reserve(std::size_t capacity) {
  if (body_.size() < capacity) body_.resize(capacity);
  return body_.data();
}

void ThreadedConnection::transmit(const FrameHeader& header, std::size_t size,
                                  const Pieces& payload) {
  // The owners are destroyed under the node's lock, as they would be without a thread.
  std::shared_ptr<void> kept;
  if (!kept_.empty()) {
    kept.reset(&thread_, [owners = std::exchange(kept_, {})](ProgressThread* thread) mutable {
      thread->tell_node([owners = std::move(owners)] {});
    });
  }
  if (failure()) return;
  thread_.post([&inner = *inner_, header, body = std::vector(body_.data(), body_.data() + size),
                payload, kept = std::move(kept)] {
    if (inner.failure()) return;
    std::ranges::copy(body, inner.reserve(body.size()));
    if (kept) inner.keep_until_sent(kept);
    inner.transmit(header, body.size(), payload);
  });
}

void ThreadedConnection::opened(std::uint64_t lane) {
  thread_.post([&inner = *inner_, lane] { inner.opened(lane); });
}

Duration ThreadedConnection::silence() const {
  const ProgressThread::Lock lock(&thread_);
  return inner_->failure() ? Duration::max() : inner_->silence();
}

void ThreadedConnection::stop_receiving_into(Bytes bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
  const auto overlaps = [&](const iovec& piece) {
    const auto base = reinterpret_cast<std::uintptr_t>(piece.iov_base);
    return base < start + bytes.size() && start < base + piece.iov_len;
  };
  if (std::ranges::none_of(arriving_, overlaps)) return;
  const ProgressThread::Lock lock(&thread_);
  inner_->stop_receiving_into(bytes);
}

void ThreadedConnection::copy_payloads() {
  if (limits().payload == 0) return;
  const ProgressThread::Lock lock(&thread_);
  inner_->copy_payloads();
}

void ThreadedConnection::release(std::uint64_t lane) {
  const ProgressThread::Lock lock(&thread_);
  if (const auto& error = failure()) inner_->fail(*error);
  inner_->release(lane);
  released_ = inner_->released();
}

// A connection may wake its closer before it has finished `release`, so it has to be asked again.
void ThreadedConnection::check_released() {
  const ProgressThread::Lock lock(&thread_);
  released_ = inner_->released();
  wake_closer();
}

void ThreadedConnection::shut_down() {
  thread_.post([&inner = *inner_] { inner.close_if_idle(); });
}

}  // namespace farpoint::detail
