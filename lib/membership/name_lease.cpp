#include "membership/name_lease.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration store_start_timeout = 10s;
// etcd rounds a lease up to whole seconds, at least 2, and expires leases only twice a second.
constexpr Duration expiry_slack = 3s;
constexpr Duration tombstone_ttl = 10s;

}  // namespace

NameLease::NameLease(DirectoryContext& context, NodeInfo self)
    : context_(context),
      store_(*context.store),
      key_(keys::node(context.name)),
      record_{std::move(self), context.sockets.presence(), context.lease} {}

void NameLease::claim(Duration timeout) {
  const Deadline deadline = deadline_after(timeout);
  const Deadline store_deadline = deadline_after(std::min(timeout, store_start_timeout));
  for (Backoff backoff(10ms, 200ms);;) {
    const auto failure = failure_of([&] { wait_for_name(deadline); });
    if (!failure) return;
    const bool lease_ended = granted_ && failure->code() == errc::not_found;
    const bool store_down = failure->code() == errc::unreachable;
    const Duration left = (lease_ended ? deadline : store_deadline) - Clock::now();
    if (lease_ended) granted_ = false;
    if ((!lease_ended && !store_down) || left <= 0s) {
      if (granted_ && !store_down && failure->code() != errc::timed_out) {
        failure_of([&] { store_.revoke(lease_); });
      }
      throw Error(*failure);
    }
    std::this_thread::sleep_for(std::min(backoff.next(), left));
  }
}

void NameLease::wait_for_name(Deadline deadline) {
  std::uint64_t awaited = 0;
  Deadline expiry;
  for (;;) {
    if (!granted_) grant();
    if (Clock::now() - renewed_ > context_.lease / 3) renew();
    const auto other = write_record();
    if (!other) return;
    const Peer& holder = other->record.info.peer;
    if (std::exchange(awaited, holder.incarnation) != holder.incarnation) {
      expiry = deadline_after(other->record.lease + expiry_slack);
    }
    if (other->liveness == Liveness::alive || Clock::now() >= expiry) {
      throw taken_by(holder, "end that node or choose another name");
    }
    if (Clock::now() >= deadline) {
      throw taken_by(holder, fmt::format("it does not answer, and if it is dead the name is free "
                                         "once its lease of {} has run out",
                                         format_duration(other->record.lease)));
    }
    const Store::Listing listing = store_.list(key_);
    if (listing.entries.empty()) continue;
    store_.wait(key_, listing.revision, std::min({deadline, expiry, deadline_after(1s)}), {});
  }
}

void NameLease::grant() {
  const Deadline asked = Clock::now();
  lease_ = store_.grant(context_.lease);
  granted_ = true;
  renewed_ = asked;
  current_ = false;
  revision_.reset();
}

bool NameLease::renew() {
  const Deadline asked = Clock::now();
  if (!store_.renew(lease_)) {
    grant();
    return false;
  }
  renewed_ = asked;
  return true;
}

// Returns nothing on success, or else the node that holds the name.
std::optional<NameLease::Holder> NameLease::write_record() {
  const std::string text = encode_node(record_);
  std::optional<Store::Revision> expected = revision_;
  for (int race = 0; race < max_write_races; ++race) {
    revision_ = expected ? store_.replace(key_, text, lease_, *expected)
                         : store_.put_if_absent(key_, text, lease_);
    current_ = revision_.has_value();
    if (current_) return std::nullopt;

    const auto entry = store_.get(key_);
    expected.reset();
    if (!entry) continue;
    NodeRecord holder;
    if (const auto damage = failure_of([&] { holder = decode_node(*entry); })) {
      throw make_error(errc::bad_record,
                       "cannot tell who has the name {} in {}: {}; it goes when its writer's "
                       "lease ends, or choose another name",
                       quote(context_.name), store_.url(), damage->what());
    }
    // The record is our own if an earlier write succeeded but its reply was lost.
    if (holder.presence.incarnation != context_.incarnation) {
      const Liveness liveness = probe(holder.presence);
      if (liveness != Liveness::dead) return Holder{std::move(holder), liveness};
    }
    expected = entry->revision;
  }
  throw make_error(errc::name_taken, "the name {} in {} keeps changing owners",
                   quote(context_.name), store_.url());
}

void NameLease::restore() {
  if (current_) return;
  // The store may have lost the record of a successor. Leave the name to it while it lives.
  if (!successor_ || probe(successor_->presence) == Liveness::dead) {
    auto other = write_record();
    if (!other) {
      successor_.reset();
      return;
    }
    successor_ = std::move(other->record);
  }
  throw taken_by(successor_->info.peer,
                 "it took over while this node was silent, so peers no longer find this one");
}

void NameLease::confirm() {
  const auto entry = store_.get(key_);
  if (entry && entry->revision == revision_) return;
  current_ = false;
  restore();
}

void NameLease::set_info(NodeInfo self) {
  record_.info = std::move(self);
  current_ = false;
}

void NameLease::leave() {
  // Write the tombstone first, so that a peer that misses the node's record finds it.
  const auto failure = failure_of([this] {
    store_.put_if_absent(keys::tombstone(context_.incarnation), encode_tombstone(record_.info.peer),
                         store_.grant(tombstone_ttl));
  });
  if (failure && (failure->code() == errc::unreachable || failure->code() == errc::timed_out)) {
    throw Error(*failure);
  }
  store_.revoke(lease_);
}

Error NameLease::taken_by(const Peer& holder, std::string_view advice) const {
  return make_error(errc::name_taken, "the name {} in {} is taken by process {} on {}; {}",
                    quote(context_.name), store_.url(), holder.pid, quote(holder.host), advice);
}

}  // namespace farpoint::detail
