// The part of Lanes that chooses the link's transport, and the lanes for each transfer.

#include <set>

#include "transfer/initiator/lanes.hpp"
#include "transfer/rail/gpu_location.hpp"

namespace farpoint::detail {
namespace {

// If the nearest pair of a transport has not answered by then, all of its pairs are tried at once.
constexpr Duration widen_after = std::chrono::seconds(1);

bool has_key(const Import& import, const RailInfo& rail) {
  return std::ranges::any_of(import.keys, [&](const RailKey& key) {
    return key.rail == rail.id && key.generation == rail.generation;
  });
}

bool is_ready(const LanePair* pair) {
  return pair->lane != nullptr && pair->lane->state == Lane::State::ready;
}

bool is_joining(const LanePair* pair) {
  return pair->dial || (pair->lane != nullptr && !is_ready(pair));
}

bool same_rails(const RailPair& a, const RailPair& b) {
  return a.local.id == b.local.id && a.remote.id == b.remote.id;
}

template <class Keep>
std::vector<LanePair*> only(std::vector<LanePair*> pairs, Keep keep) {
  std::erase_if(pairs, std::not_fn(keep));
  return pairs;
}

}  // namespace

bool Lanes::choose_transport() {
  if (!settled_ && probe_began_ == Deadline::max()) {
    probe_began_ = link_.now();
    if (local_ || !plan_.rdma) settle(transport_);
    link_.schedule();
  }
  return settled_;
}

/// Tries each RDMA family in turn, until one lane answers or all of its pairs have failed once.
void Lanes::probe() {
  while (probed_ < pairs_.size() && is_rdma(pairs_[probed_].local.transport)) {
    const std::string family = pairs_[probed_].local.transport;
    Pairs all;
    for (LanePair& pair : pairs_) {
      if (pair.local.transport == family) all.push_back(&pair);
    }
    if (std::ranges::any_of(all, is_ready)) return settle(family);
    const Pairs untried = only(all, [](const LanePair* pair) { return !pair->probed; });
    const bool widen = link_.now() >= probe_began_ + widen_after;
    const bool joining = std::ranges::any_of(all, is_joining);
    if (!untried.empty() && (widen || !joining)) {
      for (LanePair* pair : widen ? untried : Pairs{nearest(untried, "*", "*").front()}) {
        pair->probed = true;
        join(*pair);
      }
    } else if (joining) {
      if (!widen) link_.wake_at(probe_began_ + widen_after);
      return;
    } else {
      probed_ += all.size();
      probe_began_ = link_.now();
    }
  }
  if (!plan_.tcp) return give_up();
  link_.node().log_once(LogLevel::warn, fmt::format("falling back to tcp for {}", link_.name()),
                        last_error_->what());
  settle("tcp");
}

void Lanes::settle(std::string transport) {
  transport_ = std::move(transport);
  settled_ = true;
  // Each lane has a queue pair of its own. UCX could spread one lane over several, but its flush
  // and the direct path's read behind the puts would then not show that all of them have landed.
  for (std::size_t i = 0, planned = pairs_.size(); i < planned; ++i) {
    const LanePair& pair = pairs_[i];
    if (pair.socket || pair.local.transport != transport_) continue;
    for (unsigned n = 1; n < link_.node().rails.at(pair.local.id)->plan().lanes; ++n)
      pairs_.push_back({{pair.local, pair.remote}});
  }
  stripes_ = !local_ && std::ranges::count_if(pairs_, [&](const LanePair& pair) {
                          return pair.local.transport == transport_ &&
                                 pair.socket == (transport_ == "tcp");
                        }) > 1;
  if (is_rdma(transport_))
    log::info("link to {} carries its data over {}", link_.name(), transport_);
  add_streams();
}

/// If either node has progress threads, gives each pair of NICs its share of one stream for each of
/// this node's threads. The first lane is no stream, since the node itself serves it.
void Lanes::add_streams() {
  const unsigned threads = link_.node().self.threads;
  streams_ = transport_ == "tcp" && std::max(threads, peer_.threads) > 1 && !secret_.bytes.empty();
  if (!streams_) return;
  Pairs sockets;
  std::set<std::uint32_t> nics;
  for (LanePair& pair : pairs_) {
    if (!pair.socket) continue;
    sockets.push_back(&pair);
    nics.insert(pair.local.id);
  }
  const std::size_t share = (threads + nics.size() - 1) / nics.size();
  for (const LanePair* pair : sockets) {
    for (std::size_t n = pair == control_->pair ? 0 : 1; n < share; ++n)
      pairs_.push_back({{pair->local, pair->remote}, true, pair->route});
  }
}

std::string Lanes::reason(const Lane& lane) const {
  if (lane.pair == nullptr || lane.pair->local.transport == "shm")
    return "the peer is on this host";
  const bool best = transport_ == pairs_.front().local.transport || !last_error_;
  std::string why = !settled_ || (lane.pair->socket && transport_ != "tcp")
                        ? "the link's own socket carries messages until an RDMA lane is up"
                    : lane.pair->local.transport != transport_ ? "the segment needs this rail"
                    : best ? fmt::format("{} is the best transport that both offer", transport_)
                           : fmt::format("a better transport failed ({})", last_error_->what());
  if (!settled_ && !plan_.rdma) why = "tcp is the best transport that both offer";
  if (!plan_.why_not_local.empty())
    why += fmt::format(", and no shared memory ({})", plan_.why_not_local);
  return stripes_ ? why + "; of the rails that answer, these are nearest to the memory" : why;
}

std::string Lanes::describe_joining() const {
  std::vector<std::string> joining;
  for (const LanePair& pair : pairs_) {
    if (is_joining(&pair)) joining.push_back(describe(pair));
  }
  return farpoint::join(joining);
}

/// Returns the pairs of the best family that can serve this use of the segment.
Lanes::Pairs Lanes::candidates(Use use, const Import& import) {
  Pairs found;
  for (LanePair& pair : pairs_) {
    const bool chosen_family = pair.local.transport == transport_;
    const bool serves = use == Use::frames
                            ? chosen_family && pair.socket == (transport_ == "tcp")
                            : !pair.socket && has_key(import, pair.remote) &&
                                  (use == Use::rma ? local_ || chosen_family
                                                   : pair.remote.id == import.segment.atomic_rail);
    if (serves && (found.empty() || found.front()->local.transport == pair.local.transport))
      found.push_back(&pair);
  }
  if (!found.empty()) return found;
  std::optional<Error> why = missing_rail_ ? missing_rail_ : plan_.incompatibility;
  if (!why) why = last_error_;
  if (!why && transport_ == "tcp" && use == Use::rma && link_.node().forced_path != Path::direct)
    why = Error(errc::unsupported, "between hosts, device memory needs RDMA or the path direct");
  throw make_error(why ? why->code() : errc::unreachable,
                   "no rail reaches segment {} of {} for {}{}", quote(import.segment.name),
                   quote(import.peer), use == Use::nic_atomic ? "NIC atomics" : "direct access",
                   why ? fmt::format(": {}", why->what()) : "");
}

Lanes::Pairs Lanes::nearest(const Pairs& pairs, const std::string& here,
                            const std::string& there) const {
  Pairs chosen;
  const std::vector<const RailPair*> rails(pairs.begin(), pairs.end());
  for (const std::size_t i : choose_pairs(rails, link_.node().self, here, peer_, there)) {
    for (LanePair* pair : pairs) {
      if (pair == pairs[i] || (pair->socket == pairs[i]->socket && same_rails(*pair, *pairs[i])))
        chosen.push_back(pair);
    }
  }
  return chosen;
}

/// Joins the pairs that are nearest to the memory. Returns the nearest of those that are ready, or
/// else those that are joining.
Lanes::Pairs Lanes::open_pairs(Use use, const Import& import, const std::string& local_location) {
  const Pairs all = candidates(use, import);
  const auto usable = [&](const LanePair* pair) { return pair->retry_at <= link_.now(); };
  const std::string here =
      ranked_location(link_.node().self, local_location, bus_id_at(local_location));
  const std::string there = ranked_location(peer_, import.segment.location, import.segment.bus_id);
  Pairs wanted;
  do {
    wanted = nearest(only(all, usable), here, there);
    for (LanePair* pair : wanted) {
      if (!is_ready(pair) && !is_joining(pair)) join(*pair);
    }
  } while (!std::ranges::all_of(wanted, usable));
  Pairs ready = nearest(only(all, is_ready), here, there);
  // The first lane stands in for the streams on its NICs until one of them is up.
  if (streams_ && use == Use::frames && std::ranges::any_of(ready, [&](const LanePair* pair) {
        return pair != control_->pair && same_rails(*pair, *control_->pair);
      }))
    std::erase(ready, control_->pair);
  // A new link looks at every transport again.
  if (ready.empty() && wanted.empty()) give_up();
  return ready.empty() ? wanted : ready;
}

const std::vector<Lane*>& Lanes::choose_among_pairs(Use use, const Import& import,
                                                    const std::string& local_location) {
  // Frames need no key, so all segments at one location share a choice.
  const bool by_location = use == Use::frames;
  const std::tuple key(use, by_location ? 0 : import.handle,
                       by_location ? local_location + import.segment.location : local_location);
  if (const auto known = choices_.find(key); known != choices_.end()) return known->second;
  std::vector<Lane*> chosen;
  for (const LanePair* pair : only(open_pairs(use, import, local_location), is_ready)) {
    chosen.push_back(pair->lane);
    log::info("link to {}: {} is nearest to {} here and to {} there, of the rails that answer",
              link_.name(), describe(*pair), local_location, import.segment.location);
  }
  return choices_[key] = std::move(chosen);
}

std::vector<const LanePair*> Lanes::planned(Use use, const Import& import,
                                            const std::string& local_location) {
  // With one pair there is nothing to find out, so no lane is made for the answer.
  Pairs pairs = candidates(use, import);
  if (pairs.size() > 1) pairs = open_pairs(use, import, local_location);
  // A route lists two NICs once, however many lanes join them.
  return {pairs.begin(), std::ranges::unique(pairs, [](const LanePair* a, const LanePair* b) {
                           return same_rails(*a, *b);
                         }).begin()};
}

void Lanes::forget(const Import& import) {
  for (const auto& lane : lanes_) lane->drop_keys(import.handle);
  choices_.clear();
}

}  // namespace farpoint::detail
