// The promises that every schedule must keep.

#include "transfer/model_schedule.hpp"

namespace farpoint::detail {
namespace {

bool all_are(const std::byte* bytes, std::size_t size, int value) {
  return size == 0 || (bytes[0] == std::byte(value) && same(bytes, bytes + 1, size - 1));
}

}  // namespace

void Model::Schedule::read_notifications() {
  for (int i = 0; i <= max_operations; ++i, next_notification_.reset()) {
    if (!next_notification_) next_notification_ = sim_.owner.target.inbox.next_notification();
    if (!next_notification_->done()) return;
    const std::string payload = next_notification_->get()->payload;
    Posted& sender = *posted_.at(static_cast<unsigned char>(payload.at(0)) - 1);
    note("notified by", sender.id);
    ++sender.arrivals;
    expect(payload == text_of({sender.data, sender.notification_size}),
           "a notification arrives intact", &sender);
    expect(std::exchange(last_notification_[sender.endpoint], sender.id) < sender.id,
           "notifications arrive at most once, in order", &sender);
    expect(sender.kind() != Kind::put || is_complete(sender),
           "a notification follows its own transfer", &sender);
    for_earlier(sender, [&](const Posted& earlier) {
      expect(earlier.kind() != Kind::put || earlier.seen_at < sender.posted_at ||
                 is_complete(earlier) || earlier.revoked() ||
                 (earlier.stopped() && !vouches_for(sender, earlier)),
             "a notification follows every earlier put whose failure was not seen", &sender);
    });
  }
}

void Model::Schedule::collect_messages() {
  if (receives_.empty()) return;
  std::erase_if(receives_, [&](const PendingReceive& receive) {
    if (!receive.state->done() || receive.state->error) return receive.state->done();
    Posted& sender = *posted_.at(receive.state->value->tag);
    note("received", sender.id);
    expect(++sender.arrivals == 1, "a message arrives at most once", &sender);
    expect(receive.state->value->size == sender.size &&
               same(receive.buffer.get(), sender.data, sender.size),
           "a message arrives intact", &sender);
    expect(sender.size == long_message ||
               std::exchange(last_short_message_[sender.endpoint], sender.id) < sender.id,
           "messages match in the order sent", &sender);
    return true;
  });
}

/// Whether the owner's memory or inbox, or a pending get's buffer, shows any trace of it.
bool Model::Schedule::has_effect(const Posted& operation) const {
  if (operation.kind() == Kind::get && operation.ended_at == never)
    return !all_are(bytes_of_text(operation.buffer).data(), operation.buffer.size(), 0);
  const auto written = [&](int segment) {
    return !all_are(slot(operation, segment), operation.size, 0);
  };
  return operation.arrivals != 0 ||
         (operation.kind() != Kind::get && std::ranges::any_of(operation.segments, written));
}

/// Whether every byte of a put is in place.
bool Model::Schedule::is_complete(const Posted& operation) const {
  return std::ranges::all_of(operation.segments, [&](int segment) {
    return same(slot(operation, segment), operation.data, operation.size);
  });
}

/// Whether the sender's notification is the transfer's own or, if that has none, the next.
bool Model::Schedule::vouches_for(const Posted& sender, const Posted& transfer) const {
  for (int id = transfer.id; id < sender.id; ++id) {
    if (posted_[id]->endpoint == sender.endpoint && posted_[id]->notification_size != 0)
      return false;
  }
  return sender.notification_size != 0;
}

/// A cancel stops its own operation, the notification that vouches for it, and what is fenced.
bool Model::Schedule::stop_is_explained(const Posted& operation) {
  bool behind_cancel = false;
  bool fenced = false;
  bool vouching = false;
  for_earlier(operation, [&](const Posted& earlier) {
    const bool cause = earlier.cancelled && earlier.stopped() && !earlier.is_barrier() &&
                       earlier.seen_at > operation.posted_at;
    behind_cancel |= cause;
    fenced |= behind_cancel && earlier.kind() == Kind::fence;
    vouching |= cause && earlier.is_transfer() && vouches_for(operation, earlier);
  });
  return operation.cancelled || fenced ||
         (vouching && (operation.kind() != Kind::put || is_complete(operation)));
}

/// An operation fails only for a cause of its own, with its link, or behind a failure.
bool Model::Schedule::failure_is_explained(const Posted& operation) {
  const std::error_code code = operation.code();
  const auto withdrawn = [&](int segment) {
    return segments_[segment]->withdrawn || (operation.grant() != 0 && grants_[segment]->revoked);
  };
  if (operation.stopped()) return code == errc::cancelled && stop_is_explained(operation);
  if ((code == errc::out_of_bounds && operation.invalid) ||
      (code == errc::withdrawn && std::ranges::any_of(operation.segments, withdrawn)) ||
      (code == errc::timed_out && sim_.now() - operation.posted_time >= operation.timeout()) ||
      (link_->failure() && code == link_->failure()->code()))
    return true;
  bool closed = false;
  bool ordered = operation.is_barrier() || operation.notification_size != 0;
  bool inherited = false;
  bool fenced = false;
  for_earlier(operation, [&](const Posted& earlier) { fenced |= earlier.kind() == Kind::fence; });
  for_earlier(operation, [&](const Posted& earlier) {
    const bool fence = earlier.kind() == Kind::fence;
    closed |= earlier.kind() == Kind::close;
    ordered |= fence && earlier.error();
    // A revocation stops no notification.
    const bool spared = earlier.revoked() && !operation.is_barrier() && !fenced;
    inherited |= earlier.code() == code && !earlier.stopped() && !spared &&
                 (earlier.ended_at > operation.posted_at ||
                  (!fence && earlier.seen_at > operation.posted_at));
  });
  return (closed && code == errc::closed) || (ordered && inherited);
}

void Model::Schedule::ended(Posted& operation) {
  note("ended", operation.id);
  expect(std::exchange(operation.ended_at, ++time_) == never, "it ends once", &operation);
  notice_stops();
  operation.waited_for_all = true;
  for_earlier(operation, [&](const Posted& earlier) {
    operation.waited_for_all &= earlier.ended_at != never;
    if (!operation.is_barrier() || operation.error()) return;
    expect(earlier.ended_at != never, "a barrier waits for every earlier operation", &operation);
    expect(!earlier.error() || earlier.is_barrier() || earlier.stopped() ||
               earlier.seen_at < operation.posted_at,
           "a barrier reports every failure that was not seen", &operation);
  });
  bool fenced = false;
  for (std::size_t id = operation.id + 1; id < posted_.size(); ++id) {
    const Posted& later = *posted_[id];
    if (later.endpoint != operation.endpoint) continue;
    fenced |= later.kind() == Kind::fence;
    expect(!fenced || !has_effect(later), "nothing passes a fence", &later);
  }

  if (operation.error()) {
    expect(failure_is_explained(operation), "a failure has a cause", &operation);
  } else if (operation.kind() == Kind::put) {
    expect(is_complete(operation), "a put that succeeds is in place", &operation);
  } else if (operation.kind() == Kind::get) {
    for (std::size_t at = 0; at < operation.buffer.size(); at += operation.size)
      expect(same(&operation.buffer[at], operation.data, operation.size), "a get is right",
             &operation);
  } else if (operation.kind() == Kind::atomic) {
    expect(operation.fetched() == 0 && has_effect(operation), "an atomic is right", &operation);
  }
  expect(!operation.invalid || operation.code() == errc::out_of_bounds,
         "an invalid operation keeps its own error", &operation);
  std::memset(operation.buffer.data(), poison, operation.buffer.size());
}

void Model::Schedule::check_finally(const Posted& operation) {
  expect(operation.done(), "it ends without the help of a timeout", &operation);
  expect(all_are(bytes_of_text(operation.buffer).data(), operation.buffer.size(), poison),
         "a buffer is not written after its request has ended", &operation);
  for (const int segment : operation.segments) {
    const std::byte* const remote = slot(operation, segment);
    expect(std::memchr(remote, poison, operation.size) == nullptr,
           "a buffer is not read after its request has ended", &operation);
    expect(operation.kind() != Kind::atomic || remote[0] <= std::byte{1},
           "an atomic is never repeated", &operation);
  }
  const bool sends = operation.kind() == Kind::send || operation.notification_size != 0;
  expect(!sends || operation.error() || operation.arrivals == 1,
         "a notification or message that succeeds arrives", &operation);
  const bool with_link = link_->failure() && operation.code() == link_->failure()->code();
  expect(!operation.error() || with_link || operation.arrivals == 0,
         "a notification or message that fails on a healthy link never arrives", &operation);
  expect(!operation.invalid || !has_effect(operation), "an invalid one moves nothing", &operation);
  if (operation.is_barrier() || (operation.error() && !has_effect(operation))) return;
  // It ran, so every failure before a fence before it had been seen when it was posted.
  bool unseen_failure = false;
  for_earlier(operation, [&](const Posted& earlier) {
    const bool only_silenced = earlier.stopped() && earlier.notification_dropped();
    unseen_failure |= !earlier.is_barrier() && earlier.error() && !only_silenced &&
                      earlier.seen_at > operation.posted_at;
    expect(!unseen_failure || earlier.kind() != Kind::fence,
           "a failure that was not seen stops what is fenced behind it", &operation);
  });
}

}  // namespace farpoint::detail
