#include "transfer/target/exports.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

std::vector<RailKey> with_key(std::vector<RailKey> keys, const Domain& domain,
                              const ucp::Memory& memory) {
  std::erase_if(keys, [&](const RailKey& key) { return key.rail == domain.rail; });
  if (memory) keys.push_back({domain.rail, domain.generation, std::string(text_of(memory.pack()))});
  return keys;
}

}  // namespace

void Exports::add(const std::shared_ptr<Export>& segment) {
  SegmentInfo& info = segment->info;
  if (by_name_.contains(info.name)) {
    throw make_error(errc::name_taken, "this node already has a segment {}; withdraw it first",
                     quote(info.name));
  }
  const std::vector<Domain> domains = node_.domains();
  if (info.atomics == AtomicAgent::nic) {
    const auto agent = std::ranges::find_if(domains, &Domain::does_rma);
    if (agent == domains.end()) {
      throw make_error(errc::unsupported,
                       "segment {} asks for NIC atomics, and this node has no rc or dc rail; leave "
                       "them to the CPU",
                       quote(info.name));
    }
    info.atomic_rail = agent->rail;
  }
  for (const Domain& domain : domains) {
    info.keys = with_key(std::move(info.keys), domain, segment->region->registration(domain));
  }
  info.incarnation = node_.self.peer.incarnation;
  info.generation = ++generations_;
  by_name_.emplace(info.name, segment);
  if (!segment->hidden) reveal(*segment);
}

void Exports::reveal(Export& segment) {
  segment.hidden = false;
  for (Importer* link : std::exchange(awaiting_publication_, {})) link->tell_published();
}

void Exports::withdraw(Export& segment) {
  if (std::exchange(segment.withdrawn, true)) return;
  by_name_.erase(segment.info.name);
  for (const auto& [link, handle] : segment.importers) link->revoke(handle);
  if (segment.importers.empty()) release(segment);
}

std::shared_ptr<Export> Exports::find(std::string_view name, Importer& link) {
  const auto found = by_name_.find(name);
  if (found != by_name_.end() && !found->second->hidden) return found->second;
  awaiting_publication_.insert(&link);
  return nullptr;
}

void Exports::remove_importer(Export& segment, Importer& link) {
  segment.importers.erase(&link);
  if (segment.released()) release(segment);
}

void Exports::release(Export& segment) {
  segment.region.reset();
  if (segment.orphaned) node_.loop.callbacks().post([backing = std::move(segment.backing)] {});
  for (const auto& call : std::exchange(segment.when_released, {})) call();
}

std::vector<std::shared_ptr<Export>> Exports::move_to(const Domain& domain) {
  std::vector<std::shared_ptr<Export>> segments;
  std::vector<std::pair<ucp::Memory, std::vector<RailKey>>> fresh;
  for (const auto& [name, segment] : by_name_) {
    const ucp::Memory memory = segment->region->register_with(domain);
    fresh.emplace_back(memory, with_key(segment->info.keys, domain, memory));
    segments.push_back(segment);
  }
  for (std::size_t i = 0; i < segments.size(); ++i) {
    Export& segment = *segments[i];
    segment.region->adopt(domain, std::move(fresh[i].first));
    segment.info.keys = std::move(fresh[i].second);
    segment.info.generation = ++generations_;
  }
  return segments;
}

}  // namespace farpoint::detail
