// Posting on an Endpoint. What the mapped path can finish in the call takes no lock.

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
  auto operation = std::allocate_shared<OperationOf<T>>(Recycler<OperationOf<T>>(), kind);
  operation->timeout = handle->core->timeout(timeout);
  return operation;
}

/// Blocks while the link's queue is full and still moves.
void submit(const Handle& handle, Operation& operation, std::shared_ptr<State> state) {
  Reactor& reactor = handle->core->reactor();
  Link& link = handle->scope->link();
  for (Deadline since = Deadline::max();;) {
    std::shared_ptr<State> room;
    Deadline deadline;
    {
      const Reactor::Change change(reactor);
      link.check_pulse();
      // A fence never blocks, so a second in a row must not take room.
      if (operation.kind == Kind::fence && handle->scope->ends_in_fence()) return;
      if (!state->error && operation.kind != Kind::fence) room = link.congestion();
      since = std::min(since, reactor.now());
      deadline = deadline_after(operation.timeout, std::max(since, link.progressed()));
      if (room && reactor.now() >= deadline) {
        state->error = make_error(errc::timed_out,
                                  "the queue to {} stayed full for {}; it is stopped, or does not "
                                  "read what it has been sent",
                                  quote(link.peer().name), format_duration(operation.timeout));
      }
      if (!room || state->error) {
        handle->scope->post(operation, std::move(state));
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
  operation->error = check_notification(payload);
  if (!operation->error) operation->notification = payload;
  return post(handle, std::move(operation));
}

/// Whether a transfer may be done in the call. One that notifies has failures to look at first.
bool may_copy_now(const Scope& scope, std::uint64_t bytes, const TransferOptions& options) {
  return bytes <= mapped_slice &&
         (options.notify ? scope.quiet() && !check_notification(options.notify) : scope.unfenced());
}

Request<> copied(const Handle& handle, const TransferOptions& options) {
  return options.notify ? post_notification(handle, *options.notify, options.timeout)
                        : finished(handle);
}

std::shared_ptr<OperationOf<void>> make_transfer(const Handle& handle, Direction direction,
                                                 const TransferOptions& options,
                                                 std::optional<Error> error) {
  auto operation =
      make_operation(handle, direction == Direction::put ? Kind::put : Kind::get, options.timeout);
  operation->error = error ? std::move(error) : check_notification(options.notify);
  if (!operation->error && options.notify) operation->notification = *options.notify;
  return operation;
}

Request<> post_block(const Handle& handle, Direction direction, Block block,
                     const RemoteHandle* remote, std::shared_ptr<Region> region,
                     const TransferOptions& options) {
  std::optional<Error> error =
      check_block(handle->scope->link(), remote, block.offset, block.length, direction);
  if (region && !region->holds({block.local, block.length}))
    error = outside_region(*region, block.length);
  auto operation = make_transfer(handle, direction, options, std::move(error));
  if (!operation->error) {
    if (direction == Direction::put && block.length <= copied_size && !region) {
      std::copy_n(block.local, block.length, operation->copy.data());
      block.local = operation->copy.data();
    }
    operation->set_block(block, remote->import, std::move(region));
  }
  return post(handle, std::move(operation));
}

Request<> transfer(const Handle& handle, Direction direction, std::span<const std::byte> local,
                   const RemoteAddress& address, const TransferOptions& options) {
  const Block block{const_cast<std::byte*>(local.data()), address.offset(), local.size()};
  const RemoteHandle* const remote = Handles::peek(address).get();
  const Scope& scope = *handle->scope;
  std::shared_ptr<Region> region = handle->core->device_ranges().find(local);
  if (remote != nullptr && !region && remote->import->path == Path::mapped &&
      may_copy_now(scope, block.length, options) &&
      permits(scope.link(), *remote->import, block.offset, block.length, direction) &&
      copy_mapped(*remote->import, direction, block)) {
    return copied(handle, options);
  }
  return post_block(handle, direction, block, remote, std::move(region), options);
}

bool copy_all(const Blocks& blocks, Direction direction) {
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
      blocks ? check_blocks(handle->scope->link(), *blocks, direction) : std::nullopt;
  if (!error && batch.size() != 0 && may_copy_now(*handle->scope, blocks->bytes, options) &&
      copy_all(*blocks, direction)) {
    return copied(handle, options);
  }
  auto operation = make_transfer(handle, direction, options, std::move(error));
  if (blocks && !operation->error) {
    blocks->posted.set();
    operation->set_blocks(blocks);
  }
  return post(handle, std::move(operation));
}

const Handle& handle_of(const Endpoint& endpoint) {
  Handles::of(endpoint);
  return Handles::peek(endpoint);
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
  const detail::Scope& scope = *Handles::of(*this).scope;
  const detail::RemoteHandle* const remote = Handles::peek(at).get();
  const detail::Operands operands{value, expected, op, sizeof(T)};
  std::uint64_t previous = 0;
  // A mapping starts on a page, so its offsets are aligned as its addresses are.
  if (remote != nullptr && atomic_path(*remote->import) == Path::mapped && scope.unfenced() &&
      at.offset() % sizeof(T) == 0 &&
      permits(scope.link(), *remote->import, at.offset(), sizeof(T), Direction::put) &&
      atomic_mapped(*remote->import, at.offset(), operands, previous, 1)) {
    return finished<T>(handle_, static_cast<T>(previous));
  }
  auto operation = make_operation<T>(handle_, Kind::atomic, options.timeout);
  operation->error = check_atomic(scope.link(), remote, at.offset(), sizeof(T));
  if (!operation->error) {
    operation->operands = operands;
    operation->set_block({operation->copy.data(), at.offset(), sizeof(T)}, remote->import);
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
  if (!Handles::of(*this).scope->quiet()) post(handle_, make_operation(handle_, Kind::fence, {}));
}

Request<> Endpoint::flush(const OperationOptions& options) const {
  const detail::Scope& scope = *Handles::of(*this).scope;
  if (scope.quiet() && scope.link().alive()) return finished(handle_);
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
  operation->tag = tag;
  operation->message = message;
  if (handle_->core->device_ranges().find(message)) {
    operation->error =
        Error(errc::unsupported, "a message cannot be sent from device memory; use put or get");
  } else if (message.size() <= detail::copied_size) {
    operation->message = {operation->copy.begin(),
                          std::ranges::copy(message, operation->copy.begin()).out};
  }
  return post(handle_, std::move(operation));
}

const Peer& Endpoint::peer() const { return Handles::of(*this).scope->link().peer(); }

std::error_code Endpoint::status() const {
  const detail::Scope& scope = *Handles::of(*this).scope;
  if (scope.closed()) return errc::closed;
  if (scope.link().alive()) return {};
  const detail::Reactor::Change change(handle_->core->reactor(), detail::Reactor::Then::leave);
  scope.link().check_pulse();
  return scope.link().failure()->code();
}

}  // namespace farpoint
