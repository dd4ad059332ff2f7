#pragma once

#include <filesystem>

#include "farpoint/node/node.hpp"
#include "measure/workload.hpp"

namespace farpoint::tools {

/// Runs a workload on one thread's Endpoint. Each iteration waits for remote completion.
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
  /// Puts each block with a call of its own, instead of one batch.
  void put_each() const;
  /// Adds `value` to each block, and throws unless the block held the sum of the earlier additions.
  void fetch_add(std::uint32_t value);
  /// Call this after the blocks have been zeroed.
  void reset_sum() { sum_ = 0; }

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

/// A temporary file:// store, which the destructor removes.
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
