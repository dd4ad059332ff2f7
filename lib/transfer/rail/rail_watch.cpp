#include "transfer/rail/rail_watch.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "topology/gid_subnets.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// InfiniBand ports send no netlink event, so their state is read this often.
constexpr auto port_interval = 500ms;
// The kernel updates a GID table some time after its interface has changed.
constexpr auto settling_interval = 100ms;
constexpr Duration settling_time = 1500ms;
// A failed connection is handled after this delay, so that its link's other lanes can answer first.
constexpr Duration report_delay = 1s;

bool can_change(const RailPlan& plan) { return plan.port != 0; }

Fd listen_for_changes() {
  Fd netlink =
      checked_fd(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE),
                 "cannot watch the network interfaces");
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_pad = 0,
                           .nl_pid = 0,
                           .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (bind(netlink.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) {
    log::info("{}", system_error("cannot watch the network interfaces").what());
  }
  return netlink;
}

}  // namespace

std::optional<Gid> best_gid(const RailPlan& plan) {
  const std::vector<Gid> ranked =
      plan.port == 0 ? std::vector<Gid>() : rank_gids(read_gids(plan.device, plan.port));
  // InfiniBand's GIDs have no interface, and UCX's choice among them is right.
  if (ranked.empty() || ranked.front().interface.empty()) return std::nullopt;
  const std::vector<Gid> allowed = topology::GidSubnets::from_environment().filter(ranked);
  if (allowed.empty())
    throw Error(errc::not_found, "UCX_IB_ROCE_SUBNETS allows none of its addresses");
  return allowed.front();
}

bool RailWatch::needed(const Rails& rails) {
  return std::ranges::any_of(rails, can_change, &Rail::plan);
}

RailWatch::RailWatch(Reactor& reactor, const Rails& rails, std::optional<int> pinned_gid,
                     Events events)
    : reactor_(reactor),
      current_(rails),
      pinned_gid_(pinned_gid),
      events_(std::move(events)),
      netlink_(listen_for_changes()),
      doorbell_(checked_fd(eventfd(0, EFD_CLOEXEC), "cannot watch the rails")) {
  for (const auto& rail : rails) {
    if (!can_change(rail->plan())) continue;
    Watched& watched = rails_.emplace_back();
    watched.plan = rail->plan();
    watched.id = rail->info().id;
    watched.generation = rail->info().generation;
    watched.gid = rail->gid();
    watched.ticket = rail->ticket();
    watched.address = listening_address(rail->plan().interface);
  }
  thread_ = start_thread("fp-rails", [this] { run(); });
}

RailWatch::~RailWatch() {
  eventfd_write(doorbell_.get(), 1);
  thread_.join();
}

void RailWatch::connection_failed(const RailInfo& rail) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(reports_, rail, &FailureReport::rail) == 0)
    reports_.push_back({rail, deadline_after(report_delay)});
}

std::vector<RailWatch::FailureReport> RailWatch::due_reports() {
  const std::lock_guard lock(mutex_);
  const auto later = std::ranges::upper_bound(reports_, Clock::now(), {}, &FailureReport::due);
  std::vector<FailureReport> due(reports_.begin(), later);
  reports_.erase(reports_.begin(), later);
  return due;
}

bool RailWatch::tell_network_changed() try {
  events_.network_changed();
  return true;
} catch (const Error& error) {
  log_once_(LogLevel::warn, "cannot follow a change of the network", error.what());
  return false;
}

void RailWatch::run() {
  // Something may have changed before the netlink socket was open.
  bool told = tell_network_changed();
  for (Deadline settled{};;) {
    std::array<pollfd, 2> events{{{doorbell_.get(), POLLIN, 0}, {netlink_.get(), POLLIN, 0}}};
    poll(events.data(), events.size(),
         static_cast<int>((Clock::now() < settled ? settling_interval : port_interval).count()));
    if (events[0].revents != 0) return;
    if (events[1].revents != 0) {
      // Which change it was does not matter; everything is read again.
      for (int i = 0; i < 1024 && recv(netlink_.get(), nullptr, 0, MSG_TRUNC) >= 0; ++i) {
      }
      settled = deadline_after(settling_time);
      told = false;
    }
    told = told || tell_network_changed();
    const std::vector<FailureReport> reports = due_reports();
    for (Watched& rail : rails_) {
      const auto report = std::ranges::find_if(reports, [&](const FailureReport& each) {
        return each.rail.id == rail.id && each.rail.generation == rail.generation;
      });
      try {
        check(rail, Clock::now() < settled || report != reports.end());
        if (report != reports.end() && report->rail.generation == rail.generation)
          try_another_gid(rail);
      } catch (const Error& error) {
        rail.retry = true;
        log_once_(
            LogLevel::warn,
            fmt::format("cannot rebuild the rail on {}, which stays as it was", rail.plan.device),
            error.what());
      }
    }
  }
}

ReprobePlan RailWatch::reprobe(const Watched& rail, const std::vector<Gid>& tried) const {
  const Gid current = rail.gid.value_or(Gid{});
  return plan_reprobe(
      {.current = current, .expected = current, .tried = tried, .pinned = !rail.gid || pinned_gid_},
      [&] {
        return topology::GidSubnets::from_environment().filter(
            read_gids(rail.plan.device, rail.plan.port));
      });
}

void RailWatch::check(Watched& rail, bool changed) {
  if (!port_active(rail.plan.device, rail.plan.port)) {
    if (std::exchange(rail.down, true)) return;
    log::warn("the port of {} is down, and so is its rail", rail.plan.device);
    const Reactor::Change change(reactor_, Reactor::Then::leave);
    current_[rail.id]->shut_down(
        make_error(errc::unreachable, "the port of {} is down; connect again to use other rails",
                   rail.plan.device));
    return;
  }
  if (!std::exchange(rail.retry, false) && !changed && !rail.down) return;
  const std::string address = listening_address(rail.plan.interface);
  // The interface has lost its old address and does not have its new one yet.
  if (address.empty() && !rail.address.empty()) return;
  const ReprobePlan plan = reprobe(rail, rail.tried);
  if (plan.action == ReprobePlan::Action::rebuild) {
    rebuild(rail, plan.gid, "its GID has changed");
  } else if (rail.down) {
    rebuild(rail, rail.gid, "its port is up again");
  } else if (address != rail.address) {
    rebuild(rail, rail.gid, "its address has changed");
  }
}

void RailWatch::try_another_gid(Watched& rail) {
  if (!rail.gid || rail.down || rail.gave_up) return;
  if (const Reactor::Lock lock(reactor_); current_[rail.id]->proven()) return;
  rail.tried.push_back(*rail.gid);
  ReprobePlan plan = reprobe(rail, rail.tried);
  if (plan.action == ReprobePlan::Action::exhausted) {
    rail.tried.clear();
    rail.gave_up = true;
    plan = reprobe(rail, {});
  }
  if (plan.action == ReprobePlan::Action::rebuild) rebuild(rail, plan.gid, "it reached no peer");
}

void RailWatch::rebuild(Watched& rail, const std::optional<Gid>& gid, std::string_view why) {
  const std::string address = listening_address(rail.plan.interface);
  require_descriptors(descriptors_per_rail, "cannot open a rail");
  ucp::refresh_resources();
  events_.replace(std::make_shared<Rail>(rail.plan, rail.id, rail.generation + 1, gid, pinned_gid_,
                                         rail.ticket));
  ++rail.generation;
  rail.gid = gid;
  rail.address = address;
  rail.down = false;
  log::info("rebuilt the rail on {}{}: {}", rail.plan.device,
            gid ? " with the GID " + to_string(*gid) : "", why);
}

}  // namespace farpoint::detail
