#include "membership/listing.hpp"

#include <algorithm>
#include <map>

#include "base/log.hpp"
#include "membership/directory.hpp"
#include "membership/keys.hpp"
#include "membership/mirror.hpp"
#include "membership/records.hpp"

namespace farpoint::detail {
namespace {

/// The nodes in the store, of which each record is decoded once.
class StoredNodes {
 public:
  explicit StoredNodes(Store& store) : mirror_(store, std::string(keys::nodes)) {}

  void refresh(Deadline deadline) {
    for (const std::string& key : mirror_.refresh(deadline)) {
      nodes_.erase(key);
      damaged_.erase(key);
      const Store::Entry* entry = mirror_.find(key);
      if (entry == nullptr || key.starts_with(keys::tombstones)) continue;
      try {
        nodes_.emplace(key, decode_node(*entry));
      } catch (const Error& error) {
        damaged_.emplace(key, error.what());
      }
    }
  }

  std::size_t size() const { return nodes_.size(); }

  void drop_dead() {
    const Place here = current_place();
    std::erase_if(nodes_, [&](const auto& node) {
      return probe_on_this_host(node.second.presence, here) == Liveness::dead;
    });
  }

  JobListing listing() const {
    JobListing job;
    for (const auto& [key, node] : nodes_) job.nodes.push_back({node.info, {}});
    for (const auto& [key, reason] : damaged_) job.damaged.push_back({key, reason});
    std::ranges::sort(job.nodes, {}, [](const auto& node) -> auto& { return node.info.peer.name; });
    return job;
  }

 private:
  Mirror mirror_;
  std::map<std::string, NodeRecord> nodes_;     // By key.
  std::map<std::string, std::string> damaged_;  // The reasons, by key.
};

void add_segments(JobListing& job, const Store::Listing& listing) {
  std::map<std::uint64_t, JobListing::Node*> owners;
  for (JobListing::Node& node : job.nodes) owners[node.info.peer.incarnation] = &node;
  for (const Store::Entry& entry : listing.entries) {
    try {
      SegmentInfo segment = decode_segment(entry).info;
      const auto owner = owners.find(segment.incarnation);
      if (owner != owners.end()) owner->second->segments.push_back(std::move(segment));
    } catch (const Error& error) {
      job.damaged.push_back({entry.key, error.what()});
    }
  }
  for (JobListing::Node& node : job.nodes) std::ranges::sort(node.segments, {}, &SegmentInfo::name);
}

// A member erases its arrival once it has read the outcome.
bool has_unread_outcome(const Mirror::Records& records) {
  return std::ranges::any_of(records, [&](const auto& record) {
    const auto arrivals = keys::arrivals_beside(record.first);
    if (!arrivals) return false;
    const auto first = records.lower_bound(*arrivals);
    return first != records.end() && first->first.starts_with(*arrivals);
  });
}

}  // namespace

JobListing await_job(Store& store, std::size_t count, Deadline deadline) {
  StoredNodes nodes(store);
  for (;;) {
    nodes.refresh(deadline);
    const bool late = Clock::now() >= deadline;
    if (nodes.size() < count && !late) continue;
    nodes.drop_dead();
    if (nodes.size() >= count || late) break;
  }
  JobListing job = nodes.listing();
  add_segments(job, store.list(keys::segments));
  return job;
}

void await_barrier_members(Store& store) try {
  const Deadline deadline = deadline_after(std::chrono::seconds(3));
  Mirror barriers(store, std::string(keys::barriers));
  do {
    barriers.refresh(deadline);
  } while (has_unread_outcome(barriers.records()) && Clock::now() < deadline);
} catch (const std::exception& error) {
  log::debug("cannot wait for the members of barriers: {}", error.what());
}

}  // namespace farpoint::detail
