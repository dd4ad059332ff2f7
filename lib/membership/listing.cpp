#include "membership/listing.hpp"

#include <algorithm>
#include <map>

#include "base/log.hpp"
#include "membership/directory.hpp"
#include "membership/keys.hpp"
#include "membership/records.hpp"

namespace farpoint::detail {
namespace {

JobListing live_nodes(const Store::Listing& listing) {
  JobListing job;
  const Place here = current_place();
  for (const Store::Entry& entry : listing.entries) {
    if (entry.key.starts_with(keys::tombstones)) continue;
    try {
      NodeRecord node = decode_node(entry);
      if (probe_on_this_host(node.presence, here) != Liveness::dead) {
        job.nodes.push_back({std::move(node.info), {}});
      }
    } catch (const Error& error) {
      job.damaged.push_back({entry.key, error.what()});
    }
  }
  std::ranges::sort(job.nodes, {}, [](const auto& node) -> auto& { return node.info.peer.name; });
  return job;
}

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
bool has_unread_outcome(const Store::Listing& listing) {
  return std::ranges::any_of(listing.entries, [&](const Store::Entry& entry) {
    const auto arrivals = keys::arrivals_beside(entry.key);
    if (!arrivals) return false;
    const auto first = std::ranges::lower_bound(listing.entries, *arrivals, {}, &Store::Entry::key);
    return first != listing.entries.end() && first->key.starts_with(*arrivals);
  });
}

}  // namespace

JobListing await_job(Store& store, std::size_t count, Deadline deadline) {
  for (;;) {
    const Store::Listing nodes = store.list(keys::nodes);
    JobListing job = live_nodes(nodes);
    if (job.nodes.size() >= count || Clock::now() >= deadline) {
      add_segments(job, store.list(keys::segments));
      return job;
    }
    store.wait(keys::nodes, nodes.revision, deadline, {});
  }
}

void await_barrier_members(Store& store) try {
  const Deadline deadline = deadline_after(std::chrono::seconds(3));
  while (Clock::now() < deadline) {
    const Store::Listing listing = store.list(keys::barriers);
    if (!has_unread_outcome(listing)) return;
    store.wait(keys::barriers, listing.revision, deadline, {});
  }
} catch (const std::exception& error) {
  log::debug("cannot wait for the members of barriers: {}", error.what());
}

}  // namespace farpoint::detail
