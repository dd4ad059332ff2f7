#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "farpoint/node/options.hpp"
#include "measure/contender.hpp"

namespace farpoint::tools {

enum class SegmentMemory {
  allocated,  ///< From `Node::allocate`.
  heap,       ///< Ordinary memory, given to `Node::expose`.
};

/// Farpoint: a node in each process. Unless `options` or the environment say otherwise, they meet
/// in a private store, and tcp stays on loopback.
class NodeContender final : public Contender {
 public:
  NodeContender(Workload workload, NodeOptions options, SegmentMemory memory);
  ~NodeContender() override;

  void connect() override;
  Duration run(Operation operation, std::uint64_t iterations) override;
  void verify(Operation operation) const override;

  /// What carries the bytes, as the connected node reports it.
  Route route() const;

 private:
  struct Initiator;
  void own_segment(const Channel& parent) const;
  NodeOptions options_of(const std::string& name) const;
  void remove_store() const;

  NodeOptions options_;
  SegmentMemory memory_;
  std::string owner_name_;
  std::string initiator_name_;
  std::filesystem::path private_store_;
  std::unique_ptr<Initiator> initiator_;
};

}  // namespace farpoint::tools
