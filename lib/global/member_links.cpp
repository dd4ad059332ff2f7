#include "global/member_links.hpp"

#include "base/log.hpp"

namespace farpoint::global::detail {

using namespace std::chrono_literals;
using farpoint::detail::Handles;
using farpoint::detail::Reactor;

/// The put of a long write.
class MemberLinks::Put final : public farpoint::detail::OperationOf<void> {
 public:
  Put(const MemberLinks& links, Member home, std::shared_ptr<Call> call)
      : OperationOf(links.ends_[home - 1].outgoing->pipeline(), Kind::put, links.core_.timeout({})),
        link_(*links.ends_[home - 1].outgoing),
        protocol_(links.protocol_),
        home_(home),
        call_(std::move(call)) {
    observed = true;
    const farpoint::detail::RemoteHandle& segment =
        *Handles::pointer_of(links.ends_[home - 1].info.segment);
    set_block({call_->data.data(), call_->request.offset, call_->data.size()},
              segment.share(*segment.only));
  }

 private:
  void on_finish() override {
    const auto protocol = protocol_.lock();
    if (protocol && !link_.failure()) protocol->edit_session(home_).put_ended(*call_, error());
  }

  Link& link_;
  std::weak_ptr<Protocol> protocol_;
  Member home_;
  std::shared_ptr<Call> call_;
};

MemberLinks::MemberLinks(Node node, std::string key, const Protocol::Settings& settings,
                         std::vector<MemberInfo> infos)
    : node_(std::move(node)),
      core_(Handles::of(node_)),
      key_(std::move(key)),
      self_(settings.self),
      names_(settings.names),
      protocol_(
          std::make_shared<Protocol>(core_.reactor(), static_cast<Network&>(*this), settings)) {
  ends_.reserve(infos.size());
  for (MemberInfo& info : infos) ends_.push_back({std::move(info)});
  const Reactor::Change change(core_.reactor(), Reactor::Then::leave);
  core_.require_open();
  place_ = core_.engine().self().place;
  if (ends_.size() > 1) thread_ = start_thread("fp-space", [this] { repair_links(); });
  for (Member member = 1; member <= ends_.size(); ++member) {
    if (member == self_) continue;
    Ends& ends = ends_[member - 1];
    const farpoint::detail::NodeInfo& peer = Handles::of(ends.info.ep).state->link->peer_info();
    ends.presence.incarnation = peer.peer.incarnation;
    ends.presence.place = peer.place;
    ends.presence.pid = peer.peer.pid;
  }
  core_.engine().services()[ends_[self_ - 1].info.service] = this;
  node_ends_ = core_.engine().make_request<farpoint::detail::TimedRequest<void>>();
  node_ends_->observed = true;
  node_ends_->on_end = [this] { protocol_->fail(farpoint::detail::node_closed_error()); };
  core_.reactor().schedule(*protocol_);
}

MemberLinks::~MemberLinks() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
  const Reactor::Change change(core_.reactor(), Reactor::Then::leave);
  protocol_->leave();
  node_ends_->on_end = nullptr;
  core_.engine().services().erase(ends_[self_ - 1].info.service);
  node_ends_.reset();
  protocol_.reset();
}

void MemberLinks::open_sessions() {
  const Reactor::Change change(core_.reactor(), Reactor::Then::leave);
  opened_ = true;
  for (Member member = 1; member <= ends_.size(); ++member) {
    if (member != self_) attach(member);
  }
}

void MemberLinks::attach(Member member) {
  Ends& ends = ends_[member - 1];
  const std::shared_ptr<Link>& link = Handles::of(ends.info.ep).state->link;
  if (!link->check_alive()) return ask_for_repair(member);
  ends.outgoing = link;
  protocol_->edit_home().member_back(member);
  protocol_->edit_session(member).link_up();
}

Session::Context MemberLinks::counts() const {
  const Reactor::Lock lock(core_.reactor());
  return protocol_->counts();
}

MemberInfo MemberLinks::current(Member member) const {
  const Reactor::Lock lock(core_.reactor());
  return ends_[member - 1].info;
}

bool MemberLinks::can_stop_puts(Member home) const {
  const Reactor::Lock lock(core_.reactor());
  const Ends& ends = ends_[home - 1];
  // A link on one host ends only once its initiator has let go of what it may have mapped.
  if (!ends.outgoing || ends.outgoing->lanes().local()) return false;
  const farpoint::detail::Import& heap = *Handles::of(ends.info.segment).only;
  return heap.path == Path::carried || heap.transport == "rc";
}

void MemberLinks::submit(Member home, std::span<const std::shared_ptr<Call>> calls) const {
  const Reactor::Change change(core_.reactor());
  for (const auto& call : calls) protocol_->submit(home, call);
}

void MemberLinks::tell(Member home, const Message& message) const {
  const Reactor::Change change(core_.reactor());
  protocol_->edit_session(home).tell(message);
}

void MemberLinks::send_request(Member home, Bytes frame) {
  if (const Ends& ends = ends_[home - 1]; ends.outgoing)
    ends.outgoing->ask_service({ends.info.service, ends_[self_ - 1].info.service}, frame);
}

void MemberLinks::send_answer(Member caller, Bytes frame) {
  if (const auto link = ends_[caller - 1].incoming.lock())
    link->answer_service({ends_[caller - 1].info.service, ends_[self_ - 1].info.service}, frame);
}

void MemberLinks::start_put(Member home, std::shared_ptr<Call> call) {
  const auto put = std::make_shared<Put>(*this, home, std::move(call));
  const Ends& ends = ends_[home - 1];
  ends.outgoing->pipeline().post(*put, put, Handles::of(ends.info.ep).state);
}

void MemberLinks::cut_link_to(Member home, const Error& why) {
  if (const auto& link = ends_[home - 1].outgoing) link->fail(why);
}

void MemberLinks::cut_link_from(Member caller) {
  if (const auto link = ends_[caller - 1].incoming.lock())
    link->end("a write to a global address space took too long", {});
}

unsigned MemberLinks::end_mappings_of(Member member) {
  const Ends& ends = ends_[member - 1];
  unsigned count = 0;
  // A link that a newer one has replaced stays in this list for as long as it has mappings.
  for (const auto& link : core_.engine().acceptor().links(ends.info.name)) {
    if (link->peer().incarnation != ends.presence.incarnation || !link->may_have_mapped()) continue;
    ++count;
    link->end("its initiator has been expelled from a global address space", {});
    link->when_gone([this, member, alive = std::weak_ptr(node_ends_)] {
      if (!alive.expired()) protocol_->edit_home().mapping_ended(member);
    });
  }
  return count;
}

Member MemberLinks::member_of(std::uint64_t service) const {
  const auto found =
      std::ranges::find(ends_, service, [](const Ends& ends) { return ends.info.service; });
  return found == ends_.end() ? 0 : static_cast<Member>(found - ends_.begin()) + 1;
}

void MemberLinks::requested(IncomingLink& link, std::uint64_t from, Bytes body) {
  const Member member = member_of(from);
  if (member == 0 || member == self_ || body.empty()) return;
  Ends& ends = ends_[member - 1];
  if (ends.incoming.lock().get() != &link) {
    // The node has ended the member's older link before it accepted this one.
    protocol_->edit_home().session_ended(member);
    ends.incoming = std::static_pointer_cast<IncomingLink>(link.shared_from_this());
    link.when_gone([this, member, &link, alive = std::weak_ptr(node_ends_)] {
      if (alive.expired() || ends_[member - 1].incoming.lock().get() != &link) return;
      ends_[member - 1].incoming.reset();
      protocol_->edit_home().session_ended(member);
    });
    if (!ends.outgoing && opened_) ask_for_repair(member);
  }
  protocol_->edit_home().receive(member, body);
}

void MemberLinks::answered(Link& link, std::uint64_t from, Bytes body) {
  const Member member = member_of(from);
  if (member == 0) return;
  if (body.empty()) {
    lose(member, "has left", true);
  } else if (ends_[member - 1].outgoing.get() == &link) {
    protocol_->edit_session(member).receive(body);
  }
}

void MemberLinks::link_failed(Link& link) {
  for (Member member = 1; member <= ends_.size(); ++member) {
    if (ends_[member - 1].outgoing.get() != &link) continue;
    ends_[member - 1].outgoing.reset();
    protocol_->edit_session(member).link_down();
    ask_for_repair(member);
  }
}

void MemberLinks::ask_for_repair(Member member) {
  if (protocol_->session(member).has_ended()) return;
  const std::scoped_lock lock(mutex_);
  to_repair_ |= member_bit(member);
  changed_.notify_one();
}

void MemberLinks::lose(Member member, const char* how, bool certain) {
  protocol_->edit_session(member).fail(
      make_error(errc::peer_lost, "{} {}", names_[member - 1], how), certain);
  protocol_->edit_home().member_lost(member, certain);
}

void MemberLinks::repair_links() {
  const UseReserve reserve;
  std::map<Member, Repair> repairs;
  Backoff pause(1ms, 50ms);
  Backoff probe_pause(10ms, 1s);
  for (Deadline next_probe;;) {
    {
      std::unique_lock lock(mutex_);
      const auto asked = [&] { return stopping_ || to_repair_ != 0; };
      if (repairs.empty()) {
        changed_.wait(lock, asked);
      } else {
        // A member that the probes have lost may have been only cut off, and is looked for rarely.
        const bool all_lost =
            std::ranges::all_of(repairs, [](auto& each) { return each.second.lost; });
        changed_.wait_for(lock, all_lost ? Duration(10s) : pause.next(), asked);
      }
      if (stopping_) break;
      for_each_member(std::exchange(to_repair_, 0), [&](Member member) {
        repairs[member].lost = false;
        pause.reset();
        probe_pause.reset();
        next_probe = {};
      });
    }
    for (auto each = repairs.begin(); each != repairs.end();)
      each = reconnect(each->first, each->second) ? repairs.erase(each) : std::next(each);
    if (!repairs.empty() && Clock::now() >= next_probe) {
      probe(repairs);
      next_probe = deadline_after(probe_pause.next());
    }
  }
}

/// Takes the next step towards a new link. Returns whether nothing is left to do.
bool MemberLinks::reconnect(Member member, Repair& repair) try {
  {
    const Reactor::Lock lock(core_.reactor());
    if (ends_[member - 1].outgoing || protocol_->session(member).has_ended()) return true;
  }
  if (repair.lost || Clock::now() < repair.retry_at) return false;
  MemberInfo info = current(member);
  if (!repair.connecting.valid()) repair.connecting = node_.connect(info.name);
  if (!repair.connecting.done()) return false;
  info.ep = repair.connecting.wait();
  const bool restarted = info.ep.peer().incarnation != ends_[member - 1].presence.incarnation;
  if (!restarted && !repair.opening.valid()) {
    repair.opening = info.ep.open(key_);
    // If the member has left, this is answered at once, and the open only at its deadline.
    const Reactor::Change change(core_.reactor());
    Handles::of(info.ep).state->link->ask_service({info.service, ends_[self_ - 1].info.service},
                                                  {});
  }
  if (!restarted && !repair.opening.done()) return false;
  if (!restarted) info.segment = repair.opening.wait();
  const Reactor::Change change(core_.reactor(), Reactor::Then::leave);
  if (protocol_->session(member).has_ended()) return true;
  if (restarted || info.segment.metadata() != std::to_string(info.service)) {
    // Another run has its name, which does not show that this one has stopped.
    protocol_->edit_session(member).fail(
        make_error(errc::peer_lost, "{} has been replaced by a new run", names_[member - 1]), true);
    protocol_->edit_home().member_lost(member, false);
  } else {
    std::swap(ends_[member - 1].info, info);
    attach(member);
  }
  return true;
} catch (const Error& error) {
  log::debug("cannot connect to {} again: {}", names_[member - 1], error.what());
  repair.give_up_attempt();
  repair.retry_at = deadline_after(50ms);
  return false;
}

void MemberLinks::probe(std::map<Member, Repair>& repairs) try {
  using farpoint::detail::Liveness;
  const auto judge = [&](Member member, bool lost, bool certain) {
    repairs[member].lost = lost;
    if (!lost) return;
    repairs[member].give_up_attempt();
    const Reactor::Change change(core_.reactor(), Reactor::Then::leave);
    lose(member, "has died or left", certain);
  };
  // On this host the kernel knows, even while the store is down.
  std::vector<Member> elsewhere;
  for (const auto& [member, repair] : repairs) {
    const Liveness found = probe_on_this_host(ends_[member - 1].presence, place_);
    if (found == Liveness::unknown) {
      elsewhere.push_back(member);
    } else {
      judge(member, found == Liveness::dead, true);
    }
  }
  if (elsewhere.empty()) return;
  const std::vector<Peer> peers = node_.peers();
  for (const Member member : elsewhere) {
    const std::uint64_t incarnation = ends_[member - 1].presence.incarnation;
    judge(member, std::ranges::count(peers, incarnation, &Peer::incarnation) == 0, false);
  }
} catch (const Error& error) {
  log::debug("cannot tell whether the members of a space live: {}", error.what());
}

}  // namespace farpoint::global::detail
