#include "membership/lookups.hpp"

#include "membership/keys.hpp"

namespace farpoint::detail {
namespace {

// A watch on one name is not woken by the rest of the job, but costs a thread. Beyond this many,
// look-ups share one watch on all nodes.
constexpr std::size_t max_named_watches = 10;
constexpr Duration segment_read_timeout = std::chrono::seconds(1);

}  // namespace

void Lookups::find_node(Ticket ticket, std::string_view name, NodeSeen seen) {
  const std::scoped_lock lock(mutex_);
  context_.reader.post([this, ticket, asked = Clock::now()] { read_first(ticket, asked); });
  searches_[ticket] = {.key = keys::node(name),
                       .seen = std::make_shared<NodeSeen>(std::move(seen))};
}

void Lookups::keep_watching(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  const auto found = searches_.find(ticket);
  if (found == searches_.end()) return;
  found->second.wants_watch = true;
  if (!found->second.view) return;
  if (const Failure failure = failure_of([&] { watch(ticket, found->second); })) {
    context_.timers.post([this, ticket, seen = found->second.seen, failure] {
      report(ticket, *seen, nullptr, failure);
    });
  }
}

void Lookups::forget(Ticket ticket) {
  decltype(searches_)::node_type search;  // Its callback is destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  search = searches_.extract(ticket);
  if (!search) return;
  const auto watch = watches_.find(search.mapped().prefix);
  if (watch == watches_.end()) return;
  watch->second.searches.erase({search.mapped().key, ticket});
  watch->second.unchecked.erase(ticket);
  if (watch->second.searches.empty()) watches_.erase(watch);
}

void Lookups::read_first(Ticket ticket, Deadline asked) {
  std::unique_lock lock(mutex_);
  if (!searches_.contains(ticket)) return;
  const Search search = searches_.at(ticket);
  lock.unlock();

  std::optional<Store::Entry> entry;
  // A read that was queued behind one that timed out fails with it, or the timeouts would add up.
  Failure failure = asked < timed_out_at_ ? timeout_ : std::nullopt;
  if (!failure) {
    failure = failure_of([&] { entry = context_.store->get(search.key); });
    if (failure && failure->code() == errc::timed_out) {
      timeout_ = failure;
      timed_out_at_ = Clock::now();
    }
  }
  const View view(entry ? &*entry : nullptr, failure);
  const bool usable = entry && !failure_of([&] { decode_node(*entry); });
  report(ticket, *search.seen, entry ? &*entry : nullptr, failure);

  // Start the watch only now, so that its callbacks come after the one above.
  lock.lock();
  const auto found = searches_.find(ticket);
  if (found != searches_.end()) found->second.view = view;
  const bool wanted = found != searches_.end() && (!usable || found->second.wants_watch);
  failure = wanted ? failure_of([&] { watch(ticket, found->second); }) : std::nullopt;
  lock.unlock();
  if (failure) report(ticket, *search.seen, nullptr, failure);
}

void Lookups::watch(Ticket ticket, Search& search) {
  if (!search.prefix.empty()) return;
  const bool named = watches_.size() < max_named_watches || watches_.contains(search.key);
  const std::string prefix = named ? search.key : std::string(keys::nodes);
  search.watched_since = Clock::now();
  if (const auto running = watches_.find(prefix); running != watches_.end()) {
    running->second.thread->catch_up();
  } else {
    const std::uint64_t id = ++watches_started_;
    auto thread = std::make_unique<PrefixWatch>(
        context_, prefix, std::bind_front(&Lookups::on_update, this, prefix, id));
    watches_[prefix] = {std::move(thread), id};
  }
  watches_[prefix].searches.emplace(search.key, ticket);
  watches_[prefix].unchecked.insert(ticket);
  search.prefix = prefix;
}

void Lookups::on_update(const std::string& prefix, std::uint64_t id,
                        const PrefixWatch::Update& update) {
  struct Change {
    Ticket ticket;
    std::shared_ptr<NodeSeen> seen;
    const Store::Entry* entry;
  };
  std::vector<Change> changes;
  std::unique_lock lock(mutex_);
  const auto watch = watches_.find(prefix);
  if (watch == watches_.end() || watch->second.id != id) return;
  auto& [thread, watch_id, searches, unchecked] = watch->second;
  if (update.resumed || update.failure) {
    for (const auto& [key, ticket] : searches) unchecked.insert(ticket);
  }
  for (const std::string& key : update.changed) {
    for (auto at = searches.lower_bound({key, 0}); at != searches.end() && at->first == key; ++at) {
      unchecked.insert(at->second);
    }
  }
  for (const Ticket ticket : std::exchange(unchecked, {})) {
    Search& search = searches_.at(ticket);
    if (update.started < search.watched_since) {
      unchecked.insert(ticket);
      continue;
    }
    const Store::Entry* entry = update.failure ? nullptr : update.mirror.find(search.key);
    const View view(entry, update.failure);
    if (std::exchange(search.view, view) != view) changes.push_back({ticket, search.seen, entry});
  }
  lock.unlock();
  for (const Change& item : changes) report(item.ticket, *item.seen, item.entry, update.failure);
}

void Lookups::report(Ticket ticket, const NodeSeen& seen, const Store::Entry* entry,
                     Failure failure) {
  std::optional<NodeInfo> info;
  if (entry != nullptr) {
    failure = failure_of([&] {
      NodeRecord node = decode_node(*entry);
      membership_.add_node(node);
      info = std::move(node.info);
    });
  }
  std::unique_lock lock(mutex_);
  if (!searches_.contains(ticket)) return;
  lock.unlock();
  context_.threads.run_callback([&] { seen(std::move(info), std::move(failure)); });
}

void Lookups::find_segment(std::string key, SegmentFound found) {
  struct Read {
    SegmentFound found;
    std::atomic<bool> answered = false;
  };
  const auto read = std::make_shared<Read>();
  read->found = std::move(found);
  const auto answer = [this, read](std::optional<SegmentInfo> segment, Failure failure) {
    if (read->answered.exchange(true)) return;
    context_.threads.run_callback([&] { read->found(std::move(segment), std::move(failure)); });
  };
  const auto give_up = [answer] { answer(std::nullopt, std::nullopt); };

  if (publisher_.failing() || reading_since_.load() < Clock::now() - segment_read_timeout) {
    context_.timers.post(give_up);
    return;
  }
  const TaskQueue::Timer timer =
      context_.timers.post_at(deadline_after(segment_read_timeout), give_up);
  context_.reader.post([this, read, answer, timer, key = std::move(key)] {
    if (read->answered) return;
    std::optional<Store::Entry> entry;
    reading_since_ = timer.first - segment_read_timeout;
    failure_of([&] { entry = context_.store->get(key); });
    reading_since_ = Deadline::max();
    context_.timers.cancel(timer);
    std::optional<SegmentInfo> segment;
    Failure failure;
    if (entry) failure = failure_of([&] { segment = decode_segment(*entry).info; });
    answer(std::move(segment), std::move(failure));
  });
}

}  // namespace farpoint::detail
