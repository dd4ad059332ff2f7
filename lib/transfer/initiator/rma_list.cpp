#include "transfer/initiator/rma_list.hpp"

namespace farpoint::detail {
namespace {

// UCX may report a flush as done and, later in the same progress call, its endpoint as failed. The
// node has to hear of the failure first, so the completion waits until that call has returned. The
// node may reuse the batch as soon as it has heard of the last completion.
void forward_completion(ucp::Completion& completion, ucp::Status status) {
  const auto& forwarder = static_cast<RmaBatch::Forwarder&>(completion);
  forwarder.thread->post([&thread = *forwarder.thread, &batch = *forwarder.batch, status] {
    thread.tell_node([&batch, status] { batch.on_done(batch, status); });
  });
}

}  // namespace

void RmaList::add_blocks(Operation& operation, std::span<const Block> blocks,
                         const ucp::RemoteKey& key, ucp::Local local) {
  calls_.push_back({.operation = &operation,
                    .import = operation.cursor().run().import.get(),
                    .key = &key,
                    .put = operation.kind() == Operation::Kind::put,
                    .blocks = blocks.size(),
                    .type = local.type,
                    .memory = local.memory != nullptr ? *local.memory : ucp::Memory()});
  blocks_.insert(blocks_.end(), blocks.begin(), blocks.end());
}

void RmaList::add_atomic(Operation& operation, const ucp::Atomic& atomic, std::uint64_t address,
                         const ucp::RemoteKey& key) {
  calls_.push_back({.operation = &operation,
                    .import = operation.cursor().run().import.get(),
                    .key = &key,
                    .atomic = atomic,
                    .address = address,
                    .fetched = &operation.fetched()});
}

void RmaList::post(ProgressThread& thread, RmaBatch& batch, const ucp::RemoteKey* written_key,
                   std::uint64_t written, Refused refused) {
  batch.forwarder.on_done = forward_completion;
  batch.forwarder.thread = &thread;
  batch.forwarder.batch = &batch;
  thread.post([&thread, &batch, &connection = *batch.connection, written_key, written,
               calls = std::exchange(calls_, {}), blocks = std::exchange(blocks_, {}),
               refused = std::move(refused)] {
    const ucp::Endpoint& endpoint = connection.endpoint();
    std::span<const Block> rest = blocks;
    for (const Call& call : calls) {
      ucp::Local local{.type = call.type};
      if (call.memory) local.memory = &call.memory;
      const ucp::Status status =
          call.fetched != nullptr
              ? endpoint.fetch(call.atomic, call.address, *call.key, *call.fetched, batch.forwarder)
              : (call.put ? ucp::detail::put_blocks : ucp::detail::get_blocks)(
                    endpoint, rest.first(call.blocks), *call.key, local);
      rest = rest.subspan(call.blocks);
      if (status.failed()) {
        thread.tell_node(
            [&batch, refused, operation = call.operation, import = call.import, status] {
              if (batch.link != nullptr && !batch.link->failure())
                refused(*operation, *import, status);
            });
      }
      if (call.fetched != nullptr && !status.pending()) forward_completion(batch.forwarder, {});
    }
    if (const ucp::Status status =
            flush_batch(connection, batch, written_key, written, batch.forwarder);
        !status.pending())
      forward_completion(batch.forwarder, status);
  });
}

ucp::Status flush_batch(RailConnection& connection, RmaBatch& batch,
                        const ucp::RemoteKey* written_key, std::uint64_t written,
                        ucp::Completion& completion) {
  const ucp::Endpoint& endpoint = connection.endpoint();
  if (written_key != nullptr) {
    const ucp::Status status = endpoint.get_implicit({&batch.read_back, 1}, written, *written_key,
                                                     {.type = ucp::MemoryType::host});
    if (status.failed()) connection.report(status.error());
  }
  return endpoint.flush(completion);
}

}  // namespace farpoint::detail
