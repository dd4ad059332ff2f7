#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "membership/tenure.hpp"

namespace farpoint::detail {

/// The thread that makes the store match what the node has published, and keeps it so through
/// outages, lost data and ended leases. When the crew stops, it leaves the job.
class Keeper {
 public:
  using Failure = std::optional<Error>;
  using Attempted = std::function<void(Failure)>;

  Keeper(DirectoryContext& context, NodeInfo self);

  /// Blocks until the name is claimed.
  void start(Duration timeout);

  void republish(NodeInfo self);
  /// A null `segment` erases the record.
  void set_segment(const std::string& name, std::shared_ptr<const SegmentInfo> segment,
                   Attempted attempted);

  Store::Lease lease() const { return tenure_.lease(); }
  /// There is a sign that the lease has ended or the node's record is gone.
  void check_now();
  /// The last call to the store failed.
  bool failing() const;

 private:
  struct Record {
    std::shared_ptr<const SegmentInfo> wanted;
    std::optional<Store::Revision> revision;
    std::vector<Attempted> waiters;
    bool queued = false;
  };

  void run();
  void maintain();
  void write_next();
  std::optional<Store::Revision> write(const std::string& key, const SegmentInfo& segment,
                                       std::optional<Store::Revision> expected);
  void erase(const std::string& key, std::optional<Store::Revision> expected);
  bool is_ours(const Store::Entry& entry) const;
  void enqueue(const std::string& name, Record& record);
  void fail(const Error& error);

  DirectoryContext& context_;
  Store& store_;
  Tenure tenure_;
  Backoff backoff_;
  bool retrying_ = false;  // No write has succeeded since one found the lease ended.

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Deadline maintenance_;
  bool doubted_ = false;
  Failure failure_;
  std::optional<NodeInfo> new_self_;
  std::unordered_map<std::string, Record> records_;
  std::deque<std::string> queue_;
};

}  // namespace farpoint::detail
