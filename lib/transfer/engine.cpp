#include "transfer/engine.hpp"

#include <future>

#include "base/text.hpp"
#include "transfer/socket/unix_socket.hpp"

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
            .forced_path = settings.path,
            .timeout = settings.timeout,
            .interfaces = settings.interfaces,
            .dial = std::bind_front(&Connections::dial, &connections_),
            .open_software_rail = std::bind_front(&Engine::open_software_rail, this)},
      identity_{reactor_, node_.self, std::move(settings.token), settings.encrypt},
      find_interfaces_(std::move(settings.find_interfaces)) {
  connections_.events.new_lane = [this](Connection& connection, const Frame& frame) {
    acceptor_->receive(connection, frame);
  };
  for (const RailPlan& plan : settings.rails) {
    const std::optional<Gid> gid = pinned_gid_ ? std::nullopt : best_gid(plan);
    try {
      node_.rails.push_back(
          std::make_shared<Rail>(plan, node_.rails.size(), 1, gid, pinned_gid_, node_.ticket));
    } catch (const Error& error) {
      // UCX's shared memory serves only the direct path, so the node can do without it.
      if (plan.transport != "shm") throw;
      log::info("no direct path in shared memory: {}", error.what());
      continue;
    }
    attach(*node_.rails.back());
    node_.self.rails.push_back(node_.rails.back()->info());
  }
  listen(settings);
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
  rail.attach(reactor_, {std::bind_front(&Acceptor::requested, acceptor_.get()),
                         std::bind_front(&Acceptor::joined, acceptor_.get())});
}

void Engine::listen(const Settings& settings) {
  if (!node_.self.local_transports.empty()) {
    unix_socket_ = listen_unix(self().peer.incarnation);
    connections_.listener().add(unix_socket_.get());
  }
  if (!settings.listen) return;
  node_.self.addresses =
      ports_.emplace(*settings.listen, connections_.listener(), node_.interfaces).addresses();
}

Stats Engine::stats() {
  node_.meters.reset_in_flight();
  for (const auto& [epoch, link] : initiator_.links()) link->update_meters();
  Stats stats{.rails = {}, .traffic = node_.meters.read()};
  for (const auto& rail : node_.rails) {
    if (rail->info().transport != "tcp")
      stats.rails.push_back({rail->info().transport, rail->info().device, !rail->down()});
  }
  if (!node_.self.tcp) return stats;
  for (const std::string& interface : node_.interfaces) stats.rails.push_back({"tcp", interface});
  return stats;
}

void Engine::follow_network(const NodeInfo& published, Republish republish) {
  const Reactor::Lock lock(reactor_);
  republish_ = std::move(republish);
  // A peer that read the record at once may have had a rail opened already.
  if (published.rails != node_.self.rails) republish_(node_.self, {});
  if (!find_interfaces_ && !RailWatch::needed(node_.rails)) return;
  node_.rail_watch = std::make_unique<RailWatch>(
      reactor_, node_.rails, pinned_gid_,
      RailWatch::Events{std::bind_front(&Engine::set_rail, this),
                        std::bind_front(&Engine::network_changed, this)});
}

void Engine::network_changed() {
  if (!find_interfaces_) return;
  std::vector<std::string> interfaces = find_interfaces_();
  const Reactor::Change change(reactor_, Reactor::Then::leave);
  node_.interfaces = std::move(interfaces);
  const std::optional<Error> failure = ports_->update(node_.interfaces);
  if (std::exchange(node_.self.addresses, ports_->addresses()) != ports_->addresses())
    republish_(node_.self, {});
  if (failure) throw Error(*failure);
}

/// Adds a rail, or replaces the one with its id. If this throws, nothing has changed.
void Engine::set_rail(std::shared_ptr<Rail> fresh) {
  attach(*fresh);
  const auto segments = target_.exports.move_to(fresh->domain());
  const RailInfo info = fresh->info();
  node_.rails.resize(std::max<std::size_t>(node_.rails.size(), info.id + 1));
  node_.self.rails.resize(node_.rails.size());
  const std::shared_ptr<Rail> old = std::exchange(node_.rails[info.id], std::move(fresh));
  node_.self.rails[info.id] = info;
  if (republish_) republish_(node_.self, segments);
  if (!old) return;
  old->shut_down(
      make_error(errc::unreachable, "the rail on {} was rebuilt; connect again", info.device));
  for (const auto& link : acceptor_->links()) link->tell_rail(info);
  for (const auto& [epoch, link] : initiator_.links()) link->lanes().retry_pairs();
}

void Engine::open_software_rail(std::string_view family, const Connection& connection) {
  const bool tcp = family != "shm";
  if (tcp && (identity_.encrypt || !node_.self.tcp)) {
    throw make_error(errc::unsupported, "{} opens no port of UCX's, since it {}",
                     quote(self().peer.name),
                     identity_.encrypt ? "has `encrypt` set" : "does not use tcp");
  }
  const RailPlan plan =
      plan_software_rail(family, connection.local() ? "lo" : connection.labels().local_device);
  const auto known = std::ranges::find_if(node_.rails, [&](const auto& rail) {
    return rail->info().transport == plan.transport && rail->info().device == plan.device;
  });
  const bool replaces = known != node_.rails.end();
  if (replaces && !(*known)->stale()) return;
  const SignalBlock signals;  // The threads that UCX starts inherit this mask.
  require_descriptors(descriptors_per_rail, "cannot open a rail");
  if (tcp) ucp::refresh_resources();
  set_rail(std::make_shared<Rail>(plan, known - node_.rails.begin(),
                                  replaces ? (*known)->info().generation + 1 : 1, std::nullopt,
                                  std::nullopt, node_.ticket));
  if (!tcp || replaces) return;
  log::at(node_.forced_path == Path::direct ? LogLevel::info : LogLevel::warn,
          "opened UCX's tcp port on {}, which checks nobody, for the path direct with {}",
          plan.device, quote(connection.peer.peer.name));
}

bool Engine::links_end_within(Duration time) {
  State never;
  for (const Deadline deadline = deadline_after(time); Clock::now() < deadline;
       reactor_.wait(never, deadline_after(250us))) {
    const Reactor::Change change(reactor_);
    if (connections_.close_idle() && initiator_.links().empty() && acceptor_->links().empty())
      return true;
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
    ports_.reset();
    connections_.stop();
    unix_socket_ = {};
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
