#include "node/directory/listing.hpp"

#include <algorithm>
#include <map>

#include "node/directory/keys.hpp"
#include "node/directory/records.hpp"

namespace farpoint::detail {
namespace {

JobListing live_nodes(const Store::Listing& listing) {
  JobListing job;
  std::vector<NodeInfo> nodes;
  std::vector<Presence> presences;
  for (const Store::Entry& entry : listing.entries) {
    if (entry.key.starts_with(keys::tombstones)) continue;
    try {
      NodeRecord node = decode_node(entry);
      nodes.push_back(std::move(node.info));
      presences.push_back(std::move(node.presence));
    } catch (const Error& error) {
      job.damaged.push_back({entry.key, error.what()});
    }
  }
  const std::vector<Liveness> verdicts = probe(presences);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (verdicts[i] != Liveness::dead) job.nodes.push_back({std::move(nodes[i]), {}});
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

}  // namespace

JobListing list_job(Store& store) { return await_job(store, 0, Clock::now()); }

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

}  // namespace farpoint::detail
