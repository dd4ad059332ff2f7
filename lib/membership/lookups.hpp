#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "membership/keeper.hpp"
#include "membership/membership.hpp"
#include "membership/watch.hpp"

namespace farpoint::detail {

/// Reads other nodes' records, and waits for those that are not there yet.
class Lookups {
 public:
  using Failure = std::optional<Error>;
  using Ticket = std::uint64_t;
  using NodeSeen = std::function<void(std::optional<NodeInfo>, Failure)>;
  using SegmentFound = std::function<void(std::optional<SegmentInfo>, Failure)>;

  Lookups(DirectoryContext& context, const Keeper& keeper, Membership& membership)
      : context_(context), keeper_(keeper), membership_(membership) {}

  void find_node(Ticket ticket, std::string_view name, NodeSeen seen);
  void keep_watching(Ticket ticket);
  void forget(Ticket ticket);

  void find_segment(std::string key, SegmentFound found);

 private:
  /// What a caller was last told, to tell it only of changes.
  struct View {
    std::optional<Store::Revision> revision;
    std::error_code failure;
    bool operator==(const View&) const = default;
  };

  struct Search {
    std::string key;
    std::shared_ptr<NodeSeen> seen;
    std::optional<View> view{};
    bool wants_watch = false;
    std::string prefix{};  // Of the watch that serves it; empty when none does.
    Deadline watched_since{};
  };

  struct Watch {
    std::unique_ptr<PrefixWatch> thread;
    std::uint64_t id = 0;
    std::set<Ticket> tickets;
  };

  void read_first(Ticket ticket);
  void watch(Ticket ticket, Search& search);
  void on_sight(const std::string& prefix, std::uint64_t id, const PrefixWatch::Sight& sight);
  void tell(Ticket ticket, const NodeSeen& seen, const Store::Entry* entry, Failure failure);

  DirectoryContext& context_;
  const Keeper& keeper_;
  Membership& membership_;
  std::atomic<Deadline> reading_since_ = Deadline::max();

  std::mutex mutex_;
  std::map<Ticket, Search> searches_;
  std::map<std::string, Watch> watches_;  // By prefix.
  std::uint64_t watches_started_ = 0;
};

}  // namespace farpoint::detail
