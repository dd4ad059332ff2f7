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
      threads_(reactor_, settings.threads),
      node_{.loop = reactor_,
            .self = std::move(self),
            .forced_path = settings.path,
            .timeout = settings.timeout,
            .cuda_ipc = settings.cuda_ipc,
            .interfaces = settings.interfaces,
            .dial = std::bind_front(&Connections::dial, &connections_),
            .open_software_rail = std::bind_front(&Engine::open_software_rail, this)},
      identity_{reactor_, node_.self, std::move(settings.token), settings.encrypt},
      find_interfaces_(std::move(settings.find_interfaces)) {
  connections_.events.new_lane = [this](Connection& connection, const Frame& frame) {
    acceptor_->receive(connection, frame);
  };
  open_rails(settings.rails, [&](const RailPlan& plan) {
    const std::optional<Gid> gid = pinned_gid_ ? std::nullopt : best_gid(plan);
    auto rail = std::make_shared<Rail>(plan, node_.rails.size(), 1, gid, pinned_gid_, node_.ticket);
    attach(*rail);
    node_.self.rails.push_back(rail->info());
    node_.rails.push_back(std::move(rail));
  });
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
  stop_threads();
}

void Engine::attach(Rail& rail) {
  rail.attach(reactor_, threads_.for_rail(rail.info().device, rail.info().id),
              {std::bind_front(&Acceptor::requested, acceptor_.get()),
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
  Stats stats{.rails = {}, .traffic = node_.meters.read(), .inbox = target_.inbox.depth()};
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
      RailWatch::Events{std::bind_front(&Engine::replace_rail, this),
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

/// Called without the lock, which would stop the whole node for as long as its memory is pinned.
void Engine::replace_rail(std::shared_ptr<Rail> fresh) {
  const Domain domain = fresh->domain();
  ucp::Context old;  // Closing it unpins the memory, which is slow too.
  target_.exports.register_unlocked(reactor_, domain, [&](const Exports::Registrations& made) {
    old = node_.rails.at(domain.rail)->domain().context;
    set_rail(std::move(fresh), made);
  });
}

/// Adds a rail, or replaces the one with its id. If this throws, nothing has changed.
void Engine::set_rail(std::shared_ptr<Rail> fresh, const Exports::Registrations& made) {
  attach(*fresh);
  const auto segments = target_.exports.move_to(fresh->domain(), made);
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

void Engine::cancel_waiting() {
  for (const auto& request : requests_.alive()) request->cancel();
  target_.inbox.cancel_all();
}

void Engine::begin_shut_down() {
  if (drained_) return;
  cancel_waiting();
  drained_ = initiator_.close_endpoints();
}

std::optional<Error> Engine::shut_down(Duration patience) {
  if (std::exchange(shut_down_, true)) return std::nullopt;
  std::unique_ptr<RailWatch> watch;
  {
    const Reactor::Change change(reactor_);
    begin_shut_down();
    watch = std::move(node_.rail_watch);
  }
  watch.reset();
  // Each operation that it waits for has a deadline of its own.
  reactor_.wait(*drained_, Deadline::max());
  std::optional<Error> failure = end_links(patience);
  const Reactor::Change change(reactor_);
  cancel_waiting();  // A receive whose sender gave up meanwhile has begun to wait again.
  target_.exports.close();
  return failure;
}

// The service thread ends last, since it has to take what the progress threads leave.
void Engine::stop_threads() {
  {
    const Reactor::Lock lock(reactor_);
    threads_.stop();
  }
  reactor_.stop();
}

void Engine::stop() {
  stop_threads();
  const Reactor::Lock lock(reactor_);
  node_.rails.clear();
  node_.copier.retire();
}

std::optional<Error> Engine::end_links(Duration patience) {
  const Deadline give_up_at = deadline_after(patience);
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
  if (links_end_within(farewell_time)) return std::nullopt;
  std::vector<std::string> mappers;
  for (State never;; reactor_.wait(never, deadline_after(5ms))) {
    const Reactor::Change change(reactor_);
    mappers.clear();
    for (const auto& link : acceptor_->links()) {
      if (link->may_have_mapped()) mappers.push_back(quote(link->peer().name));
    }
    if (!mappers.empty() && Clock::now() < give_up_at) continue;
    for (const auto& link : acceptor_->links()) link->abandon();
    break;
  }
  if (links_end_within(closing_time)) {
    if (mappers.empty()) return std::nullopt;
    return make_error(errc::timed_out,
                      "the node has ended, but {} did not let go of its shared memory, and may "
                      "finish a copy if they are only stopped",
                      join(mappers));
  }
  // UCX still refers to them, and would call into freed memory.
  log::warn("UCX did not close every connection; their memory is left allocated");
  const Reactor::Lock lock(reactor_);
  std::ignore = new std::tuple(initiator_.links(), acceptor_->links(), node_.rails);
  return Error(errc::timed_out,
               "the node has ended, but UCX has not closed every connection to its memory");
}

}  // namespace farpoint::detail
