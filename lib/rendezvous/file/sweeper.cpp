#include "rendezvous/file/sweeper.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/log.hpp"
#include "rendezvous/file/files.hpp"

namespace farpoint::rendezvous {
namespace {

constexpr Duration sweep_period = std::chrono::seconds(1);
// A sweep ends only after a whole batch, so that even the briefest clients clear a store in time.
constexpr unsigned records_per_batch = 64;

}  // namespace

Sweeper::~Sweeper() {
  if (!thread_) return;
  ending_ = true;
  if (getpid() == process_) {
    thread_->join();
  } else {
    // A forked child does not have the thread, so it can neither join nor detach it.
    [[maybe_unused]] const std::thread* const abandoned = thread_.release();
  }
}

void Sweeper::start_if_due() try {
  if (running_ || getpid() != process_) return;
  const auto last = files::modified(mark_);
  if (last && std::chrono::abs(WallClock::now() - *last) < sweep_period) return;
  const std::scoped_lock lock(mutex_);
  if (running_) return;
  mark();
  if (const auto ended = std::move(thread_)) ended->join();
  thread_ = std::make_unique<std::thread>(start_thread("fp-sweep", [this] {
    try {
      sweep_();
    } catch (const std::exception& error) {
      log::debug("cannot clear ended leases away: {}", error.what());
    }
    const std::scoped_lock finishing(mutex_);
    running_ = false;
  }));
  running_ = true;
} catch (const Error& error) {
  log::debug("cannot start a sweep: {}", error.what());
}

bool Sweeper::step() {
  if (++steps_ % records_per_batch != 0) return true;
  mark();
  return !ending_;
}

void Sweeper::mark() const { futimens(files::open(mark_, O_WRONLY | O_CREAT).get(), nullptr); }

}  // namespace farpoint::rendezvous
