#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "membership/name_lease.hpp"

namespace farpoint::detail {

/// A thread that writes the node's records to the store and renews their lease. It writes them
/// again if the lease ends or the store loses its data, and removes them at shutdown. With each
/// renewal it lists what other nodes ask of this one.
class RecordPublisher {
 public:
  using Attempted = std::function<void(Failure)>;
  using Encode = std::function<std::string()>;
  using OnDialRequests = std::function<void(std::vector<PeerRequest>)>;

  RecordPublisher(DirectoryContext& context, NodeInfo self, OnDialRequests on_dial_requests);

  /// Starts the thread, and blocks until it has claimed the node's name.
  void start(Duration timeout);

  void republish(NodeInfo self);
  /// Keeps a segment's record or a request in the store. A null `encode` erases it.
  void set_record(const std::string& key, Encode encode, Attempted attempted);

  Store::Lease lease() const { return name_lease_.lease(); }
  /// Checks the lease and the node's record now, because one of them seems to be gone.
  void check_now();
  /// Whether the store seems to be down. One that only refuses to write is not.
  bool failing() const;

 private:
  struct Record {
    Encode wanted;
    std::optional<Store::Revision> revision;
    std::vector<Attempted> waiters;
    bool queued = false;
  };

  void claim_and_run(Duration timeout);
  void run();
  void maintain();
  void read_requests();
  void write_next();
  std::optional<Store::Revision> write(const std::string& key, const std::string& text,
                                       std::optional<Store::Revision> expected);
  void erase(const std::string& key, std::optional<Store::Revision> expected);
  bool is_ours(const Store::Entry& entry) const;
  void enqueue(const std::string& key, Record& record);
  void note_recovery();
  void fail(const Error& error);

  DirectoryContext& context_;
  Store& store_;
  NameLease name_lease_;
  const OnDialRequests on_dial_requests_;
  Backoff backoff_;
  bool retrying_ = false;  // A write found the lease ended, and none has succeeded since.
  // The failure that was logged. It stands until every record is written, because a store that is
  // full still renews leases.
  std::error_code warned_of_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  bool claim_ended_ = false;
  Failure claim_failure_;
  Deadline maintenance_;
  bool must_confirm_ = false;
  Failure failure_;
  std::optional<NodeInfo> new_self_;
  std::unordered_map<std::string, Record> records_;  // By key.
  std::deque<std::string> queue_;
};

}  // namespace farpoint::detail
