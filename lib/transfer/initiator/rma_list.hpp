#pragma once

#include "transfer/initiator/lane.hpp"

namespace farpoint::detail {

/// The UCP calls of one RmaBatch. The node lists them under its lock, and the progress thread of
/// the lane's rail makes them.
class RmaList {
 public:
  /// Called under the node's lock if UCX has refused a call for that operation.
  using Refused = std::function<void(Operation&, const Import&, ucp::Status)>;

  // These are for the operation's current run. The key must live until the calls have been made.
  void add_blocks(Operation& operation, std::span<const Block> blocks, const ucp::RemoteKey& key,
                  ucp::Local local);
  void add_atomic(Operation& operation, const ucp::Atomic& atomic, std::uint64_t address,
                  const ucp::RemoteKey& key);

  /// Has the thread make the calls, read the byte at `written` back if there is a key for it, and
  /// flush. The batch's `on_done` is called under the node's lock for each atomic and the flush.
  void post(ProgressThread& thread, RmaBatch& batch, const ucp::RemoteKey* written_key,
            std::uint64_t written, Refused refused);

 private:
  struct Call {
    Operation* operation;  // The thread reads neither this nor the import.
    const Import* import;
    const ucp::RemoteKey* key;
    bool put = false;
    std::size_t blocks = 0;
    ucp::MemoryType type{};
    ucp::Memory memory{};
    ucp::Atomic atomic{};
    std::uint64_t address = 0;
    std::uint64_t* fetched = nullptr;  // Null unless it is an atomic.
  };

  std::vector<Call> calls_;
  std::vector<Block> blocks_;
};

/// Ends a batch: reads the byte at `written` back if there is a key for it, and starts the flush.
/// Call it with the lock that guards the connection's rail.
ucp::Status flush_batch(RailConnection& connection, RmaBatch& batch,
                        const ucp::RemoteKey* written_key, std::uint64_t written,
                        ucp::Completion& completion);

}  // namespace farpoint::detail
