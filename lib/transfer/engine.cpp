#include "transfer/engine.hpp"

#include <future>

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// When a node ends, its peers get this long to hang up, and then UCX gets this long to close.
constexpr Duration farewell_time = 1s;
constexpr Duration closing_time = 5s;

}  // namespace

Engine::Engine(NodeInfo self, Settings settings)
    : pinned_gid_(settings.gid_index),
      reactor_(std::move(settings.executor)),
      node_{.loop = reactor_,
            .self = std::move(self),
            .born = static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch() /
                                               1ns),
            .forced_path = settings.path,
            .timeout = settings.timeout,
            .connect_local = [this](std::uint64_t peer) {
              return ShmChannel::connect(reactor_, peer);
            }} {
  for (const RailPlan& plan : settings.rails) {
    const std::optional<Gid> gid = pinned_gid_ ? std::nullopt : best_gid(plan);
    try {
      node_.rails.push_back(std::make_shared<Rail>(plan, node_.rails.size(), 1, gid, pinned_gid_));
    } catch (const Error& error) {
      // UCX's shared memory serves only the direct path, so the node can do without it.
      if (plan.transport != "shm") throw;
      log::info("no direct path in shared memory: {}", error.what());
      continue;
    }
    attach(*node_.rails.back());
    node_.self.rails.push_back(node_.rails.back()->info());
  }
  if (!node_.self.local_transports.empty()) listen();
  // Wait until the service thread holds the arena's mutex, or a peer would take this node for dead.
  const auto live = std::make_shared<std::promise<void>>();
  reactor_.start([this, live](const std::function<void()>& serve) {
    arena_.live_during([&] {
      live->set_value();
      serve();
    });
  });
  live->get_future().wait();
}

Engine::~Engine() {
  shut_down();
  reactor_.stop();
}

void Engine::attach(Rail& rail) {
  rail.attach(reactor_, [this](const Rail& from, const Frame& frame) {
    return from_initiator(frame.header.type)
               ? acceptor_->receive(frame, {IncomingLink::Medium::rail, from.info().id})
               : initiator_.receive(frame);
  });
}

void Engine::listen() {
  listener_ = std::make_shared<ShmListener>(reactor_, self().peer.incarnation, [this](Fd socket) {
    auto channel = std::make_unique<ShmChannel>(reactor_, std::move(socket), &arena_);
    ShmChannel& adopted = *channel;
    acceptor_->adopt(std::move(channel));
    adopted.readable();
  });
}

Stats Engine::stats() {
  node_.meters.reset_in_flight();
  for (const auto& [epoch, link] : initiator_.links()) link->update_meters();
  Stats stats{.rails = {}, .traffic = node_.meters.read()};
  for (const auto& rail : node_.rails)
    stats.rails.push_back({rail->info().transport, rail->info().device, !rail->down()});
  return stats;
}

void Engine::observe(Observer observer) {
  const Reactor::Lock lock(reactor_);
  observer_ = std::move(observer);
  target_.on_broken = observer_.vanished;
  if (!RailWatch::needed(node_.rails)) return;
  node_.rail_watch = std::make_unique<RailWatch>(reactor_, node_.rails, pinned_gid_,
                                                 std::bind_front(&Engine::replace_rail, this));
}

/// If this throws, nothing has changed.
void Engine::replace_rail(std::shared_ptr<Rail> fresh, OldLinks old_links) {
  attach(*fresh);
  const auto segments = target_.exports.move_to(fresh->domain());
  const RailInfo info = fresh->info();
  const std::shared_ptr<Rail> old = std::exchange(node_.rails[info.id], std::move(fresh));
  node_.self.rails[info.id] = info;
  observer_.rebuilt(node_.self, segments);
  if (old_links == OldLinks::keep) return;
  old->shut_down(
      make_error(errc::unreachable, "the rail on {} was rebuilt; connect again", info.device));
  for (const auto& link : acceptor_->links()) link->tell_rail(info);
  for (const auto& [epoch, link] : initiator_.links()) link->rejoin_soon();
}

bool Engine::links_end_within(Duration time) {
  State never;
  for (const Deadline deadline = deadline_after(time); Clock::now() < deadline;
       reactor_.wait(never, deadline_after(250us))) {
    const Reactor::Lock lock(reactor_);
    if (initiator_.links().empty() && acceptor_->links().empty()) return true;
  }
  return false;
}

void Engine::shut_down() {
  if (std::exchange(shut_down_, true)) return;
  std::shared_ptr<State> drained;
  std::unique_ptr<RailWatch> watch;
  {
    const Reactor::Change change(reactor_);
    for (const auto& request : requests_.alive()) request->cancel();
    target_.inbox.cancel_all();
    drained = initiator_.flush(Duration::max());
    watch = std::move(node_.rail_watch);
  }
  watch.reset();
  // Each operation that it waits for has a deadline of its own.
  reactor_.wait(*drained, Deadline::max());
  {
    const Reactor::Change change(reactor_);
    listener_.reset();
    acceptor_->close();
    for (const auto& link : acceptor_->links()) link->end("its node has ended", farewell_time);
    for (const auto& [epoch, link] : initiator_.links())
      link->fail(Error(errc::cancelled, "this node has ended"));
  }
  if (links_end_within(farewell_time)) return;
  {
    const Reactor::Change change(reactor_);
    for (const auto& link : acceptor_->links()) link->abandon();
  }
  if (links_end_within(closing_time)) return;
  // UCX still refers to them, and would call into freed memory.
  log::warn("UCX did not close every connection; their memory is left allocated");
  const Reactor::Lock lock(reactor_);
  std::ignore = new std::tuple(initiator_.links(), acceptor_->links(), node_.rails);
}

}  // namespace farpoint::detail
