#pragma once

#include <filesystem>

#include "farpoint/node/node.hpp"
#include "measure/workload.hpp"

namespace farpoint::tools {

/// One thread's Endpoint, and the iterations that it runs on a workload. Each waits for remote
/// completion.
class Initiator {
 public:
  Initiator(const Node& node, Endpoint endpoint, std::string_view segment, const Workload& workload,
            std::span<std::byte> local);

  void put() const {
    if (addresses_.size() == 1) {
      endpoint_.put(first_, addresses_[0]);
    } else {
      endpoint_.put(batch_);
    }
    endpoint_.flush().wait();
  }
  void get() const {
    (addresses_.size() == 1 ? endpoint_.get(first_, addresses_[0]) : endpoint_.get(batch_)).wait();
  }
  /// One call for each block, and no batch.
  void put_each() const;
  /// Adds to each block, and throws unless that held the sum of what was added before.
  void fetch_add(std::uint32_t value);
  /// The blocks have been zeroed.
  void forget_sum() { sum_ = 0; }

  Batch build() const;
  const Endpoint& endpoint() const { return endpoint_; }
  const RemoteSegment& segment() const { return segment_; }
  std::span<std::byte> first_block() const { return first_; }
  const RemoteAddress& first_address() const { return addresses_[0]; }

 private:
  template <Word T>
  void fetch_add(T value, std::vector<Request<T>>& requests);

  const Workload& workload_;
  Endpoint endpoint_;
  RemoteSegment segment_;
  Memory memory_;
  std::span<std::byte> first_;
  Batch batch_;
  std::vector<RemoteAddress> addresses_;
  std::uint64_t sum_ = 0;
  std::vector<Request<std::uint32_t>> narrow_adds_;
  std::vector<Request<std::uint64_t>> wide_adds_;
};

/// A store for two processes on this host, removed with all that it holds.
class ScratchStore {
 public:
  ScratchStore();
  ScratchStore(const ScratchStore&) = delete;
  ScratchStore& operator=(const ScratchStore&) = delete;
  ~ScratchStore();

  const std::string& path() const { return folder_; }
  std::string url() const { return "file://" + folder_; }

 private:
  std::string folder_;
};

}  // namespace farpoint::tools
