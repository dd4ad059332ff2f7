#include "membership/record_publisher.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {
namespace {

// A claim ends by itself at its deadline, but its last probes may take this much longer.
constexpr Duration claim_overrun = 2 * probe_timeout;

}  // namespace

RecordPublisher::RecordPublisher(DirectoryContext& context, NodeInfo self,
                                 OnDialRequests on_dial_requests)
    : context_(context),
      store_(*context.store),
      name_lease_(context, std::move(self)),
      on_dial_requests_(std::move(on_dial_requests)),
      backoff_(context.backoff()) {}

// The claim runs on the thread, because a call to the store that begins just before the deadline
// cannot be interrupted.
void RecordPublisher::start(Duration timeout) {
  const Deadline deadline = deadline_after(claim_overrun, deadline_after(timeout));
  context_.threads.spawn("fp-lease", [this, timeout] { claim_and_run(timeout); });
  std::unique_lock lock(mutex_);
  if (!changed_.wait_until(lock, deadline, [this] { return claim_ended_; })) {
    throw make_error(errc::timed_out, "cannot claim the name {}: the store {} did not answer in {}",
                     quote(context_.name), store_.url(), format_duration(timeout));
  }
  if (claim_failure_) throw Error(*claim_failure_);
}

void RecordPublisher::claim_and_run(Duration timeout) {
  const Failure failure = failure_of([&] { name_lease_.claim(timeout); });
  std::unique_lock lock(mutex_);
  claim_ended_ = true;
  claim_failure_ = failure;
  maintenance_ = deadline_after(context_.lease / 3, name_lease_.renewed());
  changed_.notify_all();
  lock.unlock();
  if (!failure) run();
}

void RecordPublisher::republish(NodeInfo self) {
  const std::scoped_lock lock(mutex_);
  new_self_ = std::move(self);
  maintenance_ = {};
  changed_.notify_one();
}

void RecordPublisher::set_record(const std::string& key, Encode encode, Attempted attempted) {
  const std::scoped_lock lock(mutex_);
  Record& record = records_[key];
  record.wanted = std::move(encode);
  enqueue(key, record);
  changed_.notify_one();
  if (!attempted) return;
  if (failure_) {
    context_.timers.post_callback(std::bind_front(std::move(attempted), failure_));
  } else {
    record.waiters.push_back(std::move(attempted));
  }
}

void RecordPublisher::check_now() {
  const std::scoped_lock lock(mutex_);
  must_confirm_ = true;
  if (!failure_) maintenance_ = {};
  changed_.notify_one();
}

bool RecordPublisher::failing() const {
  const std::scoped_lock lock(mutex_);
  return failure_ && failure_->code() != errc::name_taken &&
         failure_->code() != errc::resource_limit;
}

void RecordPublisher::enqueue(const std::string& key, Record& record) {
  if (!std::exchange(record.queued, true)) queue_.push_back(key);
}

void RecordPublisher::run() {
  const std::stop_token stop = context_.threads.stopping();
  const auto can_write = [this] { return !failure_ && !queue_.empty(); };
  for (;;) {
    std::unique_lock lock(mutex_);
    const Deadline due = maintenance_;
    changed_.wait_until(lock, stop, due, [&] { return can_write() || maintenance_ < due; });
    if (stop.stop_requested()) break;
    // Renewing the lease comes first, however many writes are queued.
    const bool write = can_write() && Clock::now() < maintenance_;
    lock.unlock();
    if (const auto failure = failure_of([&] { write ? write_next() : maintain(); })) {
      fail(*failure);
    } else if (warned_of_) {
      note_recovery();
    }
  }
  if (const auto failure = failure_of([this] { name_lease_.leave(); })) {
    log::info("node {} could not take its records out of the store; they will expire: {}",
              quote(context_.name), failure->what());
  }
}

void RecordPublisher::maintain() {
  std::unique_lock lock(mutex_);
  maintenance_ = deadline_after(context_.lease / 3);
  if (auto self = std::exchange(new_self_, std::nullopt)) name_lease_.set_info(std::move(*self));
  const bool must_confirm = std::exchange(must_confirm_, false);
  lock.unlock();

  if (!name_lease_.renew()) {
    log::info("the lease of node {} has ended; publishing its records again", quote(context_.name));
    const std::scoped_lock requeuing(mutex_);
    for (auto& [key, record] : records_) {
      record.revision.reset();
      enqueue(key, record);
    }
  }
  name_lease_.restore();
  if (must_confirm) name_lease_.confirm();
  read_requests();

  lock.lock();
  if (queue_.empty()) backoff_.reset();
  failure_.reset();
}

void RecordPublisher::note_recovery() {
  if (const std::scoped_lock lock(mutex_); !queue_.empty()) return;
  warned_of_ = {};
  log::info("node {} has all its records in {} again", quote(context_.name), store_.url());
}

void RecordPublisher::read_requests() {
  std::vector<PeerRequest> dials;
  bool name_is_claimed = false;
  for (const Store::Entry& entry : store_.list(keys::requests(context_.incarnation)).entries) {
    try {
      PeerRequest request = decode_request(entry);
      name_is_claimed |= request.wants == PeerRequest::Wants::sign_of_life;
      if (request.wants == PeerRequest::Wants::dial) dials.push_back(std::move(request));
    } catch (const Error& error) {
      log::debug("ignoring a record: {}", error.what());
    }
  }
  if (name_is_claimed) name_lease_.rewrite();
  if (!dials.empty()) on_dial_requests_(std::move(dials));
}

void RecordPublisher::write_next() {
  std::unique_lock lock(mutex_);
  const std::string key = std::move(queue_.front());
  queue_.pop_front();
  Record& record = records_.at(key);  // Only this thread erases records.
  record.queued = false;
  const auto wanted = record.wanted;
  auto revision = std::exchange(record.revision, std::nullopt);
  std::vector<Attempted> waiters = std::exchange(record.waiters, {});
  lock.unlock();

  const Failure failure = failure_of([&] {
    if (wanted) {
      revision = write(key, wanted(), revision);
    } else {
      erase(key, revision);
    }
  });

  lock.lock();
  if (failure && failure->code() != errc::too_large) {
    enqueue(key, record);
    std::ranges::move(waiters, std::back_inserter(record.waiters));
    // An ended lease is not an outage, so the waiters get the result of a retry under a new lease.
    if (failure->code() != errc::not_found || std::exchange(retrying_, true)) {
      throw Error(*failure);
    }
    maintenance_ = {};
    return;
  }
  backoff_.reset();
  retrying_ = false;
  record.revision = revision;
  if (!record.wanted && !record.queued) records_.erase(key);
  lock.unlock();
  for (const Attempted& attempted : waiters)
    context_.threads.run_callback([&] { attempted(failure); });
}

std::optional<Store::Revision> RecordPublisher::write(const std::string& key,
                                                      const std::string& text,
                                                      std::optional<Store::Revision> expected) {
  for (int race = 0; race < max_write_races; ++race) {
    const auto written = expected ? store_.replace(key, text, lease(), *expected)
                                  : store_.put_if_absent(key, text, lease());
    if (written) return written;
    const auto entry = store_.get(key);
    // Another incarnation wrote this record. If we still hold the name, it was an earlier one.
    if (entry && !is_ours(*entry)) name_lease_.confirm();
    expected = entry ? std::optional(entry->revision) : std::nullopt;
  }
  throw make_error(errc::io_error, "someone else keeps writing {} in {}", quote(key), store_.url());
}

void RecordPublisher::erase(const std::string& key, std::optional<Store::Revision> expected) {
  if (expected && store_.erase(key, *expected)) return;
  if (const auto entry = store_.get(key); entry && is_ours(*entry)) {
    store_.erase(key, entry->revision);
  }
}

bool RecordPublisher::is_ours(const Store::Entry& entry) const {
  // The key of a request holds its writer's incarnation.
  if (!entry.key.starts_with(keys::segments)) return true;
  std::uint64_t writer = 0;
  failure_of([&] { writer = decode_segment(entry).info.incarnation; });
  return writer == context_.incarnation;
}

void RecordPublisher::fail(const Error& error) {
  std::unique_lock lock(mutex_);
  failure_ = error;
  const bool superseded = error.code() == errc::name_taken;
  maintenance_ = deadline_after(superseded ? context_.lease / 3 : backoff_.next());
  std::vector<Attempted> waiters;
  for (const std::string& key : queue_) {
    std::vector<Attempted>& waiting = records_.at(key).waiters;
    std::ranges::move(waiting, std::back_inserter(waiters));
    waiting.clear();
  }
  lock.unlock();
  if (std::exchange(warned_of_, error.code()) != error.code()) {
    log::warn("node {} cannot keep its records in the store, and will go on trying: {}",
              quote(context_.name), error.what());
  }
  for (const Attempted& attempted : waiters)
    context_.threads.run_callback([&] { attempted(error); });
}

}  // namespace farpoint::detail
