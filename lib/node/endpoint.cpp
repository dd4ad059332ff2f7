// A transfer that the mapped path can finish during the call takes no lock. Any other becomes an
// Operation, and is posted to its link's Pipeline.

#include "base/format.hpp"
#include "base/recycler.hpp"
#include "base/text.hpp"
#include "node/checks.hpp"

namespace farpoint {
namespace detail {
namespace {

using Kind = Operation::Kind;
using Handle = std::shared_ptr<EndpointHandle>;

template <class T = void>
std::shared_ptr<OperationOf<T>> make_operation(const Handle& handle, Kind kind,
                                               std::optional<Duration> timeout) {
  return std::allocate_shared<OperationOf<T>>(Recycler<OperationOf<T>>(),
                                              handle->state->link->pipeline(), kind,
                                              handle->core->timeout(timeout));
}

/// Posts the operation. Blocks while the link's queue is full, and times out if it stops moving.
void submit(const Handle& handle, Operation& operation, std::shared_ptr<State> state) {
  Reactor& reactor = handle->core->reactor();
  Link& link = *handle->state->link;
  Pipeline& pipeline = link.pipeline();
  for (Deadline since = Deadline::max();;) {
    std::shared_ptr<State> room;
    Deadline deadline;
    {
      const Reactor::Change change(reactor);
      link.check_alive();
      // A fence never blocks, so repeated fences must not fill the queue.
      if (operation.kind() == Kind::fence && handle->state->ends_in_fence()) return;
      if (!state->error && operation.kind() != Kind::fence) room = pipeline.congestion();
      since = std::min(since, reactor.now());
      deadline = deadline_after(operation.timeout(), std::max(since, pipeline.progressed()));
      if (room && reactor.now() >= deadline) {
        state->error = make_error(errc::timed_out,
                                  "the queue to {} stayed full for {}; it is stopped, or does not "
                                  "read what it has been sent",
                                  link.name(), format_duration(operation.timeout()));
      }
      if (!room || state->error) {
        pipeline.post(operation, std::move(state), handle->state);
        return;
      }
    }
    reactor.wait(*room, deadline);
  }
}

template <class T>
Request<T> post(const Handle& handle, std::shared_ptr<OperationOf<T>> operation) {
  submit(handle, *operation, operation);
  return make_request<T>(handle, handle->core->reactor(), std::move(operation));
}

template <class T = void>
Request<T> finished(const Handle& handle, typename Slot<T>::value_type value = {}) {
  return {std::shared_ptr<Driver>(handle, &handle->core->reactor()), std::in_place, value};
}

Request<> post_notification(const Handle& handle, std::string_view payload,
                            std::optional<Duration> timeout) {
  auto operation = make_operation(handle, Kind::notify, timeout);
  if (const auto error = check_notification(payload)) {
    operation->fail(*error);
  } else {
    operation->set_notification(payload);
  }
  return post(handle, std::move(operation));
}

/// Whether a transfer may be copied during the call. No transfer may overtake a fence, and one with
/// a notification may not overtake any earlier operation or unreported failure.
bool may_copy_now(const EndpointState& endpoint, std::uint64_t bytes,
                  const TransferOptions& options) {
  return bytes <= mapped_slice &&
         (options.notify ? endpoint.quiet() && !check_notification(options.notify)
                         : endpoint.unfenced());
}

Request<> finish_mapped_copy(const Handle& handle, const TransferOptions& options) {
  return options.notify ? post_notification(handle, *options.notify, options.timeout)
                        : finished(handle);
}

std::shared_ptr<OperationOf<void>> make_transfer(const Handle& handle, Direction direction,
                                                 const TransferOptions& options,
                                                 std::optional<Error> error) {
  auto operation =
      make_operation(handle, direction == Direction::put ? Kind::put : Kind::get, options.timeout);
  if (!error) error = check_notification(options.notify);
  if (error) {
    operation->fail(*error);
  } else if (options.notify) {
    operation->set_notification(*options.notify);
  }
  return operation;
}

// Kept out of `transfer`, whose copy through a mapping takes only tens of nanoseconds.
[[gnu::noinline]] Request<> post_block(const Handle& handle, Direction direction, Block block,
                                       const RemoteHandle* remote, std::shared_ptr<Region> region,
                                       const TransferOptions& options) {
  std::optional<Error> error =
      check_block(*handle->state->link, remote, block.offset, block.length, direction);
  if (region && !region->holds({block.local, block.length}))
    error = outside_region(*region, block.length);
  auto operation = make_transfer(handle, direction, options, std::move(error));
  if (!operation->error()) operation->set_block(block, remote->import, std::move(region));
  return post(handle, std::move(operation));
}

Request<> transfer(const Handle& handle, Direction direction, std::span<const std::byte> local,
                   const RemoteAddress& address, const TransferOptions& options) {
  const Block block{const_cast<std::byte*>(local.data()), address.offset(), local.size()};
  const RemoteHandle* const remote = Handles::pointer_of(address).get();
  const EndpointState& endpoint = *handle->state;
  std::shared_ptr<Region> region = handle->core->device_ranges().find(local);
  if (remote != nullptr && !region && remote->import->path == Path::mapped &&
      may_copy_now(endpoint, block.length, options) &&
      is_valid_access(*endpoint.link, *remote->import, block.offset, block.length, direction) &&
      copy_mapped(*remote->import, direction, block)) {
    return finish_mapped_copy(handle, options);
  }
  return post_block(handle, direction, block, remote, std::move(region), options);
}

bool copy_batch_mapped(const Blocks& blocks, Direction direction) {
  const auto ready = [](const Run& run) {
    return run.path() == Path::mapped && run.import->gate.is_open();
  };
  if (!std::ranges::all_of(blocks.runs, ready)) return false;
  unsigned uncounted = 1;
  for (Cursor cursor(blocks.blocks, blocks.runs); !cursor.at_end();) {
    if (!copy_mapped(cursor, direction, std::exchange(uncounted, 0))) return false;
  }
  return true;
}

Request<> transfer(const Handle& handle, Direction direction, const Batch& batch,
                   const TransferOptions& options) {
  const std::shared_ptr<Blocks>& blocks = Handles::blocks(batch);
  std::optional<Error> error =
      blocks ? check_blocks(*handle->state->link, *blocks, direction) : std::nullopt;
  if (!error && batch.size() != 0 && may_copy_now(*handle->state, blocks->bytes, options) &&
      copy_batch_mapped(*blocks, direction)) {
    return finish_mapped_copy(handle, options);
  }
  auto operation = make_transfer(handle, direction, options, std::move(error));
  if (blocks && !operation->error()) {
    blocks->posted.set();
    operation->set_blocks(blocks);
  }
  return post(handle, std::move(operation));
}

const Handle& handle_of(const Endpoint& endpoint) {
  Handles::of(endpoint);
  return Handles::pointer_of(endpoint);
}

}  // namespace
}  // namespace detail

using detail::Direction;
using detail::finished;
using detail::handle_of;
using detail::Handles;
using detail::Kind;
using detail::make_operation;
using detail::post;
using detail::post_notification;
using detail::transfer;

Request<> Endpoint::put(std::span<const std::byte> from, const RemoteAddress& to,
                        const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::put, from, to, options);
}

Request<> Endpoint::put(const Batch& batch, const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::put, batch, options);
}

Request<> Endpoint::get(std::span<std::byte> into, const RemoteAddress& from,
                        const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::get, into, from, options);
}

Request<> Endpoint::get(const Batch& batch, const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::get, batch, options);
}

template <Word T>
Request<T> Endpoint::atomic(detail::AtomicOp op, const RemoteAddress& at, T value, T expected,
                            const OperationOptions& options) const {
  const detail::EndpointState& endpoint = *Handles::of(*this).state;
  const detail::RemoteHandle* const remote = Handles::pointer_of(at).get();
  const detail::Operands operands{value, expected, op, sizeof(T)};
  std::uint64_t previous = 0;
  // A mapping starts on a page boundary, so an aligned offset is an aligned address.
  if (remote != nullptr && atomic_path(*remote->import) == Path::mapped && endpoint.unfenced() &&
      at.offset() % sizeof(T) == 0 &&
      is_valid_access(*endpoint.link, *remote->import, at.offset(), sizeof(T), Direction::put) &&
      atomic_mapped(*remote->import, at.offset(), operands, previous, 1)) {
    return finished<T>(handle_, static_cast<T>(previous));
  }
  auto operation = make_operation<T>(handle_, Kind::atomic, options.timeout);
  if (const auto error = check_atomic(*endpoint.link, remote, at.offset(), sizeof(T))) {
    operation->fail(*error);
  } else {
    operation->set_atomic(remote->import, at.offset(), operands);
  }
  return post(handle_, std::move(operation));
}

template Request<std::uint32_t> Endpoint::atomic(detail::AtomicOp, const RemoteAddress&,
                                                 std::uint32_t, std::uint32_t,
                                                 const OperationOptions&) const;
template Request<std::uint64_t> Endpoint::atomic(detail::AtomicOp, const RemoteAddress&,
                                                 std::uint64_t, std::uint64_t,
                                                 const OperationOptions&) const;

void Endpoint::fence() const {
  if (!Handles::of(*this).state->quiet()) post(handle_, make_operation(handle_, Kind::fence, {}));
}

Request<> Endpoint::flush(const OperationOptions& options) const {
  const detail::EndpointState& endpoint = *Handles::of(*this).state;
  if (endpoint.quiet() && endpoint.link->alive()) return finished(handle_);
  return post(handle_, make_operation(handle_, Kind::flush, options.timeout));
}

Request<> Endpoint::close(const OperationOptions& options) const {
  return post(handle_, make_operation(handle_of(*this), Kind::close, options.timeout));
}

Request<> Endpoint::notify(std::string_view payload, const OperationOptions& options) const {
  return post_notification(handle_of(*this), payload, options.timeout);
}

Request<> Endpoint::send(std::uint64_t tag, std::span<const std::byte> message,
                         const OperationOptions& options) const {
  auto operation = make_operation(handle_of(*this), Kind::send, options.timeout);
  if (handle_->core->device_ranges().find(message)) {
    operation->fail(
        Error(errc::unsupported, "a message cannot be sent from device memory; use put or get"));
  } else {
    operation->set_message(tag, message);
  }
  return post(handle_, std::move(operation));
}

const Peer& Endpoint::peer() const { return Handles::of(*this).state->link->peer(); }

std::error_code Endpoint::status() const {
  const detail::EndpointState& endpoint = *Handles::of(*this).state;
  if (endpoint.closed()) return errc::closed;
  if (endpoint.link->alive()) return {};
  const detail::Reactor::Change change(handle_->core->reactor(), detail::Reactor::Then::leave);
  endpoint.link->check_alive();
  return endpoint.link->failure()->code();
}

}  // namespace farpoint
