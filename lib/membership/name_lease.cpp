#include "membership/name_lease.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "membership/keys.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration store_start_timeout = 10s;

}  // namespace

NameLease::NameLease(DirectoryContext& context, NodeInfo self)
    : context_(context),
      store_(*context.store),
      key_(keys::node(context.name)),
      record_{std::move(self), context.presence.get(), context.lease} {}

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
  std::optional<Holder> awaited;
  Deadline expiry;
  // The first pauses are short, because a holder's advertised name is looked up in the background.
  for (Backoff pause(10ms, 1s);;) {
    if (!granted_) grant();
    if (Clock::now() - renewed_ > context_.lease / 3) renew();
    const auto other = write_record();
    if (!other) return withdraw_request();
    const Peer& holder = other->record.info.peer;
    if (!awaited || awaited->record.info.peer.incarnation != holder.incarnation) {
      awaited = other;
      expiry = deadline_after(other->record.lease + expiry_slack);
    }
    // At an address that both advertise, the listener that did not answer may be our own.
    const bool same_addresses = advertises_addresses_of(other->record.presence);
    const bool answered =
        same_addresses ? other->liveness == Liveness::alive : shows_life(other->liveness);
    if (answered || other->revision != awaited->revision || Clock::now() >= expiry) {
      throw taken_by(holder, "end that node or choose another name");
    }
    if (same_addresses && is_reached_at(other->record.presence.addresses)) {
      revision_ = other->revision;  // The next write replaces the holder's record.
      continue;
    }
    if (Clock::now() >= deadline) {
      throw taken_by(holder, fmt::format("it does not answer, and if it is dead the name is free "
                                         "once its lease of {} has run out",
                                         format_duration(other->record.lease)));
    }
    ask_for_sign_of_life(holder.incarnation);
    const Store::Listing listing = store_.list(key_);
    if (listing.entries.empty() || listing.entries.front().revision != other->revision) continue;
    store_.wait(key_, listing.revision, std::min({deadline, expiry, deadline_after(pause.next())}),
                {});
  }
}

// Addresses of interfaces do not count, because hosts on separate private networks share them.
bool NameLease::advertises_addresses_of(const Presence& holder) const {
  return !holder.addresses.empty() &&
         std::ranges::all_of(holder.addresses, [this](const NodeAddress& address) {
           return address.device.empty() && std::ranges::count(record_.info.addresses, address) > 0;
         });
}

// That some other node answers at the holder's address would prove nothing: DNS may be out of date.
bool NameLease::is_reached_at(const std::vector<NodeAddress>& addresses) {
  Presence self;  // It has no place, so it is probed over the network.
  self.incarnation = context_.incarnation;
  self.addresses = addresses;
  return probe(self, context_.addresses) == Liveness::alive;
}

void NameLease::ask_for_sign_of_life(std::uint64_t holder) {
  const std::string key = keys::request(holder, context_.incarnation);
  if (request_ && request_->key == key) return;
  withdraw_request();
  const std::string text = encode_request(
      {PeerRequest::Wants::sign_of_life, context_.name, context_.incarnation, holder});
  store_.put_if_absent(key, text, lease_);
  request_ = store_.get(key);
}

void NameLease::withdraw_request() {
  if (request_) store_.erase(request_->key, request_->revision);
  request_.reset();
}

void NameLease::grant() {
  const Deadline asked = Clock::now();
  lease_ = store_.grant(context_.lease);
  granted_ = true;
  renewed_ = asked;
  current_ = false;
  revision_.reset();
  request_.reset();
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
      const Liveness liveness = probe(holder.presence, context_.addresses);
      if (liveness != Liveness::dead) return Holder{std::move(holder), entry->revision, liveness};
    }
    expected = entry->revision;
  }
  throw make_error(errc::name_taken, "the name {} in {} keeps changing owners",
                   quote(context_.name), store_.url());
}

void NameLease::restore() {
  if (current_) return;
  if (!successor_ || !successor_may_live()) {
    successor_missing_since_.reset();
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

// The store may have lost the record of a successor. Leave the name to it while it answers probes,
// and otherwise give it one lease to publish again.
bool NameLease::successor_may_live() {
  const Liveness liveness = probe(successor_->presence, context_.addresses);
  if (shows_life(liveness)) {
    successor_missing_since_.reset();
    return true;
  }
  // While the name has a record, `write_record` judges the node that holds it.
  if (liveness == Liveness::dead || store_.get(key_)) return false;
  if (!successor_missing_since_) successor_missing_since_ = Clock::now();
  return Clock::now() - *successor_missing_since_ < successor_->lease;
}

void NameLease::rewrite() {
  current_ = false;
  restore();
}

void NameLease::confirm() {
  const auto entry = store_.get(key_);
  if (!entry || entry->revision != revision_) rewrite();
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
