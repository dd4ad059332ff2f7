#include "transfer/engine.hpp"

#include <future>

#include "base/log.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration farewell_time = 1s;
constexpr Duration closing_time = 5s;
constexpr std::size_t max_remembered_lines = 1024;

struct NodeFlush final : Result<void> {
  explicit NodeFlush(Reactor& its_reactor) : reactor(its_reactor) {}
  ~NodeFlush() override {
    if (first_failure && (!observed || error->code() != first_failure->code()))
      log_unreported(*first_failure);
  }
  void cancel() override { reactor.fail(*this, Error(errc::cancelled, "the flush was cancelled")); }
  void part_ended(const std::optional<Error>& failure) {
    if (!first_failure) first_failure = failure;
    if (--parts != 0 || done()) return;
    error = first_failure;
    reactor.finish(*this);
  }

  Reactor& reactor;
  std::size_t parts = 1;
  std::optional<Error> first_failure;
};

struct FlushPart final : OperationOf<void> {
  explicit FlushPart(std::shared_ptr<NodeFlush> of)
      : OperationOf(Kind::flush), whole(std::move(of)) {
    reports_for_node = true;
  }
  void ending() override { whole->part_ended(error); }

  std::shared_ptr<NodeFlush> whole;
};

}  // namespace

Engine::Engine(NodeInfo self, Settings settings)
    : settings_(std::move(settings)),
      self_(std::move(self)),
      born_(static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch() / 1ns)),
      reactor_(settings_.executor) {
  for (const RailPlan& plan : settings_.rails) {
    const std::optional<Gid> gid = settings_.gid_index ? std::nullopt : best_gid(plan);
    try {
      rails_.push_back(std::make_shared<Rail>(plan, rails_.size(), 1, gid, settings_.gid_index));
    } catch (const Error& error) {
      // It serves the direct path alone; the rings need none of it.
      if (plan.transport != "shm") throw;
      log::info("no direct path in shared memory: {}", error.what());
      continue;
    }
    attach(*rails_.back());
    self_.rails.push_back(rails_.back()->info());
  }
  if (!self_.local_transports.empty()) acceptor_->listen();
  // Peers take a pulse that has not begun for a death.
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
    if (from_initiator(frame.header.type))
      return acceptor_->receive(frame, {IncomingLink::Medium::rail, from.info().id});
    const auto link = links_.find(frame.header.epoch);
    if (link != links_.end()) link->second->receive(frame);
    return link != links_.end();
  });
}

Hello Engine::hello(const RailInfo& rail) const {
  return {.name = self_.peer.name,
          .incarnation = self_.peer.incarnation,
          .born = born_,
          .ucx_version = self_.ucx_version,
          .rail = rail};
}

std::vector<Domain> Engine::domains() const {
  std::vector<Domain> domains;
  domains.reserve(rails_.size());
  for (const auto& rail : rails_) domains.push_back(rail->domain());
  return domains;
}

Stats Engine::stats() {
  meters_.reset_in_flight();
  for (const auto& [epoch, link] : links_) link->update_meters();
  Stats stats{.rails = {}, .traffic = meters_.read()};
  for (const auto& rail : rails_)
    stats.rails.push_back({rail->info().transport, rail->info().device, !rail->down()});
  return stats;
}

void Engine::observe(Observer observer) {
  const Reactor::Lock lock(reactor_);
  observer_ = std::move(observer);
  if (RailWatch::needed(rails_)) watch_ = std::make_unique<RailWatch>(*this);
}

void Engine::replace_rail(std::shared_ptr<Rail> fresh, OldLinks old_links) {
  attach(*fresh);
  const auto segments = exports_.move_to(fresh->domain());
  const RailInfo info = fresh->info();
  const std::shared_ptr<Rail> old = std::exchange(rails_[info.id], std::move(fresh));
  self_.rails[info.id] = info;
  observer_.rebuilt(self_, segments);
  if (old_links == OldLinks::keep) return;
  old->shut_down(
      make_error(errc::unreachable, "the rail on {} was rebuilt; connect again", info.device));
  for (const auto& link : acceptor_->links()) link->tell_rail(info);
  for (const auto& [epoch, link] : links_) link->lanes().rejoin_soon();
}

void Engine::connection_failed(const RailInfo& rail, bool peer_lives) {
  if (watch_) watch_->connection_failed(rail, peer_lives);
}

std::shared_ptr<Link> Engine::make_link(NodeInfo peer) {
  auto link = std::make_shared<Link>(*this, std::move(peer), ++last_serial_);
  return links_[link->epoch()] = link;
}

std::shared_ptr<Scope> Engine::make_scope(std::shared_ptr<Link> link) {
  auto scope = std::make_shared<Scope>(std::move(link));
  scopes_.add(scope);
  return scope;
}

std::shared_ptr<Result<void>> Engine::flush(Duration timeout) {
  const auto whole = std::make_shared<NodeFlush>(reactor_);
  for (const auto& scope : scopes_.alive()) {
    if (!scope->needs_node_flush()) continue;
    const auto part = std::make_shared<FlushPart>(whole);
    part->timeout = timeout;
    ++whole->parts;
    scope->post(*part, part);
  }
  whole->part_ended(std::nullopt);
  return whole;
}

void Engine::log_once(LogLevel level, const std::string& what, std::string_view why) {
  if (logged_.size() == max_remembered_lines) logged_.clear();
  if (log::enabled(level) && logged_.insert(what).second) log::at(level, "{}: {}", what, why);
}

bool Engine::links_end_within(Duration time) {
  State never;
  for (const Deadline deadline = deadline_after(time); Clock::now() < deadline;
       reactor_.wait(never, deadline_after(250us))) {
    const Reactor::Lock lock(reactor_);
    if (links_.empty() && acceptor_->links().empty()) return true;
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
    inbox_.cancel_all();
    drained = flush(Duration::max());
    watch = std::move(watch_);
  }
  watch.reset();
  // Each operation that it waits for has a deadline of its own.
  reactor_.wait(*drained, Deadline::max());
  {
    const Reactor::Change change(reactor_);
    acceptor_->close();
    for (const auto& link : acceptor_->links()) link->end("its node has ended", farewell_time);
    for (const auto& [epoch, link] : links_)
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
  std::ignore = new std::tuple(links_, acceptor_->links(), rails_);
}

}  // namespace farpoint::detail
