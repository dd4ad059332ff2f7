#include "transfer/rail/rail_watch.hpp"

#include <ifaddrs.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/log.hpp"
#include "transfer/engine.hpp"
#include "ucp/compat/rails.hpp"

namespace farpoint::detail {
namespace {

using namespace std::chrono_literals;

// InfiniBand ports send no netlink event, so their state is read this often.
constexpr auto port_interval = 500ms;
// A GID table follows its interface with a delay.
constexpr auto settling_interval = 100ms;
constexpr Duration settling_time = 1500ms;
// Lets the other pairs of the same link answer first.
constexpr Duration complaint_delay = 1s;

bool can_change(const RailPlan& plan) { return plan.port != 0 || !plan.interface.empty(); }

// The one that UCX listens on: the first of IPv4, or else of IPv6 beyond the link.
std::string address_of(const std::string& interface) {
  ifaddrs* list = nullptr;
  if (interface.empty() || getifaddrs(&list) != 0) return "";
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  std::string found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || interface != entry->ifa_name) continue;
    if (entry->ifa_addr->sa_family == AF_INET) {
      return std::string(
          text_of(bytes_of(reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr)));
    }
    if (entry->ifa_addr->sa_family != AF_INET6 || !found.empty()) continue;
    const in6_addr& address = reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr)->sin6_addr;
    if (!IN6_IS_ADDR_LINKLOCAL(&address)) found = text_of(bytes_of(address));
  }
  return found;
}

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
  return ranked.front();
}

bool RailWatch::needed(const std::vector<std::shared_ptr<Rail>>& rails) {
  return std::ranges::any_of(rails, can_change, &Rail::plan);
}

RailWatch::RailWatch(Engine& engine)
    : engine_(engine),
      netlink_(listen_for_changes()),
      doorbell_(checked_fd(eventfd(0, EFD_CLOEXEC), "cannot watch the rails")) {
  for (const auto& rail : engine.rails()) {
    if (!can_change(rail->plan())) continue;
    Watched& watched = rails_.emplace_back();
    watched.plan = rail->plan();
    watched.id = rail->info().id;
    watched.generation = rail->info().generation;
    watched.gid = rail->gid();
    watched.lost_listeners = ucp::compat::failed_tcp_accepts();
    watched.address = address_of(rail->plan().interface);
  }
  thread_ = start_thread("fp-rails", [this] { run(); });
}

RailWatch::~RailWatch() {
  eventfd_write(doorbell_.get(), 1);
  thread_.join();
}

void RailWatch::connection_failed(const RailInfo& rail, bool peer_lives) {
  const std::lock_guard lock(mutex_);
  const auto same = std::ranges::find(complaints_, rail, &Complaint::rail);
  if (same == complaints_.end()) {
    complaints_.push_back({rail, peer_lives, deadline_after(complaint_delay)});
  } else {
    same->peer_lives |= peer_lives;
  }
}

std::vector<RailWatch::Complaint> RailWatch::due_complaints() {
  const std::lock_guard lock(mutex_);
  const auto later = std::ranges::upper_bound(complaints_, Clock::now(), {}, &Complaint::due);
  std::vector<Complaint> due(complaints_.begin(), later);
  complaints_.erase(complaints_.begin(), later);
  return due;
}

void RailWatch::run() {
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
    }
    const std::vector<Complaint> complaints = due_complaints();
    for (Watched& rail : rails_) {
      const auto complaint = std::ranges::find_if(complaints, [&](const Complaint& each) {
        return each.rail.id == rail.id && each.rail.generation == rail.generation;
      });
      try {
        check(rail, Clock::now() < settled || complaint != complaints.end());
        if (complaint != complaints.end() && complaint->peer_lives &&
            complaint->rail.generation == rail.generation)
          try_another_gid(rail);
      } catch (const Error& error) {
        rail.retry = true;
        const Reactor::Lock lock(engine_.reactor());
        engine_.log_once(
            LogLevel::warn,
            fmt::format("cannot rebuild the rail on {}, which stays as it was", rail.plan.device),
            error.what());
      }
    }
  }
}

ReprobePlan RailWatch::reprobe(const Watched& rail, const std::vector<Gid>& tried) const {
  const Gid current = rail.gid.value_or(Gid{});
  return plan_reprobe({.current = current,
                       .expected = current,
                       .tried = tried,
                       .pinned = !rail.gid || engine_.settings().gid_index},
                      [&] { return read_gids(rail.plan.device, rail.plan.port); });
}

void RailWatch::check(Watched& rail, bool changed) {
  if (rail.plan.port != 0 && !port_active(rail.plan.device, rail.plan.port)) {
    if (std::exchange(rail.down, true)) return;
    log::warn("the port of {} is down, and so is its rail", rail.plan.device);
    const Reactor::Change change(engine_.reactor(), Reactor::Then::leave);
    engine_.rail(rail.id)->shut_down(
        make_error(errc::unreachable, "the port of {} is down; connect again to use other rails",
                   rail.plan.device));
    return;
  }
  const bool deaf =
      !rail.plan.interface.empty() && rail.lost_listeners != ucp::compat::failed_tcp_accepts();
  if (!std::exchange(rail.retry, false) && !changed && !rail.down && !deaf) return;
  const std::string address = address_of(rail.plan.interface);
  // Between the old address and the new one there is nothing to build on.
  if (address.empty() && !rail.plan.interface.empty()) return;
  const ReprobePlan plan = reprobe(rail, rail.tried);
  if (plan.action == ReprobePlan::Action::rebuild) {
    rebuild(rail, plan.gid, "its GID has changed");
  } else if (rail.down) {
    rebuild(rail, rail.gid, "its port is up again");
  } else if (address != rail.address) {
    rebuild(rail, rail.gid, "its address has changed");
  } else if (deaf) {
    // A NIC's keys go with the old rail, so only links over tcp can stay on it.
    rebuild(rail, rail.gid, "UCX has stopped listening after a failed accept",
            rail.plan.port == 0 ? OldLinks::keep : OldLinks::fail);
  }
}

void RailWatch::try_another_gid(Watched& rail) {
  if (!rail.gid || rail.down || rail.gave_up) return;
  if (const Reactor::Lock lock(engine_.reactor()); engine_.rail(rail.id)->proven()) return;
  rail.tried.push_back(*rail.gid);
  ReprobePlan plan = reprobe(rail, rail.tried);
  if (plan.action == ReprobePlan::Action::exhausted) {
    rail.tried.clear();
    rail.gave_up = true;
    plan = reprobe(rail, {});
  }
  if (plan.action == ReprobePlan::Action::rebuild) rebuild(rail, plan.gid, "it reached no peer");
}

void RailWatch::rebuild(Watched& rail, const std::optional<Gid>& gid, std::string_view why,
                        OldLinks old_links) {
  const std::string address = address_of(rail.plan.interface);
  const unsigned lost_listeners = ucp::compat::failed_tcp_accepts();
  require_descriptors(descriptors_per_rail, "cannot open a rail");
  ucp::refresh_resources();
  auto fresh = std::make_shared<Rail>(rail.plan, rail.id, rail.generation + 1, gid,
                                      engine_.settings().gid_index);
  {
    const Reactor::Change change(engine_.reactor(), Reactor::Then::leave);
    engine_.replace_rail(std::move(fresh), old_links);
  }
  ++rail.generation;
  rail.gid = gid;
  rail.address = address;
  rail.lost_listeners = lost_listeners;
  rail.down = false;
  log::info("rebuilt the rail on {}{}: {}", rail.plan.device,
            gid ? " with the GID " + to_string(*gid) : "", why);
}

}  // namespace farpoint::detail
