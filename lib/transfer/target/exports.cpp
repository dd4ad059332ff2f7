#include "transfer/target/exports.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"
#include "transfer/rail/gpu_location.hpp"
#include "transfer/wire/checksummed_json.hpp"

namespace farpoint::detail {
namespace {

std::vector<RailKey> with_key(std::vector<RailKey> keys, const Domain& domain,
                              const ucp::Memory& memory) {
  std::erase_if(keys, [&](const RailKey& key) { return key.rail == domain.rail; });
  if (memory) keys.push_back({domain.rail, domain.generation, std::string(text_of(memory.pack()))});
  return keys;
}

std::vector<ucp::Memory> register_regions(const Export& segment, const Domain& domain) {
  std::vector<ucp::Memory> all;
  all.reserve(segment.regions->all.size());
  for (const auto& region : segment.regions->all) all.push_back(region->register_with(domain));
  return all;
}

}  // namespace

void Exports::add(const std::shared_ptr<Export>& segment) {
  SegmentInfo& info = segment->info;
  if (by_name_.contains(info.name)) {
    throw make_error(errc::name_taken, "this node already has a segment {}; withdraw it first",
                     quote(info.name));
  }
  if (info.file && info.atomics == AtomicAgent::nic) {
    throw make_error(errc::unsupported, "segment {} is a file, so leave its atomics to the CPU",
                     quote(info.name));
  }
  const std::vector<Domain> domains = info.file ? std::vector<Domain>() : node_.domains();
  if (info.atomics == AtomicAgent::nic) {
    const auto agent = std::ranges::find_if(domains, [&](const Domain& domain) {
      return does_atomics(node_.rails[domain.rail]->info().transport);
    });
    if (agent == domains.end()) {
      throw make_error(errc::unsupported,
                       "segment {} asks for NIC atomics, and this node has no rc or dc rail; leave "
                       "them to the CPU",
                       quote(info.name));
    }
    info.atomic_rail = agent->rail;
  }
  for (std::size_t i = 0; RegionInfo & region : info.regions()) {
    Region& memory = *segment->regions->all[i++];
    for (const Domain& domain : domains)
      region.keys = with_key(std::move(region.keys), domain, memory.registration(domain));
    region.bus_id = bus_id_at(region.location);
  }
  info.incarnation = node_.self.peer.incarnation;
  info.generation = ++generations_;
  // The store's record also has the node's name, whose bytes may each take six in JSON.
  if (!info.several.empty() && encode(info).size() > max_record_size - 8 * limits::name_size)
    throw make_error(errc::too_large, "segment {} has too many regions for one record; split it",
                     quote(info.name));
  all_.add(segment);
  by_name_.emplace(info.name, segment);
  if (!segment->hidden) reveal(*segment);
}

void Exports::reveal(Export& segment) {
  segment.hidden = false;
  const std::string& name = segment.info.name;
  for (auto entry = awaiting_publication_.begin(); entry != awaiting_publication_.end();) {
    auto& [link, opens] = *entry;
    for (auto open = opens.lower_bound({name, 0}); open != opens.end() && open->first == name;
         open = opens.erase(open))
      link->tell_published(open->second);
    entry = opens.empty() ? awaiting_publication_.erase(entry) : std::next(entry);
  }
}

void Exports::withdraw(Export& segment) {
  if (std::exchange(segment.withdrawn, true)) return;
  by_name_.erase(segment.info.name);
  while (!segment.grants.empty()) grants_.revoke(*segment.grants.front());
  for (const auto& [link, handle] : segment.importers) link->revoke(handle);
  if (segment.released()) release(segment);
}

void Exports::close() {
  by_name_.clear();
  for (const auto& segment : all_.alive()) {
    if (segment->released()) continue;
    segment->withdrawn = true;
    segment->importers.clear();
    while (!segment->grants.empty()) grants_.revoke(*segment->grants.front());
    release(*segment);
  }
}

std::shared_ptr<Export> Exports::find(std::string_view name, Importer& link, std::uint64_t id) {
  const auto found = by_name_.find(name);
  if (found != by_name_.end() && !found->second->hidden) return found->second;
  awaiting_publication_[&link].emplace(name, id);
  return nullptr;
}

void Exports::forget(std::string_view name, Importer& link, std::uint64_t id) {
  if (const auto entry = awaiting_publication_.find(&link); entry != awaiting_publication_.end())
    entry->second.erase({std::string(name), id});
}

void Exports::remove_importer(Export& segment, Importer& link) {
  segment.importers.erase(&link);
  if (segment.released()) release(segment);
}

void Exports::release(Export& segment) {
  segment.regions.reset();
  segment.file = {};
  if (segment.orphaned) node_.loop.callbacks().post([backing = std::move(segment.backing)] {});
  for (const auto& call : std::exchange(segment.when_released, {})) call();
}

void Exports::register_unlocked(Reactor& reactor, const Domain& domain,
                                const std::function<void(const Registrations&)>& use) {
  // Each further round takes the segments that the program has added during the one before.
  constexpr int max_rounds = 4;
  std::vector<std::shared_ptr<Export>> held;
  Registrations made;
  const auto let_go = [&] {
    made.clear();
    for (const auto& segment : std::exchange(held, {})) {
      segment->registering = false;
      if (segment->released()) release(*segment);
    }
  };
  try {
    for (int round = 0;; ++round) {
      {
        const Reactor::Change change(reactor, Reactor::Then::leave);
        for (const auto& [name, segment] : by_name_) {
          if (segment->file || segment->registering) continue;
          held.push_back(segment);
          segment->registering = true;
        }
        if (made.size() == held.size() || round == max_rounds) {
          use(made);
          return let_go();
        }
      }
      for (const auto& segment : std::span(held).subspan(made.size()))
        made.emplace(segment, register_regions(*segment, domain));
    }
  } catch (...) {
    const Reactor::Change change(reactor, Reactor::Then::leave);
    let_go();
    throw;
  }
}

std::vector<std::shared_ptr<Export>> Exports::move_to(const Domain& domain,
                                                      const Registrations& made) {
  std::vector<std::shared_ptr<Export>> segments;
  std::vector<std::pair<ucp::Memory, std::vector<RailKey>>> fresh;  // For each region.
  for (const auto& [name, segment] : by_name_) {
    if (segment->file) continue;
    const auto found = made.find(segment);
    const std::vector<ucp::Memory> memory =
        found != made.end() ? found->second : register_regions(*segment, domain);
    for (std::size_t i = 0; i < memory.size(); ++i)
      fresh.emplace_back(memory[i], with_key(segment->info.regions()[i].keys, domain, memory[i]));
    segments.push_back(segment);
  }
  auto next = fresh.begin();
  for (const auto& segment : segments) {
    for (std::size_t i = 0; i < segment->regions->all.size(); ++i, ++next) {
      segment->regions->all[i]->adopt(domain, std::move(next->first));
      segment->info.regions()[i].keys = std::move(next->second);
    }
    segment->info.generation = ++generations_;
  }
  return segments;
}

}  // namespace farpoint::detail
