#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "membership/membership.hpp"
#include "membership/record_publisher.hpp"
#include "membership/watch.hpp"

namespace farpoint::detail {

/// Reads other nodes' records, and waits for those that are not there yet.
class Lookups {
 public:
  using NodeSeen = std::function<void(std::optional<NodeInfo>, Failure)>;
  using SegmentFound = std::function<void(std::optional<SegmentInfo>, Failure)>;

  Lookups(DirectoryContext& context, const RecordPublisher& publisher, Membership& membership)
      : context_(context), publisher_(publisher), membership_(membership) {}

  void find_node(Ticket ticket, std::string_view name, NodeSeen seen);
  void keep_watching(Ticket ticket);
  void forget(Ticket ticket);

  void find_segment(std::string key, SegmentFound found);

 private:
  /// What the caller was last told, so that it is called again only after a change.
  struct View {
    View(const Store::Entry* entry, const Failure& error)
        : revision(entry != nullptr ? std::optional(entry->revision) : std::nullopt),
          failure(error ? error->code() : std::error_code()) {}
    std::optional<Store::Revision> revision;
    std::error_code failure;
    bool operator==(const View&) const = default;
  };

  struct Search {
    std::string key;
    std::shared_ptr<NodeSeen> seen;
    std::optional<View> view{};
    bool wants_watch = false;
    std::string prefix{};  // The prefix of the watch that serves this search, if one does.
    Deadline watched_since{};
  };

  struct Watch {
    std::unique_ptr<PrefixWatch> thread;
    std::uint64_t id = 0;
    std::set<std::pair<std::string, Ticket>> searches{};  // By key.
    std::set<Ticket> unchecked{};  // These have not been compared with a current update yet.
  };

  void read_first(Ticket ticket, Deadline asked);
  void watch(Ticket ticket, Search& search);
  void on_update(const std::string& prefix, std::uint64_t id, const PrefixWatch::Update& update);
  void report(Ticket ticket, const NodeSeen& seen, const Store::Entry* entry, Failure failure);

  DirectoryContext& context_;
  const RecordPublisher& publisher_;
  Membership& membership_;
  std::atomic<Deadline> reading_since_ = Deadline::max();
  // The last read that timed out, and when it ended. Only the reader's thread uses these.
  Failure timeout_;
  Deadline timed_out_at_;

  std::mutex mutex_;
  std::map<Ticket, Search> searches_;
  std::map<std::string, Watch> watches_;  // By prefix.
  std::uint64_t watches_started_ = 0;
};

}  // namespace farpoint::detail
