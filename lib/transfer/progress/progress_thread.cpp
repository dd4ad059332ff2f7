#include "transfer/progress/progress_thread.hpp"

#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>

namespace farpoint::detail {
namespace {

// The progress thread whose lock the calling thread holds.
constinit thread_local const ProgressThread* locked_thread = nullptr;

}  // namespace

Relay::Relay(Reactor& reactor)
    : reactor_(reactor),
      doorbell_(checked_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot start a node")) {
  reactor.watch(doorbell_.get(), *this);
  reactor.add(*this);
}

void Relay::close() {
  reactor_.unwatch(doorbell_.get());
  reactor_.remove(*this);
  run();
  mailbox_.close();
}

void Relay::post(Mailbox::Task task) {
  mailbox_.post(std::move(task));
  if (armed_ && armed_.exchange(false)) eventfd_write(doorbell_.get(), 1);
}

void Relay::run() {
  if (!mailbox_.pending()) return;
  for (const Mailbox::Task& task : mailbox_.take()) task();
}

// A task may remove an event source, so it does not run from here.
bool Relay::poll() {
  if (!mailbox_.pending()) return false;
  reactor_.schedule(*this);
  return true;
}

// Only a post disarms it, since two threads may sleep on one reactor.
bool Relay::arm() {
  armed_ = true;
  return !mailbox_.pending();
}

void Relay::readable() {
  eventfd_t rings = 0;
  eventfd_read(doorbell_.get(), &rings);
}

ProgressThread::ProgressThread(Reactor& node, topology::ThreadPlace place)
    : node_(node), place_(std::move(place)) {
  try {
    reactor_.start([this](const std::function<void()>& serve) {
      pthread_setname_np(pthread_self(), "fp-progress");
      topology::bind_thread(place_.cpus);
      locked_thread = this;
      serve();
    });
  } catch (...) {
    to_node_->close();
    throw;
  }
}

void ProgressThread::stop() {
  if (stopped_) return;
  const ProgressThread* const outer = std::exchange(locked_thread, this);
  reactor_.stop();
  from_node_->close();
  stopped_ = true;
  to_node_->close();
  reactor_.run();
  locked_thread = outer;
}

void ProgressThread::post(Mailbox::Task task) {
  if (!stopped_) return from_node_->post(std::move(task));
  const bool nested = locked_thread == this;
  const Lock lock(this);
  std::exchange(task, {})();
  if (!nested) reactor_.run();
}

void ProgressThread::tell_node(Mailbox::Task task) {
  stopped_ ? task() : to_node_->post(std::move(task));
}

ProgressThread::Lock::Lock(ProgressThread* thread)
    : thread_(thread == locked_thread ? nullptr : thread) {
  if (thread_ == nullptr) return;
  lock_.emplace(thread_->reactor_);
  outer_ = std::exchange(locked_thread, thread_);
  thread_->from_node_->run();
}

ProgressThread::Lock::~Lock() {
  if (thread_ == nullptr) return;
  locked_thread = outer_;
  lock_.reset();
  // The thread may be asleep, and has to look at what the holder has changed.
  thread_->from_node_->post([] {});
}

ProgressThreads::ProgressThreads(Reactor& node, const std::vector<topology::ThreadPlace>& places) {
  for (const topology::ThreadPlace& place : places) threads_.emplace_back(node, place);
}

void ProgressThreads::stop() {
  for (ProgressThread& thread : threads_) thread.stop();
}

std::vector<ProgressThread*> ProgressThreads::serving(const std::string& device) {
  std::vector<ProgressThread*> all;
  std::vector<ProgressThread*> near;
  for (ProgressThread& thread : threads_) {
    all.push_back(&thread);
    if (std::ranges::count(thread.place().nics, device) != 0) near.push_back(&thread);
  }
  return near.empty() ? all : near;
}

ProgressThread* ProgressThreads::for_rail(const std::string& device, std::uint32_t id) {
  const std::vector<ProgressThread*> threads = serving(device);
  return threads.empty() ? nullptr : threads[id % threads.size()];
}

ProgressThread* ProgressThreads::for_stream(const std::string& device, std::uint64_t link) {
  const std::vector<ProgressThread*> threads = serving(device);
  if (threads.empty()) return nullptr;
  return std::ranges::min(threads, {}, [&](const ProgressThread* thread) {
    return std::pair(thread->links.count(link), thread->links.size());
  });
}

}  // namespace farpoint::detail
